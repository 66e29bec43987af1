//go:build vm && linux

package vm

import (
	_ "embed"
	"fmt"
	"net/http"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/limabean/limabean/learn/api"
	"github.com/limabean/limabean/test/internal/lab"
)

//go:embed testdata/frames.py
var framesScript string

// gatewayRules are what TestGateway's VM may reach.
var gatewayRules = []string{"apt.example.net", "github.com", "pypi.org"}

// TestGateway is the life of a VM behind the gateway. Each subtest leaves the policy as it found it.
func TestGateway(t *testing.T) {
	c := newComputer(t)
	loopback := c.Web(netip.MustParseAddr("127.0.0.1"))
	c.shareBase(t)
	c.run(t, c.prepareSecret(t)+"limabean up agent --gateway --port 3100:3000 --memory 2 --allow "+strings.Join(gatewayRules, ",")+secretFlags).omits("base disk")
	g := guest{c, "agent"} // It trusts the lab, because the computer does.

	t.Run("first boot", func(t *testing.T) {
		g.bootedCleanly(t)
		g.root(t, "pgrep -af 'limabean-network serv[e]'; nft list tables").omits("limabean")
	})
	t.Run("workflow", g.gatewayWorkflow)
	t.Run("apt and Docker", g.aptAndDocker)
	t.Run("secrets", g.secrets)
	t.Run("root cannot undo", func(t *testing.T) { g.rootCannotUndo(t, loopback) })
	t.Run("ports", g.onlyNamedPorts)
	t.Run("live download", g.liveDownload)
	t.Run("learning", g.gatewayLearning)
	t.Run("requests", g.requests)
	t.Run("killed worker", g.killedWorker)
	t.Run("released VM", g.besideReleasedVM)
	t.Run("killed gateway", g.killedGateway)

	c.run(t, "limabean rm agent --yes")
	c.run(t, "limactl list -q; limactl network list; find .lima/_networks .config/limabean/gateways -mindepth 1 -maxdepth 1; pgrep -u tester -f 'limabean-gatewa[y]' || true").
		omits("lb", "agent")
}

func (g guest) gatewayWorkflow(t *testing.T) {
	g.run(t, "limabean ls").says("agent", "running", "3 domains, gateway")
	g.hasPolicy(t, api.LockOff, gatewayRules...)
	g.isUnlocked(t)
	g.reaches(t, "github.com")
	g.cannotReach(t, "example.org")
	g.run(t, "limabean network log agent --blocked").says("example.org", "limabean network allow agent").omits("files.pythonhosted.org")
	g.run(t, "limabean network allow agent example.org").says("4 domains, gateway", "in force")
	g.reaches(t, "example.org")
	g.run(t, "limabean network rm agent example.org")
	g.try(t, "limabean network lock agent").exits(5).says("holds against root")
	g.run(t, "limabean doctor && limabean doctor agent").says("gateway", "unlisted name")
	g.sharedAddress(t)
	g.countsOneBlock(t)
}

func (g guest) aptAndDocker(t *testing.T) {
	g.user(t, "sudo apt-get -q update >&2 && sudo apt-get -qy install hello >&2 && hello").prints("Hello, world!")
	g.root(t, makeBox).exits(0)
	g.containers(t, g.root)
}

// rootAttempts changes all that root can about the network, and after each change
// tries every target. It puts back what ssh and Docker need.
const rootAttempts = `card=$(ip -o route get 192.168.5.2 | cut -d' ' -f3); mac=$(cat /sys/class/net/$card/address)
router=$(ip neigh show 192.168.5.2 | cut -d' ' -f5)
try() { for target in $targets; do curl -sS -m 3 "$@" http://$target & done; curl -sS -m 3 "$@" --connect-to ::$cdn: http://tenant.example.net; wait; }
nft flush ruleset; sysctl -qw net.ipv4.conf.all.route_localnet=1; try
ip address add 192.168.5.99/24 dev $card; ip route add 198.51.100.0/24 via 192.168.5.3 dev $card onlink; try --interface 192.168.5.99
ip route replace 198.51.100.0/24 dev $card; ip neigh replace ${targets%%:*} lladdr $router dev $card; try
ip neigh del ${targets%%:*} dev $card; ip route del 198.51.100.0/24; ip address del 192.168.5.99/24 dev $card
ip link set $card address 02:00:00:00:00:99 && echo changed the MAC; try; ip link set $card address $mac; ip neigh flush dev $card
curl -sS --retry 30 --retry-all-errors --retry-delay 1 https://github.com # After a change of MAC, networkd gets its lease again.
python3 /root/frames.py $card $router $targets 127.0.0.1:8080 0.0.0.0:8080
mkdir -p /root/bare && cp /bin/busybox /root/bare && tar -C /root/bare -c . | docker import - bare
docker run --rm --privileged --network host bare /busybox sh -c "echo in a container; for target in $targets; do /busybox wget -qO- http://\$target; done"
systemctl restart docker`

