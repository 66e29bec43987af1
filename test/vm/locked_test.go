//go:build vm && linux

package vm

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/limabean/limabean/learn/api"
	"github.com/limabean/limabean/test/internal/lab"
)

var (
	githubDomains = append(actionsDomains(), "github.com", "githubusercontent.com", "githubassets.com", "ghcr.io", "github-cloud.s3.amazonaws.com")
	pythonDomains = []string{"pypi.org", "pythonhosted.org"}
)

// actionsDomains hold the logs of GitHub Actions.
func actionsDomains() (names []string) {
	for i := range 20 {
		names = append(names, fmt.Sprintf("productionresultssa%d.blob.core.windows.net", i))
	}
	return names
}

// TestLocked is the life of a locked VM with the default template. Each subtest
// leaves the policy as it found it.
func TestLocked(t *testing.T) {
	c := newComputer(t)
	c.shareBase(t)
	c.run(t, "limabean up agent --allow github --allow python --locked").omits("base disk")
	g := c.guest(t, "agent")

	t.Run("workflow", g.allowlistWorkflow)
	t.Run("defaults", g.defaults)
	t.Run("user cannot undo", g.userCannotUndo)
	t.Run("shared address", g.sharedAddress)
	t.Run("host loopback", g.hostLoopback)
	t.Run("dev server", func(t *testing.T) { g.servesHost(t, 3000) })
	t.Run("push", g.push)
	t.Run("follow", g.follow)
	t.Run("requests", g.requests)
	t.Run("recovery", g.recovery)
	t.Run("doctor", g.doctor)
	t.Run("packages", g.packages)
	t.Run("restart", g.restart)
	t.Run("unlock", g.unlock)

	c.run(t, "limabean rm agent --yes")
	c.run(t, "limactl list -q; ls -A .config/limabean/network").prints("")
}

func (g guest) allowlistWorkflow(t *testing.T) {
	g.run(t, "limabean ls").says("agent", "running", "github, python, locked")
	g.run(t, "limabean network ls agent").says("locked").says(githubDomains...).says(pythonDomains...)
	g.reaches(t, "github.com", "files.pythonhosted.org")
	g.cannotReach(t, "example.org")

	g.run(t, "limabean network allow agent example.org")
	g.reaches(t, "example.org")

	g.run(t, "limabean network rm agent python").says(pythonDomains...)
	g.cannotReach(t, "files.pythonhosted.org")
	g.reaches(t, "github.com")

	g.run(t, "limabean network log agent --blocked").
		says("example.org", "files.pythonhosted.org", "limabean network allow agent", " pythonhosted.org")
	g.loggedBlock(t, api.Connection, g.sites["example.org"].addr.String()+":443")

	g.countsOneBlock(t)
	g.run(t, "limabean network allow agent python && limabean network rm agent example.org")
}

// nativeModule builds an npm module in C, for which node-gyp needs Node's headers.
const nativeModule = `mkdir -p ~/native && cd ~/native && echo '{"targets":[{"target_name":"a","sources":["a.c"]}]}' >binding.gyp &&
	printf '#include <node_api.h>\nNAPI_MODULE_INIT() { return exports; }\n' >a.c && echo {} >package.json &&
	npm install --offline --no-audit && node -e 'require("./build/Release/a.node"); console.log("built offline")'`

func (g guest) defaults(t *testing.T) {
	// The image lacks gh, so the builder installed it.
	g.user(t, "gh --version && command -v git curl make gcc python3 pip3 node npm docker").exits(0).says("gh version")
	g.cannotReach(t, "apt.example.net")
	g.user(t, "findmnt -n -t 9p,virtiofs,fuse.sshfs -o TARGET; env | grep -i -e _proxy=. -e ssh_auth_sock || true").
		prints("/mnt/host/limabean")
	g.user(t, `mkdir -p ~/tool && cd ~/tool && echo '{"name":"tool","version":"1.0.0","bin":"tool.sh"}' >package.json &&
		printf '#!/bin/sh\necho installed\n' >tool.sh && npm install -g --offline --no-audit . >&2 && tool`).prints("installed")

	g.user(t, nativeModule).says("built offline")

	// The service has a user of its own, and only NET_BIND_SERVICE and NET_ADMIN.
	g.root(t, `pid=$(systemctl show -P MainPID limabean-network); ps -o user:20= -p $pid; grep ^CapEff /proc/$pid/status`).
		prints("limabean-network\nCapEff:\t0000000000001400")
	g.user(t, "resolvectl query github.com; dig +short @192.168.5.3 pypi.org").
		says(g.sites["github.com"].addr.String(), g.sites["pypi.org"].addr.String())
	defer g.unheard(t, "unlisted.example.net")()
	g.user(t, "resolvectl query unlisted.example.net; dig @192.168.5.3 unlisted.example.net").says("not found", "NXDOMAIN")
}

