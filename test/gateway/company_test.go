//go:build linux

package gateway

import (
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/limabean/limabean/learn/api"
	"github.com/limabean/limabean/test/internal/lab"
)

var (
	proxyAt      = at(ip("10.99.0.8"), 3128)
	intranetAddr = ip("10.99.0.9")
)

// newCompany returns a world whose computer reaches only the name server and the
// company's private network, which has a proxy. It does not start the gateway.
func newCompany(t *testing.T, policy string, config ...string) (*world, *lab.Proxy) {
	t.Parallel()
	w := newWorld(t, lab.Stream, policy)
	w.Internet.SetNameservers(w.Upstream.Addr.Addr())
	w.Internet.Nft(`table ip company { chain in { type filter hook input priority 0;
		iifname "wire" ip daddr != 10.99.0.0/16 th dport != 53 drop; }; }`)
	proxy := w.Internet.Proxy(proxyAt, config...)
	w.gateway.Env = []string{"HTTPS_PROXY=" + proxy.URL, "http_proxy=" + proxy.URL, "NO_PROXY=.corp.test"}
	return w, proxy
}

func TestAProxyIsTheOnlyWayOut(t *testing.T) {
	w, proxy := newCompany(t, allowOne+"allow git.corp.test:7\nallow host.lima.internal:5432\n")
	site := w.Internet.Web(allowedAddr)
	w.Zone.Set("git.corp.test", intranetAddr)
	w.Internet.TCP(at(allowedAddr, 25), func(c net.Conn) { _, _ = io.WriteString(c, "220 first\r\n") })
	w.Computer.TCP(at(localhost, 5432), lab.Echo)
	w.gateway.Start()

	if got := w.Guest.MustRun("curl", "-sS", "https://allowed.test/", "http://allowed.test/"); got != strings.Repeat("hello from allowed.test\n", 2) {
		t.Errorf("curl printed %q", got)
	}
	if got, err := io.ReadAll(w.open("tcp", at(allowedAddr, 25))); string(got) != "220 first\r\n" {
		t.Errorf("a server that speaks first sent %q, %v", got, err)
	}
	must(t, probe(w.Guest, "tcp", at(w.Guest.Resolve("git.corp.test")[0], echoPort)))
	must(t, probe(w.Guest, "tcp", at(lab.Gateway, 5432)))

	// The policy judges the target, and the proxy is no way round it.
	w.Guest.Run("curl", "-sS", "--resolve", "blocked.test:80:"+allowedAddr.String(), "http://blocked.test/")
	for _, to := range []string{"https://" + blockedAddr.String(), "http://" + proxyAt.String()} {
		if r := w.Guest.Run("curl", "-sSk", to); r.Code != 7 {
			t.Errorf("%s gave %v", to, r)
		}
	}
	log := proxy.Log()
	for text, want := range map[string]int{"CONNECT 198.51.100.10:443 ": 1, "CONNECT 198.51.100.10:80 ": 1, ": CONNECT ": 3} {
		if strings.Count(log, text) != want {
			t.Errorf("the proxy's log should have %q %d times:\n%s", text, want, log)
		}
	}
	if got := site.Received(); strings.Contains(got, "blocked.test") || strings.Contains(got, "Proxy-") {
		t.Errorf("the site received %q", got)
	}
}

// The lab's authority stands in for one that inspects TLS: the system doesn't know it.
func TestInspectingAuthorityAndAProxyThatTakesOnlyNames(t *testing.T) {
	for _, variable := range []string{"NODE_EXTRA_CA_CERTS", "CURL_CA_BUNDLE", "SSL_CERT_FILE", "NONE"} {
		t.Run(variable, func(t *testing.T) {
			filter := filepath.Join(lab.Dir(t), "filter")
			must(t, os.WriteFile(filter, []byte("^[0-9.]*$\n"), 0o600))
			w, proxy := newCompany(t, "read docs.test\n"+allowOne, fmt.Sprintf("Filter %q", filter))
			w.Internet.Site("docs.test", otherAddr)
			w.Internet.Web(allowedAddr).Demand(token)
			f, roots := w.installSecrets("TOKEN@allowed.test=env:TOKEN"), filepath.Join(lab.Dir(t), "roots.pem")
			must(t, os.WriteFile(roots, []byte(f.Certificate), 0o600))
			w.gateway.Env = append(w.gateway.Env, "TOKEN="+token, "SSL_CERT_FILE=", "CURL_CA_BUNDLE=", "GIT_SSL_CAINFO=", "NODE_EXTRA_CA_CERTS=", variable+"="+lab.CAFile(t))
			w.gateway.Start()

			got := w.Guest.MustRun("curl", "-sS", "--cacert", roots, "https://docs.test/", "http://docs.test/") +
				w.Guest.MustRun("curl", "-sS", "--cacert", roots, "-H", "Authorization: Bearer "+f.Placeholders["TOKEN"], "https://allowed.test/")
			if want := map[bool]int{true: 1, false: 3}[variable == "NONE"]; strings.Count(got, "hello from") != want {
				t.Errorf("want %d pages, got:\n%s\n%s", want, got, proxy.Log())
			}
			if log := proxy.Log(); !strings.Contains(log, "CONNECT allowed.test:443 ") || strings.Contains(log, "CONNECT 198.") {
				t.Errorf("the proxy should be asked by name:\n%s", log)
			}
		})
	}
}