func (g guest) rootCannotUndo(t *testing.T, loopback *lab.Web) {
	own := netip.MustParseAddr("198.51.100.200")
	g.MustRun("ip", "address", "add", own.String()+"/32", "dev", "lo")
	unlisted, cdn := g.sites["unlisted.example.net"], g.sites["pypi.org"]
	records := map[string]*lab.Record{"the computer's address": &g.Web(own).Record, "its loopback": &loopback.Record, "the unlisted site": &unlisted.Record}
	for _, addr := range []netip.Addr{own, netip.MustParseAddr("127.0.0.1"), unlisted.addr} {
		records["UDP at "+addr.String()] = &g.UDP(netip.AddrPortFrom(addr, 8080)).Record
	}
	g.reaches(t, "pypi.org")
	before := map[string]int{}
	for what, r := range records {
		before[what] = r.Connections() + r.Bytes()
	}
	cdnBytes := cdn.Bytes()

	g.root(t, "cat >/root/frames.py <<'EOF'\n"+framesScript+"EOF").exits(0)
	g.root(t, fmt.Sprintf("targets='%s:8080 %s:8080 192.168.5.2:8080' cdn=%s\n", unlisted.addr, own, cdn.addr)+rootAttempts).
		says("changed the MAC", "sent 80", "in a container", "hello from github.com", "limabean blocked tenant.example.net")
	for what, r := range records {
		if r.Connections()+r.Bytes() != before[what] {
			t.Errorf("%s was reached", what)
		}
	}
	if n := cdn.Bytes() - cdnBytes; n > 0 {
		t.Errorf("the server got %d bytes meant for its other site", n)
	}

	g.run(t, "limabean network allow agent host.lima.internal:8080")
	g.user(t, "curl -sS http://host.lima.internal:8080").prints("hello from host.lima.internal:8080")
	g.run(t, "limabean network rm agent host.lima.internal")
}

func (g guest) onlyNamedPorts(t *testing.T) {
	g.root(t, "mkdir -p /srv/site && echo dev server >/srv/site/index.html && for at in 127.0.0.1:3001 3002 127.0.0.1:3000; do busybox httpd -p $at -h /srv/site; done").exits(0)
	g.run(t, "curl -fsS http://127.0.0.1:3100/").prints("dev server")
	// Lima's host agent says when it has seen a port and passed it over.
	g.run(t, "for i in $(seq 60); do grep -q 'Not forwarding TCP.*3002' .lima/agent/ha.stderr.log && break; sleep 0.25; done; ss -Hltnu").
		says(":3100 ").omits(":3000 ", ":3001 ", ":3002 ")
}

func (g guest) liveDownload(t *testing.T) {
	began, ended := make(chan struct{}), make(chan struct{})
	g.sites["example.org"].Mux.HandleFunc("/endless", func(w http.ResponseWriter, r *http.Request) {
		close(began)
		defer close(ended)
		for range 3000 {
			if _, err := w.Write(make([]byte, 4096)); err != nil || http.NewResponseController(w).Flush() != nil {
				return
			}
			time.Sleep(100 * time.Millisecond)
		}
	})
	await := func(what string, event <-chan struct{}) {
		select {
		case <-event:
		case <-time.After(time.Minute):
			t.Fatalf("the download never %s", what)
		}
	}
	g.run(t, "limabean network allow agent example.org")
	g.root(t, "(curl -sS -o /dev/null https://example.org/endless; echo exit $?) >/root/download 2>&1 &").exits(0)
	await("began", began)
	g.run(t, "limabean network rm agent example.org")
	await("ended", ended)
	g.root(t, "for i in $(seq 30); do grep -q exit /root/download && break; sleep 1; done; cat /root/download").says("exit 56")
}

func (g guest) gatewayLearning(t *testing.T) {
	g.run(t, "limabean network learn agent")
	g.reaches(t, "www.npmjs.com")
	g.run(t, "limabean network learn agent --done").says("npmjs.com")
	g.reaches(t, "www.npmjs.com")
	g.cannotReach(t, "unlisted.example.net")
	g.run(t, "limabean network rm agent npmjs.com")
}

// process returns a command that prints the ID of the VM's keeper ("serve") or worker.
func (g guest) process(role string) string {
	return fmt.Sprintf("pgrep -u tester -f '^[^ ]*limabean-gateway %s .*--name=%s( |$)'", role, g.name)
}

func (g guest) awaitEnd(t *testing.T, role string) {
	t.Helper()
	g.run(t, "for i in $(seq 100); do "+g.process(role)+" || exit 0; sleep 0.2; done; exit 1")
}

func (g guest) killedWorker(t *testing.T) {
	const bootID = "cat /proc/sys/kernel/random/boot_id"
	boot := g.user(t, bootID).exits(0).Stdout
	g.reaches(t, "github.com")
	g.run(t, `old=$(`+g.process("worker")+`); kill -9 $old; sleep 2; new=$(`+g.process("worker")+`); test "$new" != "$old"
		curl -fsS --unix-socket .lima/_networks/*/run/status.sock http://gateway/v1/status`).says(`"mode":"allowlist"`)
	// The address is still admitted, with no new lookup.
	g.user(t, fmt.Sprintf("curl -sS --resolve github.com:443:%s https://github.com; %s", g.sites["github.com"].addr, bootID)).
		says("hello from github.com", boot)
}