func (g guest) userCannotUndo(t *testing.T) {
	const state = "cat /mnt/host/limabean/network.conf; systemctl show -P MainPID limabean-network"
	before := g.root(t, state).exits(0).Stdout
	g.isLocked(t)
	for _, attempt := range [][2]string{
		{"echo open >/mnt/host/limabean/network.conf", "Read-only file system"},
		{"umount /mnt/host/limabean", "superuser"},
		{"echo {} >/var/lib/limabean-network/policy.json", "Permission denied"},
		{"touch /usr/local/bin/limabean-network", "Permission denied"},
		{"systemctl --no-ask-password stop limabean-network", "Access denied"},
		{"kill $(systemctl show -P MainPID limabean-network)", "Operation not permitted"},
		{"nft delete table inet limabean", "Operation not permitted"},
		{"sudo -n nft flush ruleset", "is not allowed to execute"},
		{"sudo -n limabean-network apply --help", "is not allowed to execute"},
		{"sudo -n limabean-network serve", "is not allowed to execute"},
	} {
		g.user(t, attempt[0]).fails(attempt[1])
	}
	if g.agentDials(t) {
		t.Error("Lima's guest agent connected the user to a socket of root's")
	}
	g.user(t, "sudo -n limabean-network apply").exits(0)

	if after := g.root(t, state).Stdout; after != before {
		t.Errorf("the policy and the service's process were\n%s\nand are\n%s", before, after)
	}
	g.cannotReach(t, "unlisted.example.net")
}

// sharedAddress has an allowed and an unlisted site behind one address.
func (g guest) sharedAddress(t *testing.T) {
	cdn := g.sites["pypi.org"]
	g.reaches(t, "pypi.org")
	before := cdn.Bytes()
	curl := "curl -sS --resolve 'tenant.example.net:%d:" + cdn.addr.String() + "' %s://tenant.example.net:%[1]d"
	g.user(t, fmt.Sprintf(curl, 443, "https")).fails("curl: (35)")
	g.user(t, fmt.Sprintf(curl, 8443, "https")).fails("curl: (35)")
	g.user(t, fmt.Sprintf(curl, 80, "http")+" -i").says("403", "limabean network allow agent")
	if n := cdn.Bytes() - before; n > 0 {
		t.Errorf("the server got %d bytes meant for its other site", n)
	}
	g.loggedBlock(t, api.Connection, "tenant.example.net")
}

// hostLoopback stands for any service on the person's computer.
func (g guest) hostLoopback(t *testing.T) {
	service := g.Web(netip.MustParseAddr("127.0.0.1"))
	g.user(t, "curl -sS http://host.lima.internal:8080").fails("curl: (7)")
	if n := service.Connections(); n > 0 {
		t.Errorf("the host's service got %d connections", n)
	}
	g.run(t, "limabean network allow agent host.lima.internal:8080")
	g.user(t, "curl -sS http://host.lima.internal:8080").prints("hello from host.lima.internal:8080")
	g.run(t, "limabean network rm agent host.lima.internal")
}

func (g guest) push(t *testing.T) {
	g.user(t, `git clone -q https://github.com/app.git ~/pushed && cd ~/pushed &&
		git -c user.name=Agent -c user.email=agent@example.org commit -qm 'From the VM' --allow-empty && git push -q`).exits(0)
	if got := g.lastPushed(); got != "From the VM\n" {
		t.Errorf("the server's last commit is %q", got)
	}
}

func (c *computer) lastPushed() string {
	return c.MustRun("git", "-C", c.repo, "log", "-1", "--format=%s", "main")
}

// follow looks a new name up until the follower, whose start is unknown, has seen it.
func (g guest) follow(t *testing.T) {
	g.run(t, `limabean network log agent --follow --json >followed & trap "kill $!" EXIT
		for i in $(seq 60); do
			limabean ssh agent getent hosts followed.example.net || sleep 0.5
			grep -s followed.example.net followed && break
		done`).says("followed.example.net", "blocked")
}

// recovery shows on the guest's own kernel and systemd what the lab tests in depth.
func (g guest) recovery(t *testing.T) {
	for _, fault := range []string{"systemctl kill -s KILL limabean-network", "nft delete table inet limabean"} {
		g.root(t, fault).exits(0)
		lab.Eventually(t, "recovery from "+fault, func() bool {
			return g.root(t, "limabean-network status && nft list table inet limabean").Code == 0
		})
		g.reaches(t, "github.com")
		g.cannotReach(t, "unlisted.example.net")
	}
	g.root(t, "systemctl stop limabean-network").exits(0)
	g.run(t, "limabean up agent").says("starting it")
	g.reaches(t, "github.com")
}

