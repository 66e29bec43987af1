package hostctl

import (
	"context"
	"errors"
	"io"
	"math"
	"net"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/limabean/limabean/hostctl/mcp"
	"github.com/limabean/limabean/hostctl/spec"
	"github.com/limabean/limabean/hostctl/ui"
	"github.com/limabean/limabean/hostctl/vm"
)

func TestUpMakesALockedVM(t *testing.T) {
	c := newComputer(t)
	defer syscall.Umask(syscall.Umask(0o077))
	o := lockedTo("github", "python")
	o.CPUs, o.Memory, o.Disk = 2, 1.5, 20
	o.GitIdentity, o.NoPush = `O'Neil "{{.Home}}" $(id) <a@b.example>`, true
	v := c.up("agent", o)

	wantEqual(t, "status", v.Status, "running")
	wantEqual(t, "network", v.Network, "github, python, locked")
	wantEqual(t, "size", [3]int64{int64(v.CPUs), v.Memory, v.Disk}, [3]int64{2, 1536 << 20, 20 << 30})
	wantEqual(t, "mounts", len(v.Mounts), 0)
	wantEqual(t, "notes", c.said(), "")
	wantText(t, c.read(".config/limabean/network/agent/setup.json"),
		`{"version":1,"name":"agent","provision":false,"git_name":"O'Neil \"{{.Home}}\" $(id)","git_email":"a@b.example","no_push":true,"environment":{}`)
	for file, want := range map[string]os.FileMode{"": 0o755, "network.conf": 0o644, "limabean-network": 0o755, "setup.json": 0o644} {
		info, err := os.Stat(c.path(".config/limabean/network/agent/" + file))
		must(t, err)
		wantEqual(t, "mode of "+file, info.Mode().Perm(), want)
	}

	c.up("agent", o)
	wantEqual(t, "starts", c.calls("start"), 1)
	must(t, c.Stop(t.Context(), "agent"))
	wantEqual(t, "status", c.find("agent").Status, "stopped")
	wantEqual(t, "network", c.up("agent", spec.Flags{}).Network, "github, python, locked")
	wantEqual(t, "creations", c.calls("create"), 1)
}

func TestUpRefusesBadInputAndChangesNothing(t *testing.T) {
	c := newComputer(t)
	file := c.write("file", "allow example.com\n")
	for _, tc := range []struct {
		name string
		o    spec.Flags
		kind error
		want string
	}{
		{"my agent", spec.Flags{}, ui.ErrUsage, `"my-agent"`},
		{"../x", spec.Flags{}, ui.ErrUsage, "not a VM name"},
		{"--force", spec.Flags{}, ui.ErrUsage, `"force"`},
		{"vm.yaml", spec.Flags{}, ui.ErrUsage, "names a file"},
		{strings.Repeat("a", 59), spec.Flags{}, ui.ErrUsage, "at most 58"},
		{"a", allowing("pyhton"), ui.ErrUsage, "python"},
		{"a", allowing(""), ui.ErrUsage, ""},
		{"a", spec.Flags{PolicyFlags: spec.PolicyFlags{Offline: true, Learn: true}}, ui.ErrUsage, "--offline"},
		{"a", spec.Flags{PolicyFlags: spec.PolicyFlags{Offline: true, File: file}}, ui.ErrUsage, "contradicts"},
		{"a", spec.Flags{PolicyFlags: spec.PolicyFlags{File: c.path("none")}}, nil, "--policy"},
		{"a", spec.Flags{CPUs: -1}, ui.ErrUsage, "--cpus"},
		{"a", spec.Flags{Memory: 4096}, ui.ErrUsage, "the unit is GiB"},
		{"a", spec.Flags{Disk: math.NaN()}, ui.ErrUsage, "--disk"},
		{"a", spec.Flags{GitIdentity: "a@b.example"}, ui.ErrUsage, "NAME <EMAIL>"},
		{"a", spec.Flags{GitIdentity: "A\n[core] <a@b.example>"}, ui.ErrUsage, "NAME <EMAIL>"},
		{"a", spec.Flags{Mounts: []string{c.home + ":rw"}}, ui.ErrUsage, "DIR:w"},
		{"a", spec.Flags{Mounts: []string{file}}, ui.ErrUsage, "not a folder"},
		{"a", spec.Flags{Mounts: []string{":w"}}, ui.ErrUsage, "needs a folder"},
		{"a", spec.Flags{Mounts: []string{c.mkdir("a,readonly=off")}}, ui.ErrUsage, "comma"},
		{"a", spec.Flags{Mounts: []string{c.mkdir("app"), c.path("app") + ":w"}}, ui.ErrUsage, "clashes"},
		{"a", spec.Flags{Template: c.path("none")}, nil, "no such file"},
		{"a", spec.Flags{Template: c.write("empty.yaml", "# nothing\n")}, nil, "no settings"},
		{"a", spec.Flags{Template: c.write("bad.yaml", "cpus: 1\n\tdisk: 2\n")}, nil, "line 2"},
		{"a", spec.Flags{Template: c.write("plain.yaml", "plain: true\n")}, ui.ErrUsage, "plain mode"},
		{"a", spec.Flags{Template: c.write("mnt.yaml", "mounts: [{location: /usr/share, mountPoint: /mnt}]\n")}, ui.ErrUsage, "cover the policy"},
	} {
		wantError(t, c.upError(tc.name, tc.o), tc.kind, tc.want)
	}
	_, err := c.Start(t.Context(), "a")
	wantError(t, err, ui.ErrNotFound, "no VM named")
	wantEqual(t, "creations", c.calls("create"), 0)
	wantEqual(t, "stored VMs", len(c.Store.Names()), 0)
}

