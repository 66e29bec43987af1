//go:build linux

package e2e

import (
	"regexp"
	"strings"
	"testing"

	"github.com/limabean/limabean/test/internal/lab"
)

func TestOneCurlIsOneBlockAndOutlastsTheBoot(t *testing.T) {
	t.Parallel()
	w := newWorld(t, lab.Recursive, allowOne)
	w.Guest.SetFile("/etc/resolv.conf", "nameserver "+lab.Resolver.Addr().String()+"\nsearch corp.test\n")
	w.running(lab.Network)
	if r := w.Guest.Run("curl", "-s", "http://blocked.test"); r.Code != 6 {
		t.Fatalf("curl: %v", r)
	}
	table := w.service.Run("log", "--blocked").Stdout
	if strings.Count(table, "\n") != 2 || !regexp.MustCompile(`\nblocked\.test +lookup +1 +1 `).MatchString(table) {
		t.Errorf("the log should show one block:\n%s", table)
	}
	if blocked := w.service.Status().Counters.Blocked; blocked != 4 {
		t.Errorf("%d lookups were counted, want A and AAAA with and without the search domain", blocked)
	}

	w.service.Stop()
	w.service.RunDir = lab.Dir(t) // as after a boot
	w.service.Start()
	history, err := w.service.Client().History(t.Context())
	if err != nil || len(history) != 2 || history[0].Name != "blocked.test" || history[0].Blocked != 2 || len(w.service.Log()) != 0 {
		t.Errorf("history %+v, %v; this boot's log %+v", history, err, w.service.Log())
	}
}
