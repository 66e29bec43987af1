package policy

import "net/http"

// The reasons that the gateway gives for an allowed flow that failed on the computer's side.
const (
	NoRoute        Reason = "no route from your computer"
	NoLocalNetwork Reason = "no route, or macOS denies Local Network access"
	NoAnswer       Reason = "the server did not answer"
	ProxyDown      Reason = "your proxy did not answer"
	ProxyLogin     Reason = "your proxy wants a valid login"
	ProxyRefused   Reason = "your proxy refused or could not connect"
)

// ProxyFailure returns the reason for an HTTP status with which a proxy refused a tunnel.
func ProxyFailure(status int) Reason {
	// tinyproxy answers a wrong password with 401.
	if status == http.StatusProxyAuthRequired || status == http.StatusUnauthorized {
		return ProxyLogin
	}
	return ProxyRefused
}
