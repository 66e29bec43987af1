package hostctl

import (
	"encoding/json"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/limabean/limabean/firewall/gateway/control"
	"github.com/limabean/limabean/hostctl/doctor"
	"github.com/limabean/limabean/hostctl/spec"
	"github.com/limabean/limabean/hostctl/ui"
	"github.com/limabean/limabean/hostctl/vm"
)

// playKeeper makes a running VM a gateway's, whose keeper has the given state and whose worker never answers.
func (c *computer) playKeeper(name string, k control.Keeper) {
	c.write(".config/limabean/vms/"+name+".json", `{"version":2,"gateway":true,"provisioned":true,"ready":true}`)
	status := c.GatewayOf(name).Socket()
	must(c.t, os.MkdirAll(filepath.Dir(status), 0o700))
	worker, err := net.Listen("unix", status)
	must(c.t, err)
	keeper, err := net.Listen("unix", filepath.Join(filepath.Dir(status), control.KeeperSocket))
	must(c.t, err)
	c.t.Cleanup(func() { _, _ = worker.Close(), keeper.Close() })
	go func() {
		for conn, err := keeper.Accept(); err == nil; conn, err = keeper.Accept() {
			_ = json.NewEncoder(conn).Encode(k) // The caller reports a failure.
			conn.Close()
		}
	}()
}

func TestAWorkerThatFailsIsNamed(t *testing.T) {
	for cause, k := range map[string]control.Keeper{
		"secrets.json is damaged":   {Attached: true, Problem: "its worker can't start: secrets.json is damaged"},
		"its worker doesn't answer": {Attached: true, Worker: 1},
	} {
		c := newComputer(t)
		c.Waits.Keeper = 500 * time.Millisecond
		c.up("a", allowing("a.example"))
		c.playKeeper("a", k)
		v := c.find("a")
		wantEqual(t, "status", v.Status, vm.Broken)
		wantError(t, v.Usable(), nil, cause)
		found, err := doctor.VM(t.Context(), c.Manager, "a")
		must(t, err)
		wantText(t, rendered(found, false), cause, "limabean stop a && limabean up a")
		wantText(t, rendered(doctor.Computer(t.Context(), c.Manager), false), cause)
	}
}

func TestATakenPortNamesTheVMThatHasIt(t *testing.T) {
	c := newComputer(t)
	l, err := net.Listen("tcp4", "127.0.0.1:0")
	must(t, err)
	defer l.Close()
	_, port, _ := net.SplitHostPort(l.Addr().String())
	wantError(t, c.upError("b", spec.Flags{Gateway: true, Ports: []string{port}}), ui.ErrConflict, "another program listens", "--port HOST:"+port)
	c.up("a", spec.Flags{Ports: []string{port + ":80"}}) // The listener stands in for Lima's.
	wantError(t, c.upError("b", spec.Flags{Gateway: true, Ports: []string{port}}), ui.ErrConflict, "the VM a has it", "limabean set a --rm-port "+port)
	wantEqual(t, "stored VMs", len(c.Store.Names()), 1)
}