func TestUpSaysWhatToInstall(t *testing.T) {
	c := newComputer(t)
	c.write(".lima/_fake/version", "2.1.9")
	wantError(t, c.upError("a", spec.Flags{}), nil, "2.1.9 is too old", "brew")
	c.write(".lima/_fake/version", "2.10.0-beta.1")
	c.write("libexec/limabean-network", "#!/bin/sh\n")
	wantError(t, c.upError("a", spec.Flags{}), nil, "not a program for linux", "make build")
	t.Setenv("PATH", c.mkdir("empty"))
	wantError(t, c.upError("a", spec.Flags{}), nil, "limactl is not installed", "brew install lima", "release tarball")
}

func TestFailedUpIsNeverHandedOut(t *testing.T) {
	for _, tc := range []struct{ knob, text, want string }{
		{"fail-start", "no space left on device", "no space left on device"},
		{"lock", "the user is in group docker", "the lock has failed: the user is in group docker"},
	} {
		t.Run(tc.knob, func(t *testing.T) {
			c := newComputer(t)
			c.write(".lima/_fake/"+tc.knob, tc.text)
			wantError(t, c.upError("a", lockedTo("ruby")), nil, tc.want, "has been stopped", "limabean up a")
			wantUnfinished(t, c, "a")
			c.remove(".lima/_fake/" + tc.knob)
			wantEqual(t, "network", c.up("a", spec.Flags{}).Network, "ruby, locked")
			wantEqual(t, "builds", c.builds(), 1)
		})
	}
}

func wantUnfinished(t *testing.T, c *computer, name string) {
	t.Helper()
	v := c.find(name)
	wantEqual(t, "status", v.Status, "unfinished")
	wantEqual(t, "running", v.Running, false)
	_, err := c.Shell(t.Context(), name, []string{"true"}, vm.Streams{})
	wantError(t, err, ui.ErrConflict, "limabean up "+name)
	_, err = mcp.Exec(t.Context(), c.Manager, name, "", "true", vm.Streams{Out: io.Discard, Err: io.Discard})
	wantError(t, err, ui.ErrConflict, "limabean up "+name)
}

func TestInterruptedUpStopsTheVM(t *testing.T) {
	c := newComputer(t)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	m := *c.Manager
	m.OnProgress = func(step string) {
		if step != "Waiting for the policy to be in force" {
			return
		}
		_, err := c.Shell(ctx, "a", nil, vm.Streams{})
		wantError(t, err, ui.ErrConflict, "not ready")
		wantError(t, c.upError("a", spec.Flags{}), ui.ErrConflict, "another limabean")
		cancel()
	}
	_, err := up(ctx, &m, "a", allowing("ruby"))
	if !errors.Is(err, context.Canceled) {
		t.Fatalf("got %v, want a cancellation", err)
	}
	wantUnfinished(t, c, "a")
}

