//go:build linux

package e2e

import (
	"errors"
	"io/fs"
	"math/rand/v2"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/miekg/dns"

	"github.com/limabean/limabean/test/internal/lab"
)

func TestRulesHoldWhileTheServiceIsDown(t *testing.T) {
	w := start(t, allowOne)
	stop := w.keepTalking(w.Guest.Resolve("allowed.test"))
	for _, end := range []func(){w.service.Stop, w.service.Kill} {
		end()
		w.wantReachable(allowedAddrs...)
		w.wantBlocked(blockedAddrs...)
		for _, h := range w.hosts {
			if reply, err := h.Exchange("tcp", w.Upstream.Addr, lab.Question("blocked.test", dns.TypeA)); err == nil {
				t.Errorf("%v got an answer:\n%v", h.Addr4, reply)
			}
		}
		w.service.Start()
	}
	stop()
	w.wantNoTrace()
}

func TestRestartKeepsAddressesAndCounts(t *testing.T) {
	w := startLabserve(t, allowBoth)
	for range 3 {
		w.Guest.Resolve("allowed.test")
		w.Guest.Query("blocked.test", dns.TypeA)
	}
	time.Sleep(3 * time.Second) // a kill may lose the last second of counts, but no address
	w.Guest.Resolve("other.test")
	w.service.Kill()
	w.deleteTable() // so that they must come from the service
	w.service.Start()

	w.wantReachable(append(allowedAddrs, otherAddrs...)...)
	if allowed, blocked := w.entry("allowed.test"), w.entry("blocked.test"); allowed.Lookups != 6 || blocked.Blocked != 3 {
		t.Errorf("the log has %+v and %+v", allowed, blocked)
	}
	// It still knows which name each address came from.
	w.service.Stop()
	w.service.WritePolicy(allowOne)
	w.service.Start()
	w.wantBlocked(otherAddrs...)
	w.wantReachable(allowedAddrs...)
}

func TestKilledAtAnyMoment(t *testing.T) {
	w := startLabserve(t, allowOne)
	stops := []func(){w.keepTalking(w.Guest.Resolve("allowed.test")), w.knock()}
	lookups := w.open(w.Guest, "udp", lab.Resolver)
	stops = append(stops, repeat(t, "looking up new names", func(n int) error {
		query, err := lab.Question(poolName(1000+n%2000), dns.TypeA).Pack()
		_, _ = lookups.Write(query) // refused while the service is down
		return err
	}), repeat(t, "changing the policy", func(n int) error {
		if n%10 == 0 {
			w.service.WritePolicy([]string{allowOne, allowBoth}[n/10%2])
			_, _ = w.service.Client().Reload(t.Context())
		}
		return nil
	}))

	random := rand.New(rand.NewPCG(1, 0))
	pause := func() { time.Sleep(time.Duration(random.Int64N(int64(150 * time.Millisecond)))) }
	var admitted []netip.Addr
	for round := range scale(10, 200) {
		admitted = append(admitted, w.Guest.Resolve(poolName(round))...)
		pause()
		w.service.Kill()
		w.service.Launch() // and once more while it starts
		pause()
		w.service.Kill()
		w.service.Start()
		if s := w.service.Status(); s.Error != "" || s.Saved {
			t.Fatalf("after kill %d, status is %+v", round, s)
		}
	}
	for _, stop := range stops {
		stop()
	}
	w.wantReachable(admitted...)
	w.wantEnforcing()
	w.wantNoTrace()
}

// shutDown stops the service, and discards what a VM loses when it stops.
func (w *world) shutDown() {
	w.service.Stop()
	w.deleteTable()
	w.service.RunDir = lab.Dir(w.t)
}

func (w *world) deleteTable() {
	if w.Computer == nil {
		w.Guest.Nft("delete table inet limabean")
	}
}

func TestLastGoodPolicyHoldsAtBoot(t *testing.T) {
	t.Parallel()
	w := newWorld(t, lab.QEMU, "open\n").running(lab.Network)
	w.service.SetPolicy(allowOne)
	digest := w.service.Status().Digest
	w.shutDown()
	must(t, os.Remove(w.service.PolicyFile))
	routes := "ip route %s default via 192.168.5.2; ip route %s default via fe80::2 dev eth0"
	w.Guest.MustRun("sh", "-ec", strings.ReplaceAll(routes, "%s", "del"))

	w.service.Start()
	w.Guest.MustRun("sh", "-ec", strings.ReplaceAll(routes, "%s", "add"))
	w.wantEnforcing()
	if s := w.service.Status(); !s.Saved || s.Digest != digest || s.Error == "" {
		t.Errorf("status is %+v", s)
	}

	w.service.WritePolicy(allowBoth) // the mount appears
	lab.Eventually(t, "the file to take over", func() bool {
		s := w.service.Status()
		return !s.Saved && s.Error == "" && s.Digest != digest
	})
	w.wantReachable(w.Guest.Resolve("other.test")...)
	w.wantNoTrace()
}

func TestDamagedStateStillLoads(t *testing.T) {
	w := start(t, allowOne)
	for _, damage := range []func([]byte) []byte{
		func(data []byte) []byte { return data[:len(data)/2] },
		func(data []byte) []byte { return make([]byte, len(data)) },
		func([]byte) []byte { return nil },
	} {
		w.wantEnforcing()
		w.service.Stop()
		for _, dir := range []string{w.service.RunDir, w.service.StateDir} {
			must(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
				if err != nil || !entry.Type().IsRegular() {
					return err
				}
				data, err := os.ReadFile(path)
				return errors.Join(err, os.WriteFile(path, damage(data), 0o600))
			}))
		}
		w.service.Start()
	}
	w.wantEnforcing()
	w.wantNoTrace()
}

func TestTakenPortLeavesTheFirewallWorking(t *testing.T) {
	w := start(t, allowBoth)
	w.Guest.Resolve("allowed.test")
	w.Guest.Resolve("other.test")
	w.service.Kill()
	udp, tcp := w.Guest.ListenUDP(lab.Resolver), w.Guest.Listen(lab.Resolver)
	w.service.Start()
	if s := w.service.Status(); !strings.Contains(s.Error, "address already in use") {
		t.Errorf("status is %+v", s)
	}
	w.service.SetPolicy(allowOne)
	w.wantBlocked(otherAddrs...)
	w.wantReachable(allowedAddrs...)

	must(t, errors.Join(udp.Close(), tcp.Close()))
	lab.Eventually(t, "the service to take its port back", func() bool { return w.service.Status().Error == "" })
	w.wantEnforcing()
}

func TestSecondServiceIsRefused(t *testing.T) {
	w := start(t, allowOne)
	second := w.NewService("open\n")
	second.RunDir, second.StateDir = w.service.RunDir, w.service.StateDir
	second.Launch()
	if code := second.Wait(); code != 1 {
		t.Errorf("its exit code is %d", code)
	}
	w.wantEnforcing()
}