func (g guest) doctor(t *testing.T) {
	g.run(t, "limabean doctor")
	queries := g.upstream.Count()
	g.run(t, "limabean doctor agent").says("policy", "firewall", "unlisted name", "sudo", "guest agent")
	if n := g.upstream.Count() - queries; n > 0 {
		t.Errorf("doctor sent %d queries upstream", n)
	}

	g.root(t, "echo 'tester ALL=(ALL) NOPASSWD:ALL' >>/etc/sudoers; gpasswd -a tester docker; chmod 666 /run/docker.sock").exits(0)
	g.isUnlocked(t)
	var findings []struct {
		Name string
		OK   bool
	}
	g.try(t, "limabean doctor agent --json").exits(1).decode(&findings)
	var faults []string
	for _, f := range findings {
		if !f.OK {
			faults = append(faults, f.Name)
		}
	}
	if want := []string{"lock", "lock: sudo", "lock: groups", "lock: sockets"}; !slices.Equal(faults, want) {
		t.Errorf("doctor's faults are %q, want %q", faults, want)
	}

	g.user(t, "sudo -n limabean-network apply").exits(0)
	g.isLocked(t)
	g.run(t, "limabean doctor agent")
}

// earlyJobs has cron and the user's systemd each run a job at boot, as soon as
// they can. The job tries sudo, Docker, an address and two names.
const earlyJobs = `cat >~/job <<'EOF'
#!/bin/sh
cd "$(mktemp -d "$HOME/job.XXXXXX")" || exit
# Each has a file of its own: curl writes an error a byte at a time.
sudo -n touch /run/by-sudo >1 2>&1 &
curl -sSk https://%s >2 2>&1 &
curl -sS https://files.pythonhosted.org >3 2>&1 &
curl -sS --unix-socket /run/docker.sock http://docker/_ping >4 2>&1 &
curl -sS https://github.com >5 2>&1; wait
cat 1 2 3 4 5 >"$HOME/$1.tmp"
mv "$HOME/$1.tmp" "$HOME/$1.log"
EOF
chmod +x ~/job && echo '@reboot ~/job cron' | crontab - &&
mkdir -p ~/.config/systemd/user/default.target.wants && cd ~/.config/systemd/user &&
printf '[Service]\nExecStart=%%%%h/job unit\n' >job.service && ln -s ../job.service default.target.wants`

// restart prepares all that a boot could get wrong, and boots once.
func (g guest) restart(t *testing.T) {
	g.user(t, fmt.Sprintf(earlyJobs, g.sites["unlisted.example.net"].addr)).exits(0)
	const rootsFile = "stat -c '%U:%G %a' /etc/roots-file; cat /etc/roots-file"
	g.root(t, "echo '# root wrote this' >/etc/roots-file").exits(0)
	g.user(t, "for f in .profile .bashrc .zshrc; do ln -sf /etc/roots-file ~/$f; done").exits(0)
	g.reaches(t, "files.pythonhosted.org")

	g.user(t, "curl -sS https://overnight.example.net").fails("curl: (6)")
	g.run(t, "limabean stop agent")
	g.run(t, "limabean network log agent --blocked --since 12h").says("overnight.example.net")
	g.user(t, "true").exits(5).says("stopped")
	g.run(t, "limabean network rm agent python").says("next start")
	var checks []func()
	for _, name := range []string{"unlisted.example.net", "files.pythonhosted.org", "apt.example.net"} {
		checks = append(checks, g.unheard(t, name))
	}
	// The host has been upgraded meanwhile: its guest binary differs.
	newer := g.run(t, "{ cat "+guestBinary(tools+"/limabean")+"; echo newer; } >newer; chmod +x newer; cksum <newer").Stdout
	g.run(t, "LIMABEAN_GUEST_BINARY=$HOME/newer limabean up agent")

	for _, job := range []string{"cron", "unit"} {
		g.user(t, "for i in $(seq 60); do test -e ~/"+job+".log && break; sleep 1; done; cat ~/"+job+".log").exits(0).
			says("hello from github.com", "is not allowed to execute", "Could not resolve host: files.pythonhosted.org",
				"Failed to connect to "+g.sites["unlisted.example.net"].addr.String(), "Failed to connect to docker")
	}
	for _, check := range checks {
		check()
	}
	g.root(t, rootsFile).prints("root:root 644\n# root wrote this")
	g.root(t, "cksum </proc/$(systemctl show -P MainPID limabean-network)/exe").prints(strings.TrimSpace(newer))
	g.bootedCleanly(t)
	g.run(t, "limabean network log agent --blocked --since 12h").says("overnight.example.net")
	g.hasPolicy(t, api.LockHeld, githubDomains...)
	g.cannotReach(t, "files.pythonhosted.org")
	g.isLocked(t)
	if g.agentDials(t) {
		t.Error("Lima's guest agent connected the user to a socket of root's")
	}
	g.servesHost(t, 3001)
	g.run(t, "limabean network allow agent python")
}

func (g guest) unlock(t *testing.T) {
	g.run(t, "limabean network unlock agent")
	g.hasPolicy(t, api.LockOff, slices.Concat(githubDomains, pythonDomains)...)
	g.isUnlocked(t)
	g.cannotReach(t, "unlisted.example.net")
	g.run(t, "limabean network lock agent")
	g.isLocked(t)
}
