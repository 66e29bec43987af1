package proxy

import (
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/limabean/limabean/policy"
)

// maxLogged bounds the method and the path in a log.
const maxLogged = 1024

// discardTimeout is how long the rest of a refused upload is waited for.
const discardTimeout = 2 * time.Second

// A refusal is an answer of the proxy's own. Its text holds nothing that the
// server sent, and no path or command of the host's.
type refusal struct {
	reason policy.Reason // empty for a failure that is not logged
	status int
	text   string
}

func (r *refusal) Error() string { return r.text }

// block returns a refusal that goes in the log: as a failure if its status is
// 5xx, and otherwise as a block. Its text is a clause.
func block(reason policy.Reason, status int, format string, args ...any) *refusal {
	return &refusal{reason, status, fmt.Sprintf(format, args...)}
}

// refusal describes a block on this connection, and of x unless that is nil.
func (h *handler) refusal(x *exchange, reason policy.Reason) policy.Refusal {
	r := policy.Refusal{Client: h.conn.From, Dest: h.conn.Dest, Protocol: policy.TCP, Name: h.conn.Host, Port: h.conn.Dest.Port(), Reason: reason}
	if x != nil {
		r.Method, r.Path = x.logged()
		if !x.ruling.Allowed {
			r.Rule, r.Needs = x.ruling.Rule, x.ruling.Needs
		}
	}
	return r
}

// logged returns the method and the path as a log may have them.
func (x *exchange) logged() (method, path string) {
	clean := func(text string) string {
		if x.site != nil {
			text = x.site.echoes.Filter().String(text)
		}
		return text[:min(len(text), maxLogged)]
	}
	return clean(x.r.Method), clean(x.r.URL.EscapedPath())
}

// report logs a refusal, and returns the text that the client is to get.
func (x *exchange) report(r *refusal) string {
	if r.reason == "" {
		return "limabean: " + r.text + ".\n"
	}
	described := x.refusal(x, r.reason)
	if r.status >= http.StatusInternalServerError {
		x.config.Failed(described)
		return "limabean: " + r.text + ".\n"
	}
	if !x.ruling.Routine {
		x.config.Refused(described)
	}
	text := fmt.Sprintf("limabean blocked this request to %s (%s): %s.\n", x.conn.Host, r.reason, r.text)
	if !x.ruling.Allowed && x.ruling.Reason == r.reason {
		text += x.config.Advice(described)
	}
	return text
}

// fail never passes on the transport's error, which may quote part of an echo.
func (x *exchange) fail(err error) {
	if x.r.Context().Err() != nil {
		panic(http.ErrAbortHandler) // The client has gone, or the policy has cut it off.
	}
	r, ok := errors.AsType[*refusal](err)
	if _, untrusted := errors.AsType[*tls.CertificateVerificationError](err); untrusted {
		r = block(policy.UntrustedServer, http.StatusBadGateway, "the host computer doesn't trust the certificate of %s, so the request was not sent", x.conn.Host)
	} else if !ok {
		r = &refusal{status: http.StatusBadGateway, text: string(x.conn.Host) + " could not be reached, or gave no valid response"}
	}
	text := x.report(r)
	if !x.ruling.Allowed && x.ruling.Push != nil && x.reportToGit(text) {
		return
	}
	if r.status == http.StatusMethodNotAllowed {
		x.w.Header().Set("Allow", "GET, HEAD, OPTIONS")
	}
	contentType := "text/plain; charset=utf-8"
	// The clients of JSON APIs mostly show one key of an error, and nothing else.
	if x.r.Header["Npm-Command"] != nil {
		contentType, text = "application/json", asJSON("error", text)
	} else if strings.Contains(x.r.Header.Get("Accept"), "json") {
		contentType, text = "application/json", asJSON("message", text)
	}
	x.w.Header().Set("Content-Type", contentType)
	x.w.Header().Set("Cache-Control", "no-store")
	if r.reason != policy.TooManyRequests {
		x.discardBody()
	}
	x.writeHead(r.status)
	fmt.Fprint(x.w, text)
}

func asJSON(key, text string) string {
	object, _ := json.Marshal(map[string]string{key: text}) // Strings always encode.
	return string(object) + "\n"
}

// discardBody reads the rest of a refused upload, for a short while. Many clients
// read no answer until they have sent it all, and would see only a reset.
func (x *exchange) discardBody() {
	if x.upload != nil && !x.sending && x.r.Header.Get("Expect") == "" {
		rc := http.NewResponseController(x.w)
		_ = rc.SetReadDeadline(time.Now().Add(discardTimeout)) // This fails only if the client has gone.
		if _, err := io.Copy(io.Discard, x.upload); err == nil {
			_ = rc.SetReadDeadline(time.Time{})
		}
	}
}