func TestUpDoesNotBelieveTheBootReport(t *testing.T) {
	c := newComputer(t)
	c.Waits.Service = 50 * time.Millisecond
	c.write(".lima/_fake/boot.json", `{"state":"done"}`)
	wantError(t, c.upError("a", allowing("ruby")), nil, "never answered")
	wantUnfinished(t, c, "a")
}

func TestUpStopsARunningVMWithAnotherPolicy(t *testing.T) {
	c := newComputer(t)
	c.up("a", allowing("ruby"))
	c.write(".lima/a/guest/status", `{"version":"dev","mode":"open","lock":"off","table":"intact","digest":"00","error":"line 1: no","faults":[{"part":"file","message":"line 1: no"}]}`)
	wantError(t, c.upError("a", spec.Flags{}), nil, "refused the policy: line 1: no")
	wantUnfinished(t, c, "a")
}

func TestAnUnfinishedVMOfAnEarlierReleaseIsMadeAfresh(t *testing.T) {
	c := newComputer(t)
	c.up("a", lockedTo("ruby"))
	c.write(".config/limabean/vms/a.json", `{"version":2,"packages":["jq"],"provisioned":false,"ready":false}`)
	c.write(".lima/a/disk", "half provisioned")
	wantEqual(t, "network", c.up("a", spec.Flags{}).Network, "ruby, locked")
	wantText(t, c.read(".lima/a/disk"), `"packages":["jq"]`)
}

func TestUpStartsAStoppedService(t *testing.T) {
	c := newComputer(t)
	c.up("a", allowing("ruby"))
	c.remove(".lima/a/sock/limabean.sock")
	wantEqual(t, "status", c.up("a", spec.Flags{}).Status, vm.Running)
	wantEqual(t, "starts and stops", c.calls("start")+c.calls("stop"), 1)
	wantText(t, c.said(), "starting it")
}

