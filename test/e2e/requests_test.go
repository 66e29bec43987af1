//go:build linux

package e2e

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/miekg/dns"

	"github.com/limabean/limabean/policy"
	"github.com/limabean/limabean/policy/setup"
	"github.com/limabean/limabean/test/internal/lab"
)

func (w *world) asAgent(args ...string) lab.Result {
	command := w.agentCommand(args...)
	return w.Guest.Run(command[0], command[1:]...)
}

// agentCommand runs the guest binary under the name limabean, with no privileges.
func (w *world) agentCommand(args ...string) []string {
	link := filepath.Join(lab.Dir(w.t), "limabean")
	if err := os.Symlink(lab.Network.Path(w.t), link); err != nil {
		w.t.Error(err)
	}
	return append([]string{"setpriv", "--inh-caps=-all", "--bounding-set=-all", link}, append(args, "--run-dir", w.service.RunDir)...)
}

func TestAskWaitsForThePersonsAnswer(t *testing.T) {
	w := start(t, "locked\n"+allowOne)
	want := func(r lab.Result, code int, text string) {
		t.Helper()
		if r.Code != code || !strings.Contains(r.Stdout+r.Stderr, text) {
			t.Errorf("want exit code %d and %q, got %v", code, text, r)
		}
	}
	waitFor := func(name string) <-chan lab.Result {
		result := make(chan lab.Result, 1)
		// The service counts a request before it replies, so only the client can say that it is waiting.
		said := filepath.Join(lab.Dir(t), "said")
		ask := w.agentCommand("ask", name, "--reason", "the tests need it", "--wait", "1m")
		go func() { result <- w.Guest.Run("sh", append([]string{"-c", `exec "$@" 2>"$0"`, said}, ask...)...) }()
		lab.Eventually(t, "the request", func() bool {
			text, _ := os.ReadFile(said) // It may not be there yet.
			return strings.Contains(string(text), "Waiting up to") && w.service.Status().Pending == 1
		})
		return result
	}
	want(w.asAgent("check", "https://other.test/x"), 1, "other.test:443: blocked (not listed)")
	want(w.asAgent("ask", "other.test", "not a host!"), 2, "host!")
	want(w.asAgent("network", "allow", "agent", "other.test"), 2, "on the host")

	result := waitFor("other.test")
	w.service.Kill()
	w.service.Start()
	if s := w.service.Status(); s.Pending != 1 || s.Counters.Lookups != 0 {
		t.Errorf("after a crash, status is %+v", s)
	}
	within(t, 2*time.Second, "the answer", func() {
		w.service.WritePolicy("locked\n" + allowBoth)
		want(<-result, 0, "other.test: allowed")
	})
	w.Guest.Resolve("other.test")
	want(w.asAgent("check", "other.test"), 0, "allowed (allow other.test)")

	result = waitFor("blocked.test")
	want(w.asAgent("ask", "blocked.test", "other.test", "--wait", "300ms"), 3, "blocked.test: pending")
	want(w.asAgent("status"), 0, "1 waiting")
	var declines setup.Declines
	must(t, declines.Add(time.Now(), "use the mirror", policy.Target{Name: "blocked.test"}))
	data, err := json.Marshal(declines)
	must(t, err)
	must(t, os.WriteFile(filepath.Join(filepath.Dir(w.service.PolicyFile), setup.DeclinesName), data, 0o644))
	want(<-result, 1, "blocked.test: declined (use the mirror)")
	w.wantNoTrace()
}

func TestTheGuestsLogNamesTheVM(t *testing.T) {
	w := start(t, allowOne)
	must(t, os.WriteFile(filepath.Join(filepath.Dir(w.service.PolicyFile), setup.SetupName), []byte(`{"version":1,"name":"my_agent"}`), 0o644))
	lab.Eventually(t, "the name", func() bool { return w.service.Status().VM == "my_agent" })
	w.Guest.Query("www.blocked.test", dns.TypeA)
	r := w.asAgent("log", "--blocked")
	if !strings.Contains(r.Stderr, "limabean network allow my_agent www.blocked.test\n") || !strings.Contains(r.Stderr, "limabean ask www.blocked.test ") {
		t.Errorf("got %v", r)
	}
}