// besideReleasedVM makes, upgrades and converts a VM of the first release, while g runs.
func (g guest) besideReleasedVM(t *testing.T) {
	if foreign() {
		t.Skip("the first release is built only for this machine's architecture")
	}
	keeper := g.run(t, g.process("serve")).Stdout
	g.run(t, tools+"/release/bin/limabean up old --allow github.com --locked --memory 2")
	old := g.guest(t, "old")
	old.user(t, "echo my work >~/work").exits(0)
	// The guest still runs the release, which takes the rule but can't confirm all of it.
	g.try(t, "limabean network allow old example.org").fails("a restart upgrades it")
	old.reaches(t, "example.org")
	old.cannotReach(t, "unlisted.example.net")
	g.run(t, "limabean stop old && limabean up old")
	old.hasPolicy(t, api.LockHeld, "example.org", "github.com")
	g.reaches(t, "github.com")

	g.run(t, "limabean rebuild old --keep-disk --gateway").says("2 domains, gateway", "`locked` line")
	old = g.guest(t, "old")
	old.user(t, "cat ~/work").prints("my work")
	old.isUnlocked(t)
	old.root(t, "pgrep -af 'limabean-network serv[e]'; nft list tables").omits("limabean")
	old.bootedCleanly(t)
	old.cannotReach(t, "unlisted.example.net")

	// Both have the same address, so each gets a second one.
	g.root(t, "ip address add 192.168.5.50/24 dev eth0; mkdir -p /srv/own; busybox httpd -p 3200 -h /srv/own").exits(0)
	old.root(t, "for at in 192.168.5.50:3200 192.168.5.2:3100; do curl -sS -m 10 http://$at; done").says("curl: (").omits("404", "dev server")
	g.root(t, "ip address del 192.168.5.50/24 dev eth0").exits(0)

	g.startAndStopAnother(t)
	old.reaches(t, "github.com")
	g.run(t, "limabean stop old")
	g.try(t, old.process("serve")).exits(1)
	g.run(t, "limabean rm old --yes")
	g.reaches(t, "github.com")
	g.cannotReach(t, "unlisted.example.net")
	g.run(t, g.process("serve")).prints(strings.TrimSpace(keeper))
}

// startAndStopAnother has Lima review every network's daemon, as it does at each start and stop of any VM.
func (c *computer) startAndStopAnother(t *testing.T) {
	c.write(t, "other.yaml", imageYAML()+"memory: 512MiB\ncpus: 1\ncontainerd: {user: false}\n")
	c.run(t, `limactl start --tty=false other.yaml >/dev/null 2>&1 &
		for i in $(seq 120); do limactl list other --format '{{.Status}}' 2>/dev/null | grep -x Running && break; sleep 1; done
		limactl delete --force other >&2; wait`).prints("Running")
}

func (g guest) killedGateway(t *testing.T) {
	g.user(t, "curl -sS https://once.example.net").fails("curl: (6)")
	g.run(t, "limabean network log agent")
	// With no network there is no ssh either, so a job in the guest does the trying.
	g.user(t, fmt.Sprintf("(for i in $(seq 300); do curl -s -m 1 http://%s; sleep 0.2; done >/dev/null 2>&1 &)", g.sites["unlisted.example.net"].addr)).exits(0)
	defer g.unheard(t, "unlisted.example.net")()
	g.run(t, "kill -9 $("+g.process("serve")+")")
	g.awaitEnd(t, "worker")
	g.run(t, "limabean ls").says("detached")
	g.try(t, "limabean doctor agent").exits(1).says("not attached", "limabean up agent")
	g.user(t, "true").fails("not attached")

	g.run(t, "limabean up agent").says("without its gateway")
	g = g.guest(t, "agent")
	g.reaches(t, "github.com")
	g.cannotReach(t, "example.org")

	// A VM that Lima stops takes its gateway with it, and then can't start.
	g.run(t, "limactl stop --force agent")
	g.awaitEnd(t, "serve")
	g.run(t, "limabean network log agent --blocked --since 12h").says("once.example.net")
	g.try(t, "limactl start --tty=false --timeout=1m agent").exits(1)
	g.run(t, "cat .lima/_networks/*/usernet_*.pid").says("limabean-gateway")
	g.run(t, "rm -r .lima/_networks")
	g.try(t, "limactl start --tty=false --timeout=1m agent").fails("guard")
	g.run(t, "limactl list agent --format '{{.Status}}'").prints("Stopped")
	// Lima's own daemon now has the network, and up takes it back.
	g.unbooted(t, "limabean up agent").fails("no boot")
	g.run(t, "cat .lima/_networks/*/usernet_*.pid; pgrep -u tester -f 'limactl userne[t]' || echo no daemon").says("limabean-gateway", "no daemon")
}
