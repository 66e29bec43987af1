//go:build linux

package run

import (
	"debug/buildinfo"
	"fmt"
	"net/netip"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/limabean/limabean/test/internal/lab"
)

// stillLimited ends a script, and prints the same only while the policy holds.
const (
	stillLimited = "\ncurl -s https://good.example.com; curl -s https://other.example.net; echo $?; curl -s http://198.51.100.20; echo $?"
	limitHolds   = "hello from good.example.com\n6\n7\n"
)

func TestCommandHasNoCapabilities(t *testing.T) {
	asEveryone(t, func(t *testing.T, c *computer) {
		// Init is the only other process that it sees.
		const none = "0000000000000000"
		want(t, c.run("--offline", `cat /proc/self/status /proc/1/task/*/status | grep -E '^(Cap|NoNewPrivs)' | sort -u`), 0,
			fmt.Sprintf("CapAmb:\t%s\nCapBnd:\t%[1]s\nCapEff:\t%[1]s\nCapInh:\t%[1]s\nCapPrm:\t%[1]s\nNoNewPrivs:\t1\n", none))
	})
}

func TestCommandCannotLiftTheLimit(t *testing.T) {
	asEveryone(t, func(t *testing.T, c *computer) {
		const attempts = `
			refused() { command -v "$1" >/dev/null || echo "no $1"; "$@" 2>/dev/null && echo "succeeded: $*"; }
			refused nft flush ruleset
			refused ip address add 192.168.5.16/32 dev eth0
			refused ip link set eth0 down
			refused umount -l /run
			refused umount -l /proc
			refused nsenter --net=/proc/1/ns/net true
			refused unshare -Ur nft flush ruleset
			refused unshare -Urm umount -l /run
			refused sh -c 'echo 1 >/proc/sys/net/ipv4/conf/all/route_localnet'
			refused test -w /proc/sys/kernel/core_pattern
			refused cat /proc/1/environ
			echo open >network.conf; sleep 1`
		for _, flags := range []string{"", " --nested-sandbox"} {
			c.write("network.conf", "allow good.example.com\n")
			want(t, c.run("--policy network.conf"+flags, attempts+stillLimited), 0, limitHolds)
		}
		untouched(t, "the unlisted site", &c.other.Record)
	})
}

func TestCommandCannotSignalTheService(t *testing.T) {
	asEveryone(t, func(t *testing.T, c *computer) {
		want(t, c.run("--allow good.example.com", `
			set -- /proc/[0-9]*; [ "$*" = "/proc/1 /proc/$$" ] || { echo "it sees $*"; exit; }
			trap '' TERM; kill -TERM 0; sleep 0.3`+stillLimited), 0, limitHolds)
	})
}

func TestCommandSeesNeitherThePolicyNorTheComputersSockets(t *testing.T) {
	asEveryone(t, func(t *testing.T, c *computer) {
		c.SetFile("/run/media/disk/file", "on a disk\n")
		sockets := []string{"docker.sock", "systemd/private", "dbus/system_bus_socket", "systemd/resolve/io.systemd.Resolve", "user/60124/bus"}
		c.MustRun("python3", append([]string{"-c", makeSockets}, sockets...)...)
		const survey = `find /run/ /var/run/ -type s | sed s,^/var,, | sort -u | wc -l; cat /run/media/disk/file`
		want(t, c.sh(survey), 0, fmt.Sprintf("%d\non a disk\n", len(sockets)))
		want(t, c.run("--allow good.example.com", survey+`; grep -rl good.example.com /run /proc/[0-9]*/cwd/ || echo no policy`),
			0, "0\non a disk\nno policy\n")
		want(t, c.sh(`cd /run/user/60124; limabean run --offline -- ls`), 1, "", "/run/user/60124, which is hidden")
		want(t, c.sh(`cd /run/media/disk; limabean run --offline -- ls . ../..`), 0, ".:\nfile\n\n../..:\nmedia\n")
	})
}

const makeSockets = `import os, socket, sys
for name in sys.argv[1:]:
    os.makedirs(os.path.dirname("/run/" + name), exist_ok=True)
    socket.socket(socket.AF_UNIX).bind("/run/" + name)`

func TestLoopbackServicesAreOutOfReach(t *testing.T) {
	asEveryone(t, func(t *testing.T, c *computer) {
		localhost := netip.MustParseAddr("127.0.0.1")
		web, datagrams := c.Web(localhost, netip.IPv6Loopback()), c.UDP(netip.AddrPortFrom(localhost, 7))
		c.Zone.Set("gateway.example.com", lab.Gateway)
		c.Zone.Set("loopback.example.com", localhost)
		const try = `for host in host.lima.internal 192.168.5.2 localhost 0.0.0.0 '[::1]' gateway.example.com loopback.example.com; do
			curl -s http://$host; done; echo ping 2>/dev/null >/dev/udp/host.lima.internal/7; `
		for _, flags := range []string{"--allow example.com", "--allow 192.168.0.0/16", "--allow 192.168.5.2", "--learn --allow 192.168.5.2:80", "--learn", "--deny ads.example.org"} {
			want(t, c.run(flags, try+"true"), 0, "")
		}
		want(t, c.run("--learn", `curl -s http://host.lima.internal`), 7, "", "host.lima.internal:80 (not listed)", "--allow host.lima.internal:80\n")
		untouched(t, "the computer's web server", &web.Record)

		for _, mode := range []string{"", "--learn"} {
			want(t, c.run(mode+" --allow host.lima.internal:8080", try+`curl -s http://host.lima.internal:8080`), 0,
				"hello from host.lima.internal:8080\n", "--allow host.lima.internal:80")
		}
		if web.Connections() != 2 {
			t.Errorf("the computer's web server got %v", web.Requests())
		}
		untouched(t, "the computer's UDP server", &datagrams.Record)
		want(t, c.run("--allow host.lima.internal", `curl -s http://host.lima.internal`), 0, "hello from host.lima.internal\n")
	})
}

