//go:build linux

package e2e

import (
	"fmt"
	"io"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/miekg/dns"

	"github.com/limabean/limabean/test/internal/lab"
)

const table = "inet limabean"

// awaitRepair waits until the service has counted that many repairs, and has finished the last.
func (w *world) awaitRepair(repairs uint64) {
	w.t.Helper()
	lab.Eventually(w.t, "the table to be rebuilt", func() bool {
		s := w.service.Status()
		return s.Counters.Repairs >= repairs && s.Table == "intact" &&
			lab.Refused(probe(w.Guest, "tcp", at(blockedAddrs[0], echoPort)))
	})
	w.service.Reload() // waits for any write in progress
}

// setHolding returns the name of the table's set that has the address in it.
func (w *world) setHolding(addr string) string {
	w.t.Helper()
	match := regexp.MustCompile(`set (\w+) \{[^}]*` + regexp.QuoteMeta(addr)).FindStringSubmatch(w.Guest.Nft("list table " + table))
	if match == nil {
		w.t.Fatalf("no set holds %s", addr)
	}
	return match[1]
}

func TestDamagedTableIsRebuilt(t *testing.T) {
	t.Parallel()
	for name, command := range map[string]string{
		"deleted":          "delete table TABLE",
		"emptied":          "flush table TABLE",
		"dormant":          "add table TABLE { flags dormant; }",
		"chain emptied":    "flush chain TABLE forward",
		"rule inserted":    "insert rule TABLE output accept",
		"address added":    "add element TABLE SET { 203.0.113.30 }",
		"addresses erased": "flush set TABLE SET",
	} {
		t.Run(name, func(t *testing.T) {
			w := startLabserve(t, allowOne)
			w.Guest.Resolve("allowed.test")
			var repairs uint64
			within(t, time.Second, "the repair", func() {
				w.Guest.Nft(strings.NewReplacer("TABLE", table, "SET", w.setHolding(allowedAddrs[0].String())).Replace(command))
				repairs++
				w.awaitRepair(repairs)
			})
			w.wantReachable(allowedAddrs...)
			w.wantBlocked(blockedAddrs...)
			if !strings.Contains(w.service.Output(), "rebuilding") {
				t.Error("the repair wasn't logged")
			}
		})
	}
}

// This is what restarting nftables.service does.
func TestFlushedRulesetComesBack(t *testing.T) {
	t.Parallel()
	w := newWorld(t, lab.VZ, allowOne).running(lab.Network)
	idle := w.open(w.Guest, "tcp", at(w.Guest.Resolve("allowed.test")[0], echoPort))
	w.Guest.Nft("flush ruleset")
	w.awaitRepair(1)
	w.wantReachable(allowedAddrs...)
	must(t, echo(idle))
	w.wantEnforcing()
}

func TestChangesToOtherTablesAreNoDamage(t *testing.T) {
	w := start(t, allowOne)
	for n := range 10 {
		w.Guest.Nft(fmt.Sprintf("add chain inet docker chain%d", n))
		w.Guest.Resolve(poolName(n))
		time.Sleep(120 * time.Millisecond)
	}
	if repairs := w.service.Status().Counters.Repairs; repairs > 0 {
		t.Errorf("the service made %d repairs", repairs)
	}
}

// The kernel refuses writes to a table that another process owns.
func TestFailingNetlinkWrite(t *testing.T) {
	w := startLabserve(t, allowOne)
	owner := w.Guest.Command("nft", "--interactive")
	stdin, err := owner.StdinPipe()
	must(t, err)
	must(t, owner.Start())
	defer stdin.Close()
	_, err = io.WriteString(stdin, "delete table "+table+"; add table "+table+" { flags owner; }\n")
	must(t, err)
	lab.Eventually(t, "nft to own the table", func() bool { return strings.Contains(w.Guest.Nft("list table "+table), "flags owner") })

	w.wantAnswer(w.Guest.Query("allowed.test", dns.TypeA), dns.RcodeServerFailure)
	w.wantAnswer(w.Guest.Query("blocked.test", dns.TypeA), dns.RcodeNameError)
	if s := w.service.Status(); s.Table == "intact" || s.Error == "" || s.Counters.Failed != 1 {
		t.Errorf("status is %+v", s)
	}
	w.service.WritePolicy(allowBoth)
	if r := w.service.Run("reload"); r.Code != 1 {
		t.Errorf("reload should fail while the policy can't be put in force: %v", r)
	}

	must(t, stdin.Close())
	must(t, owner.Wait())
	lab.Eventually(t, "the fault to clear", func() bool { return w.service.Status().Error == "" })
	w.wantEnforcing()
	w.wantReachable(w.Guest.Resolve("other.test")...)
}
