//go:build linux

package gateway

import (
	"testing"

	"github.com/limabean/limabean/test/internal/lab"
)

// startWithoutUpstream leaves the gateway to find the computer's name servers.
func startWithoutUpstream(t *testing.T, policy string) *world {
	t.Parallel()
	w := newWorld(t, lab.Stream, policy)
	w.gateway.Upstreams = nil
	w.gateway.Start()
	return w
}

// The differential test has every type and response code.
func TestDigWithoutUpstream(t *testing.T) {
	w := startWithoutUpstream(t, allowOne)
	w.Zone.Add("r.allowed.test SRV 1 2 5432 db.allowed.test.")
	if got := w.Guest.MustRun("dig", "+short", "SRV", "r.allowed.test"); got != "1 2 5432 db.allowed.test.\n" {
		t.Errorf("dig printed %q", got)
	}
}

func TestNameServersAreFollowed(t *testing.T) {
	w := startWithoutUpstream(t, allowOne)
	other := w.Internet.Upstream(lab.Recursive, at(ip("198.51.100.54"), 53))
	other.SetFault(lab.Silent)
	for _, name := range []string{"a", "b", "c"} {
		w.Zone.Set(name+".allowed.test", allowedAddr)
	}
	w.Computer.SetNameservers(other.Addr.Addr(), w.Upstream.Addr.Addr())
	w.Guest.Resolve("a.allowed.test")
	w.Guest.Resolve("b.allowed.test")
	if other.Asked("a.allowed.test") == 0 || other.Asked("b.allowed.test") > 0 {
		t.Errorf("the silent server should be asked first, and then passed over: %+v", other.Queries())
	}

	other.SetFault("")
	w.Upstream.Stop()
	w.Computer.SetNameservers(other.Addr.Addr())
	w.Guest.Resolve("c.allowed.test")
}