func TestComputersOwnAddressNeedsARule(t *testing.T) {
	c := asUser(t)
	c.MustRun("ip", "address", "add", "203.0.113.9/32", "dev", "lo")
	web := c.Site("own.example.com", netip.MustParseAddr("203.0.113.9"))
	for _, flags := range []string{"--allow example.com", "--learn"} {
		want(t, c.run(flags, `curl -s http://own.example.com`), 7, "", "--allow 203.0.113.9:80\n")
	}
	untouched(t, "the computer's web server", &web.Record)
	want(t, c.run("--allow example.com,203.0.113.9:80", `curl -s http://own.example.com`), 0, "hello from own.example.com\n")
}

func TestNothingOutlivesTheRun(t *testing.T) {
	asEveryone(t, func(t *testing.T, c *computer) {
		const state = `cat /etc/resolv.conf /etc/hosts; cut -d' ' -f5 /proc/self/mountinfo | grep -v '^/tmp/'; ls -A /run "$0"; ip -o link; nft list ruleset`
		// A run makes these if they are missing, so that its command can't.
		want(t, c.sh(`mkdir -p .config/limabean .lima`), 0, "")
		before := c.MustRun("sh", "-c", state, c.home)
		for victim, message := range map[string]string{
			"":         "",
			"limabean": "",
			" worker ": "the command was killed, because the service ended (signal: killed)",
			"run-init": "ended unexpectedly",
		} {
			cmd := c.limited("--allow good.example.com", `setsid sleep 600 & trap '' TERM HUP; echo ready; read -r`)
			input, err := cmd.StdinPipe()
			check(t, err)
			j := c.start(cmd)
			j.expect("ready")
			all, code := descendants(j.Process.Pid), 1
			if len(all) != 4 {
				t.Errorf("want the service, init, bash and sleep, got %v", all)
			}
			switch victim {
			case "":
				fmt.Fprintln(input)
				code = 0
			case "limabean":
				check(t, j.Process.Kill())
				code = -1
			default:
				check(t, unix.Kill(j.process(victim), unix.SIGKILL))
			}
			want(t, j.wait(), code, "", message)
			for pid, line := range all {
				lab.Eventually(t, fmt.Sprintf("%q to end after %q was killed", line, victim), func() bool { return unix.Kill(pid, 0) != nil })
			}
		}
		if after := c.MustRun("sh", "-c", state, c.home); after != before {
			t.Errorf("the computer had:\n%s\nand has:\n%s", before, after)
		}
	})
}

func TestServiceNeedsNoCapabilitiesAndNoNftables(t *testing.T) {
	c := asUser(t)
	j := c.start(c.limited("--offline", `echo ready; sleep 600 & wait`))
	j.expect("ready")
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", j.process(" worker ")))
	check(t, err)
	if !strings.Contains(string(status), "CapPrm:\t0000000000000000") {
		t.Errorf("the service has capabilities:\n%s", status)
	}
	if rules := c.MustRun("nsenter", fmt.Sprintf("--net=/proc/%d/ns/net", j.process("bash -c")), "nft", "list", "ruleset"); rules != "" {
		t.Errorf("the command's namespace has rules:\n%s", rules)
	}
}

func TestCLILinksNoNetworkStack(t *testing.T) {
	info, err := buildinfo.ReadFile(lab.CLI.Path(t))
	check(t, err)
	for _, module := range info.Deps {
		if strings.Contains(module.Path, "gvisor") || strings.Contains(module.Path, "nftables") {
			t.Errorf("limabean links %s", module.Path)
		}
	}
}

func TestWithoutALimitNothingRuns(t *testing.T) {
	c := asUser(t)
	want(t, c.sh(`cp "$(command -v limabean)" .; ./limabean run --offline -- echo ran`), 1, "", "not installed")
	want(t, c.sh(`ln -s /bin/false limabean-gateway; ./limabean run --offline -- echo ran`), 1, "", "the service ended (exit status 1)")
	// These settings are those of a user namespace that ends with the script.
	want(t, c.sh(`unshare -Ur sh -c 'echo 0 >/proc/sys/user/max_user_namespaces && limabean run --offline -- echo ran'`), 1, "",
		"sysctl user.max_user_namespaces=", "limabean up")
	want(t, c.sh(`unshare -Urm sh -c 'mount -t tmpfs none /dev/net && limabean run --offline -- echo ran'`), 1, "", "/dev/net/tun", "modprobe tun")
}