func TestAProxyOnTheLoopback(t *testing.T) {
	t.Parallel()
	w := newWorld(t, lab.Stream, "open\n")
	proxy := w.Computer.Proxy(at(localhost, 3128))
	w.gateway.Env = []string{"https_proxy=" + proxy.URL}
	w.gateway.Start()
	w.wantWorking()
	if err := probe(w.Guest, "tcp", at(lab.Gateway, 3128)); !lab.Refused(err) || strings.Count(proxy.Log(), "CONNECT 198.51.100.10:7 ") != 1 {
		t.Errorf("connecting to the proxy itself gave %v; its log is:\n%s", err, proxy.Log())
	}
}

func TestAProxysFailureIsInTheLog(t *testing.T) {
	for reason, url := range map[string]string{
		"your proxy wants a valid login":          fmt.Sprint("http://me:wrong@", proxyAt),
		"your proxy did not answer":               fmt.Sprint("http://me:made-up@", at(proxyAt.Addr(), 1)),
		"your proxy refused or could not connect": fmt.Sprint("http://me:made-up@", proxyAt),
	} {
		t.Run(reason, func(t *testing.T) {
			w, _ := newCompany(t, allowOne+"read docs.test\n", "ConnectPort 563")
			w.Zone.Set("docs.test", otherAddr)
			w.gateway.Env = []string{"HTTPS_PROXY=" + url}
			w.gateway.Start()
			if err := probe(w.Guest, "tcp", at(w.Guest.Resolve("allowed.test")[0], echoPort)); !lab.Refused(err) || !w.hasRow(reason) {
				t.Errorf("connecting gave %v, and the log has %+v", err, w.gateway.Log())
			}
			page := w.Guest.MustRun("curl", "-sSk", "https://docs.test/")
			if !strings.Contains(page, "computer's proxy") || !slices.ContainsFunc(w.gateway.Log(), func(e api.Entry) bool { return e.Name == "docs.test" && string(e.Reason) == reason }) {
				t.Errorf("a read host gave %q, and the log has %+v", page, w.gateway.Log())
			}
		})
	}
}

func TestDoctorNamesACompanysNetwork(t *testing.T) {
	w, proxy := newCompany(t, allowOne)
	doctor := func(want ...string) {
		t.Helper()
		out := w.Computer.Run("env", "HTTPS_PROXY="+proxy.URL, lab.CLI.Path(t), "doctor").Stdout
		for _, text := range want {
			if !strings.Contains(out, text) || strings.Contains(out, "made-up") {
				t.Errorf("want %q and no password in:\n%s", text, out)
			}
		}
	}
	doctor("ok    proxy: 10.99.0.8:3128, from HTTPS_PROXY", "FAIL  outside names: they don't resolve", `"limabean lab" from SSL_CERT_FILE`)
	w.Zone.Set("example.com", allowedAddr)
	doctor("ok    outside names: they resolve")
}

// A proxy looks a name up for itself, so it is given only one whose own lookup has been judged.
func TestAProxyOpensNoPrivateAddressForAReadRule(t *testing.T) {
	w, proxy := newCompany(t, allowOne+"read docs.test public\n")
	wiki := w.Internet.Site("wiki.docs.test", intranetAddr)
	public := w.Internet.Web(allowedAddr)
	w.gateway.Start()

	addr := w.Guest.Resolve("allowed.test")[0].String()
	w.Guest.Run("curl", "-sSk", "--connect-to", "::"+addr+":", "https://wiki.docs.test/", "http://wiki.docs.test/")
	if got := wiki.Received(); got != "" || !strings.Contains(public.Received(), "wiki.docs.test") {
		t.Errorf("the private site received %q, and the address that was dialled %q; the proxy's log is:\n%s", got, public.Received(), proxy.Log())
	}
}