func TestUpSaysThatAPortIsTaken(t *testing.T) {
	c := newComputer(t)
	l, err := net.Listen("tcp4", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer l.Close()
	_, port, _ := net.SplitHostPort(l.Addr().String())
	c.up("a", spec.Flags{Ports: []string{port + ":80"}})
	wantText(t, c.said(), "port "+port+" of this computer: another program listens on it")
}

func TestFailedCreationLeavesNothing(t *testing.T) {
	c := newComputer(t)
	c.write(".lima/_fake/fail-create", "failed to download")
	wantError(t, c.upError("a", allowing("ruby")), nil, "failed to download")
	wantEqual(t, "stored VMs", len(c.Store.Names()), 0)
}

func TestUpAndNamesThatAreTaken(t *testing.T) {
	c := newComputer(t)
	c.write(".lima/plain/lima.yaml", "cpus: 1\n")
	c.up("agent", lockedTo("ruby"))
	create := func(name string) error {
		_, err := c.Create(t.Context(), name, spec.Patch{})
		return err
	}
	wantError(t, c.upError("plain", spec.Flags{}), ui.ErrConflict, "rebuild plain --keep-disk")
	wantError(t, c.upError("Agent", spec.Flags{}), ui.ErrConflict, "only in case")
	wantError(t, create("agent"), ui.ErrConflict, "taken")

	c.remove(".lima/agent")
	wantError(t, create("agent"), ui.ErrConflict, "taken")
	wantEqual(t, "network", c.up("agent", spec.Flags{}).Network, "ruby, locked")
	wantText(t, c.said(), "keeping the policy")
}

func TestUpNamesTheCommandForEachDifference(t *testing.T) {
	c := newComputer(t)
	app, docs := c.mkdir("my app"), c.mkdir("docs")
	made := allowing("example.com", "example.org")
	made.Mounts, made.CPUs = []string{app + ":w"}, 2
	c.up("a", made)
	before := c.read(".config/limabean/network/a/network.conf") + c.read(".config/limabean/vms/a.json")
	rules := func(o spec.PolicyFlags) spec.Flags { return spec.Flags{PolicyFlags: o} }
	for _, tc := range []struct {
		o    spec.Flags
		want []string
	}{
		{allowing("example.com", "example.net"), []string{"network allow a example.net\n  limabean network rm a --allow example.org"}},
		{lockedTo("example.net"), []string{"network allow a example.net\n  limabean network rm a --allow example.com,example.org\n  limabean network lock a"}},
		{allowing("example.com"), []string{"network rm a --allow example.org"}},
		{rules(spec.PolicyFlags{Deny: []string{"[2001:db8::/32]:22"}}), []string{"network deny a '[2001:db8::/32]:22'"}},
		{rules(spec.PolicyFlags{Locked: true}), []string{"network lock a"}},
		{rules(spec.PolicyFlags{Learn: true}), []string{"network learn a"}},
		{rules(spec.PolicyFlags{Offline: true}), []string{"network offline a"}},
		{rules(spec.PolicyFlags{File: c.write("open.conf", "open\n")}), []string{"+ network: open", "network apply a " + c.path("open.conf")}},
		{spec.Flags{CPUs: 3, Memory: 0.5}, []string{"+ cpus: 3, in place of 2", "limabean set a --cpus 3 --memory 0.5"}},
		{spec.Flags{Disk: 10}, []string{"can't shrink"}},
		{spec.Flags{Mounts: []string{app}}, []string{"- mount: " + app + ":w", "+ mount: " + app + "\n"}},
		{spec.Flags{Mounts: []string{docs}}, []string{"limabean set a --mount " + docs}},
		{spec.Flags{NoPush: true, Packages: []string{"jq"}, Ports: []string{"80"}}, []string{"limabean set a --no-push --package jq --port 80"}},
		{spec.Flags{GitIdentity: "A B <a@b.example>"}, []string{"--git-identity 'A B <a@b.example>'"}},
		{spec.Flags{Template: c.write("t.yaml", "cpus: 2\n")}, []string{"+ template: ", "limabean rebuild a --template "}},
	} {
		wantError(t, c.upError("a", tc.o), ui.ErrConflict, tc.want...)
	}
	if hint := ui.HintOf(c.upError("a", mounting(docs))); strings.Contains(hint, "--rm-") {
		t.Errorf("the advice to add a mount also removes one:\n%s", hint)
	}
	wantEqual(t, "stored files", c.read(".config/limabean/network/a/network.conf")+c.read(".config/limabean/vms/a.json"), before)

	same := allowing("EXAMPLE.org.,https://example.com/x")
	same.Mounts, same.CPUs = []string{c.link("link", app) + "/:w"}, 2
	c.up("a", same)
	c.up("a", rules(spec.PolicyFlags{File: c.write("same.conf", "allow example.org\r\nallow example.com\r\n")}))
	wantText(t, c.read(".config/limabean/vms/a.json"), `"mountPoint": "`+app+`"`)
}

func TestListAndRemove(t *testing.T) {
	c := newComputer(t)
	c.write(".lima/plain/lima.yaml", "cpus: 1\n")
	c.up("b", spec.Flags{PolicyFlags: spec.PolicyFlags{Learn: true}})
	c.up("a", allowing("example.com:22", "example.com:443", "203.0.113.0/24"))
	list := func() (rows []string) {
		vms, err := c.List(t.Context())
		must(t, err)
		for _, v := range vms {
			rows = append(rows, v.Name+" "+v.Network)
		}
		return rows
	}
	if got, want := list(), []string{"a 1 domain, 1 address", "b learning"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}

	declined := errors.New("declined")
	wantError(t, c.Remove(t.Context(), "a", func() error { return declined }), nil, "declined")
	wantError(t, c.Remove(t.Context(), "plain", nil), ui.ErrConflict, "not one of limabean's")
	wantError(t, c.Stop(t.Context(), "plain"), ui.ErrConflict, "not one of limabean's")
	wantError(t, c.Remove(t.Context(), "A", nil), ui.ErrNotFound, "the VMs are a, b")
	wantEqual(t, "deletions", c.calls("delete"), 0)

	must(t, c.Remove(t.Context(), "a", nil))
	c.remove(".lima/b")
	must(t, c.Remove(t.Context(), "b", nil))
	wantEqual(t, "VMs", len(list())+len(c.Store.Names()), 0)
}

func TestStopDoesNotDependOnTheGuest(t *testing.T) {
	c := newComputer(t)
	c.up("a", spec.Flags{})
	c.write(".lima/_fake/fail-stop", "no reply")
	wantError(t, c.Stop(t.Context(), "a"), nil, "no reply")
	wantText(t, c.read(".lima/_fake/calls"), "stop a\nstop --force a\n")
}
