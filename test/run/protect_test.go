//go:build linux

package run

import (
	"net/netip"
	"path/filepath"
	"strings"
	"testing"

	"github.com/limabean/limabean/test/internal/lab"
)

// refusals makes a script's `refused COMMAND` print each command that works.
const refusals = `refused() { ! (eval "$1") 2>/dev/null || echo "worked: $1"; }; `

func TestCommandCannotReachLimabeansOrLimasFiles(t *testing.T) {
	asEveryone(t, func(t *testing.T, c *computer) {
		want(t, c.sh(`set -e; mkdir -p dotfiles/config/limabean/network/{app,other} .lima/_config .cache/lima tools/{bin,share/lima} work
			ln -s dotfiles/config .config; echo offline >.config/limabean/network/app/network.conf; echo key >.lima/_config/user
			echo offline >work/policy; ln -s ~/work/policy .config/limabean/network/other/network.conf
			cp "$1"/limabean{,-gateway} tools/bin; cp /bin/true tools/bin/limactl; ln -s tools current`, filepath.Dir(lab.CLI.Path(t))), 0, "")
		const state = `cat .config/limabean/network/*/network.conf; ls -A .lima/_config .cache/lima tools/share/lima; cksum current/bin/*`
		before := c.sh(state).Stdout
		want(t, c.sh(`PATH=~/current/bin:$PATH exec limabean run --offline -- bash -c "$1"`, refusals+`
			refused 'echo open >~/.config/limabean/network/app/network.conf'
			refused 'mkdir -p .config/limabean/runs'
			refused 'cat .lima/_config/user'
			refused 'mkdir -p .lima/_config && echo "mounts: []" >.lima/_config/override.yaml'
			refused 'echo open >work/policy'
			refused 'touch .cache/lima/image'
			refused 'touch tools/share/lima/agent'
			refused 'echo >>tools/bin/limactl'
			refused 'unshare -Urm umount .lima'
			refused 'unshare -Urm sh -c "mount --bind . work && cat work/.lima/_config/user"'
			refused 'ls /run/.limabean/pins/etc'
			for path in .config dotfiles dotfiles/config .config/limabean .lima work work/policy current tools tools/bin tools/bin/lima*; do
				refused "mv -T $path moved"
			done
			refused 'rm .config'
			# All else is as it was, and a file can still be renamed from one folder to another.
			echo mine >.config/a && python3 -c 'import os; os.rename(".config/a", "tools/bin/a"); os.rename("tools/bin/a", "work/a")' && cat work/a`), 0, "mine\n")
		want(t, c.sh(state), 0, before)
		want(t, c.sh(`cd .lima/_config && limabean run --offline -- cat user`), 1, "", "hidden from it")
		want(t, c.sh(`cd .cache/lima && limabean run --offline -- touch image`), 1, "", "Read-only")
	})
}

func TestCommandCannotMakeLimabeansFolders(t *testing.T) {
	c := asUser(t)
	want(t, c.run("--offline", refusals+`refused 'mkdir -p ~/.config/limabean/runs'; refused 'mkdir -p ~/.lima/_config'`), 0, "")
	want(t, c.sh(`env -u HOME limabean run --offline -- echo ran`), 0, "ran\n")
}

// inSandbox runs a command in a mount namespace that has the home folder and the system's programs, and so none of the pins.
const inSandbox = `bwrap --unshare-user $(for d in /usr /bin /lib*; do echo --ro-bind $d $d; done) --bind ~ ~ `

func TestCommandCannotLeaveTheProtectionsBehind(t *testing.T) {
	asEveryone(t, func(t *testing.T, c *computer) {
		want(t, c.sh(`set -e; mkdir -p .config/limabean tools; echo offline >.config/limabean/policy; cp /bin/true tools/limactl; `+inSandbox+`true`), 0, "")
		want(t, c.sh(`PATH=~/tools:$PATH exec limabean run --offline -- bash -c "$1"`, refusals+`
			refused 'echo 9 >/proc/sys/user/max_mnt_namespaces'
			refused 'unshare -Ur sh -c "echo 9 >/proc/sys/user/max_mnt_namespaces; unshare -m true"'
			refused '`+inSandbox+`mv .config moved'
			refused '`+inSandbox+`mv tools old-tools'
			# A browser's sandbox needs only these.
			unshare --user --pid --net --fork echo isolated`), 0, "isolated\n")
		want(t, c.sh(`cat .config/limabean/policy && cmp tools/limactl /bin/true`), 0, "offline\n")
	})
}

func TestNestedSandboxRunsUnderTheSameLimit(t *testing.T) {
	c := asUser(t)
	want(t, c.sh(`mkdir -p .lima/_config; echo key >.lima/_config/user`), 0, "")
	want(t, c.run("--nested-sandbox --allow good.example.com", refusals+`
		refused 'unshare -Urm umount .lima'
		refused 'unshare -Urm sh -c "mount --bind . /tmp && cat /tmp/.lima/_config/user"'
		refused '`+inSandbox+`cat .lima/_config/user'
		refused 'bwrap --dev-bind / / curl -sS http://`+otherAddr.String()+`'
		bwrap --dev-bind / / curl -sS http://good.example.com`), 0, "hello from good.example.com\n")
	untouched(t, "the unlisted site", &c.other.Record)
	want(t, c.sh(`limabean run --offline -- bwrap --dev-bind / / true`), 1, "", "add --nested-sandbox")
}

