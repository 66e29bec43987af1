//go:build linux

package gateway

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/miekg/dns"

	"github.com/limabean/limabean/test/internal/lab"
)

func TestTheGuestAsksThroughItsGateway(t *testing.T) {
	w := start(t, lab.Stream, "offline\n")
	binary := lab.PlainNetwork.Path(t)
	want := func(r lab.Result, code int, text string) {
		t.Helper()
		if out := r.Stdout + r.Stderr; r.Code != code || !strings.Contains(out, text) || strings.Contains(out, filepath.Dir(w.gateway.PolicyFile)) {
			t.Errorf("want exit code %d, %q and no path of the host's, got %v", code, text, r)
		}
	}
	w.Guest.Query("allowed.test", dns.TypeA)
	want(w.Guest.Run(binary, "log", "--blocked"), 0, "limabean ask allowed.test ")
	want(w.Guest.Run(binary, "check", "allowed.test"), 1, "blocked (not listed)")
	want(w.Guest.Run(binary, "ask", "169.254.0.7:80"), 1, "declined (reserved address)")

	result := make(chan lab.Result, 1)
	go func() { result <- w.Guest.Run(binary, "ask", "allowed.test", "--reason", "why", "--wait", "1m") }()
	lab.Eventually(t, "the request", func() bool { return w.gateway.Status().Pending == 1 })
	w.gateway.SetPolicy(allowOne)
	want(<-result, 0, "allowed.test: allowed")
	w.wantWorking()

	must(t, os.Remove(w.gateway.PolicyFile))
	lab.Eventually(t, "the fault", func() bool { return strings.Contains(w.gateway.Status().Error, w.gateway.PolicyFile) })
	want(w.Guest.Run(binary, "status"), 0, "allowlist, 1 rule, gateway")
	want(w.Guest.Run(binary, "status", "--json"), 0, "the gateway has a fault")
	want(w.Guest.Run(binary, "reload"), 1, "doesn't have this call")
}