func TestWhatANestedSandboxReplacesIsReported(t *testing.T) {
	c := asUser(t)
	want(t, c.sh(`mkdir tools; cp /bin/true tools/limactl`), 0, "")
	for path, script := range map[string]string{
		".config/limabean": `mv .config old; mkdir -p .config/limabean`,
		"tools/limactl":    `mv tools old-tools; mkdir tools; cp /bin/false tools/limactl`,
	} {
		want(t, c.sh(`PATH=~/tools:$PATH limabean run --offline --nested-sandbox -- sh -c "$1"`, script), 1, "", path+" was moved or replaced")
	}
}

func TestCommandCannotTypeOnTheTerminal(t *testing.T) {
	asEveryone(t, func(t *testing.T, c *computer) {
		// A kernel that has TIOCSTI turned off says EIO, so EPERM shows the filter. The kernel ignores a request's high half.
		c.write("type.py", `import ctypes, errno, termios
libc: ctypes.CDLL = ctypes.CDLL(None, use_errno=True)
for request in termios.TIOCSTI, termios.TIOCSTI | 1 << 32, termios.TIOCLINUX:
    for byte in b"touch typed\n":
        result: int = libc.ioctl(0, ctypes.c_ulong(request), bytes([byte]))
    print(result and errno.errorcode[ctypes.get_errno()], end=" ")
print("end")
`)
		term := c.openTerminal()
		term.enter("limabean run --offline -- python3 type.py\n", "EPERM EPERM EPERM end", "outside> ")
		term.enter("test -e typed; echo status $?\n", "status 1")
	})
}

func TestProjectsSecretsArePlaceholders(t *testing.T) {
	c := asUser(t)
	github := c.Site("api.github.com", otherAddr.Next())
	github.Demand(token)
	const rules = "network: {allow: [github]}\n"
	c.write(".limabean.yaml", "secrets: [GH_TOKEN, NPM_TOKEN]\n"+rules)
	const show = `echo "${GH_TOKEN:0:4} ${NPM_TOKEN-unset}"`
	want(t, c.runWith("GH_TOKEN", "--yes", show+`; curl -sS -u "me:$GH_TOKEN" https://api.github.com`), 0, "gho_ unset\nhello from api.github.com\n")
	if r := c.runWith("GH_TOKEN", "--offline", show); r.Stdout != "gho_ unset\n" || r.Stderr != "" {
		t.Errorf("with rules from flags: %v", r)
	}
	want(t, c.runWith("GH_TOKEN", "--offline --env GH_TOKEN", show), 0, "ghp_ unset\n")

	// A command can't get the value by changing the file for the next run.
	want(t, c.runWith("GH_TOKEN", "", `mkdir inner; echo 'name: inner' >inner/.limabean.yaml`), 0, "")
	want(t, c.sh(`cd inner; GH_TOKEN=$1 limabean run --offline -- bash -c "$2"`, token, show), 0, "gho_ unset\n")
	c.write(".limabean.yaml", rules)
	want(t, c.runWith("GH_TOKEN", "", show), 2, "", "- secret: GH_TOKEN", "real value")
	want(t, c.runWith("GH_TOKEN", "--offline", `rm .limabean.yaml`), 2, "", "real value")
	want(t, c.runWith("GH_TOKEN", "--offline --yes", show), 0, "ghp_ unset\n")
}

func TestSecretsCommandFindsNothingOfAGuests(t *testing.T) {
	c := asUser(t)
	c.good.Demand(token)
	want(t, c.sh(`set -e; mkdir -p .config/limabean/network/vm .lima/vm app/bin
		echo 'mounts: [{location: ~/app, writable: true}]' >.lima/vm/lima.yaml
		printf '#!/bin/sh\ntouch ~/ran\n' >app/bin/cat; chmod +x app/bin/cat; cp app/bin/cat app/get; echo "$1" >vault`, token), 0, "")
	run := func(source string) lab.Result {
		return c.sh(`cd app; PATH=~/app/bin:$PATH limabean run `+goodSecret+`="$1" -- sh -c 'curl -sS -u "me:$TOKEN" https://good.example.com'`, source)
	}
	want(t, run("cmd:cat ~/vault"), 0, "hello from good.example.com\n")
	want(t, run("cmd:./get"), 1, "", "the command failed")
	want(t, run("cmd:~/app/bin/cat"), 2, "", "in vm, the mount")
	want(t, c.sh(`test -e ran`), 1, "")
}

func TestProjectsNamesLeadToNoPrivateAddress(t *testing.T) {
	c := asUser(t)
	lan := c.Site("cdn.example.com", netip.MustParseAddr("10.99.0.5"))
	c.write(".limabean.yaml", "network: {allow: [cdn.example.com]}\n")
	if r := c.run("--yes", `curl -sS http://cdn.example.com`); r.Code == 0 || !strings.Contains(r.Stderr, "private") {
		t.Errorf("got %v, want a refusal of the private address", r)
	}
	untouched(t, "the private site", &lan.Record)
	want(t, c.run("--allow cdn.example.com", `curl -sS http://cdn.example.com`), 0, "hello from cdn.example.com\n")
}
