package hostctl

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/limabean/limabean/firewall/gateway/control"
	"github.com/limabean/limabean/hostctl/lima"
	"github.com/limabean/limabean/hostctl/project"
	"github.com/limabean/limabean/hostctl/spec"
	"github.com/limabean/limabean/hostctl/ui"
	"github.com/limabean/limabean/hostctl/vm"
	"github.com/limabean/limabean/policy"
)

// stepVariable makes the test binary run one command in the current folder, and
// faultVariable makes that "fail N" or "kill N" at its Nth write.
const stepVariable, faultVariable = "LIMABEAN_TEST_STEP", "LIMABEAN_TEST_FAULT"

// runStep is a process of its own, so that it can be killed as a person's would be.
func runStep(step string) {
	m, err := vm.NewManager("dev", ui.Reporter{})
	if err == nil {
		m.Waits.Poll = 2 * time.Millisecond
		var how string
		var at, writes int
		_, _ = fmt.Sscan(os.Getenv(faultVariable), &how, &at) // Without it, no write fails.
		m.Store.BeforeWrite = func(string) error {
			if writes++; writes != at {
				return nil
			}
			fmt.Println("the fault was reached")
			if how == "kill" {
				_ = syscall.Kill(os.Getpid(), syscall.SIGKILL)
				select {}
			}
			return syscall.ENOSPC
		}
		err = steps[step](context.Background(), m)
	}
	if err != nil {
		fmt.Println(err)
		os.Exit(1)
	}
	os.Exit(0)
}

var steps = map[string]func(context.Context, *vm.Manager) error{
	"up": upProject,
	"set": func(ctx context.Context, m *vm.Manager) error {
		_, err := m.Set(ctx, "app", spec.Patch{Drop: spec.Drops{Mounts: []string{"."}}, Add: spec.Spec{CPUs: 7}}, nil)
		return err
	},
	"rebuild": func(ctx context.Context, m *vm.Manager) error {
		_, err := m.Rebuild(ctx, "app", vm.RebuildOptions{})
		return err
	},
}

// upProject does what `limabean up --yes` does in a project.
func upProject(ctx context.Context, m *vm.Manager) error {
	p, err := project.Find(m.Store)
	if err != nil {
		return err
	}
	e, err := p.Begin(ctx, m)
	if err != nil {
		return err
	}
	defer e.End()
	_, err = e.Apply(ctx)
	return err
}

// randomProject returns a project file whose lists differ from one call to the next.
func randomProject(random *rand.Rand, mount bool, cpus int) string {
	some := func(items ...string) string {
		return strings.Join(slices.DeleteFunc(items, func(string) bool { return random.IntN(2) == 0 }), ", ")
	}
	text := fmt.Sprintf("ports: [%s]\nnetwork:\n  locked: true\n  allow: [n%d.example, %s]\n  deny: [%s]\n",
		some("38081", "38082"), cpus, some("a.example", "b.example", "c.example"), some("x.a.example", "x.b.example"))
	if mount {
		text += "workspace: mount\n"
	}
	if cpus > 0 {
		text += fmt.Sprintln("cpus:", cpus)
	}
	return text
}

// grants lists, in order, all that the VM app has by its policy file and by Lima's settings.
func (c *computer) grants() []string {
	var all []string
	if f, err := c.Policy("app"); err == nil {
		all = append(all, fmt.Sprint(f.Mode(), " locked ", f.Locked()))
		for _, r := range f.Rules() {
			all = append(all, r.String())
		}
	}
	if v, err := c.Find(c.t.Context(), "app"); err == nil && v.Instance != nil {
		all = append(all, fmt.Sprint("cpus ", v.CPUs))
		for _, m := range v.Mounts {
			all = append(all, fmt.Sprint(m))
		}
		all = append(all, regexp.MustCompile(`hostPort: \d+`).FindAllString(c.read(".lima/app/lima.yaml"), -1)...)
	}
	slices.Sort(all)
	return all
}

// step runs a command with a fault, and reports whether it got as far as that.
func (c *computer) step(name, how, where string, n int) (reached bool) {
	cmd := exec.Command(os.Args[0])
	cmd.Env = append(os.Environ(), stepVariable+"="+name)
	// A fault such as "builder-kill" is counted in a builder's calls.
	calls := func() int { return strings.Count(c.read(".lima/_fake/"+how[:strings.Index(how, "-")+1]+"calls"), "\n") }
	at := calls() + n
	if where == "write" {
		cmd.Env = append(cmd.Env, fmt.Sprint(faultVariable, "=", how, " ", n))
	} else {
		c.write(".lima/_fake/"+how+"-at", strconv.Itoa(at))
		defer c.remove(".lima/_fake/" + how + "-at")
	}
	// A limactl that outlives the command inherits this pipe, so its end is awaited too.
	r, w, err := os.Pipe()
	must(c.t, err)
	defer r.Close()
	cmd.ExtraFiles = []*os.File{w}
	out, err := cmd.CombinedOutput()
	w.Close()
	_, _ = io.Copy(io.Discard, r)
	if reached = where == "call" && calls() >= at || strings.Contains(string(out), "the fault was reached"); !reached && err != nil {
		c.t.Fatalf("%s failed without a fault: %v: %s", name, err, out)
	}
	return reached
}

// TestAChangeHappensWholeOrNotAtAll fails and kills each command at each of its
// writes and calls of limactl. The VM must then have nothing that neither the old
// nor the new settings give, and repeating or reverting the command must work.
func TestAChangeHappensWholeOrNotAtAll(t *testing.T) {
	for seed, scenario := range []struct{ name, step string }{{"create", "up"}, {"change", "up"}, {"set", "set"}, {"rebuild", "rebuild"}} {
		t.Run(scenario.name, func(t *testing.T) {
			random := rand.New(rand.NewPCG(uint64(seed), 0))
			c := newComputer(t)
			t.Chdir(c.mkdir("app"))
			old, next := randomProject(random, true, 0), randomProject(random, false, 3)
			follow := func(file string) []string {
				c.write("app/"+project.FileName, file)
				must(t, upProject(t.Context(), c.Manager))
				return c.grants()
			}
			reset := func() (before []string) {
				if c.Store.Names() != nil {
					must(t, c.Remove(t.Context(), "app", nil))
				}
				if scenario.name != "create" {
					before = follow(old)
				}
				if scenario.step == "up" {
					c.write("app/"+project.FileName, next)
				}
				return before
			}
			before := reset()
			must(t, steps[scenario.step](t.Context(), c.Manager))
			after := c.grants()

			for _, where := range []string{"write", "call"} {
				for _, how := range []string{"fail", "kill"} {
					for n := 1; ; n++ {
						if reset(); !c.step(scenario.step, how, where, n) {
							wantEqual(t, "faults were tried", n > 3, true)
							break
						}
						fault := fmt.Sprintf("after a %s at %s %d", how, where, n)
						if more := spec.Except(spec.Except(c.grants(), before), after); len(more) > 0 {
							t.Fatalf("%s, the VM has %q", fault, more)
						}
						want := after
						if scenario.name == "change" && random.IntN(2) == 0 {
							fault, want = fault+" and a revert", before
							follow(old)
						} else if err := steps[scenario.step](t.Context(), c.Manager); err != nil {
							// Only a set that had finished all the same may say that the mount is gone.
							if finished := scenario.step == "set" && c.find("app").Status == vm.Running; !finished {
								t.Fatalf("%s, repeating fails: %v", fault, err)
							}
						}
						if got := c.grants(); !slices.Equal(got, want) {
							t.Fatalf("%s, the VM has %q, want %q", fault, got, want)
						}
					}
				}
			}
		})
	}
}

func TestAChangeBootsAtMostOnce(t *testing.T) {
	c := newComputer(t)
	t.Chdir(c.mkdir("app"))
	c.write("app/"+project.FileName, "network: {locked: true, allow: [a.example]}")
	must(t, upProject(t.Context(), c.Manager))
	c.write(".lima/_fake/packages.json", `{"state": "done"}`)
	c.write("app/"+project.FileName, "{cpus: 3, ports: [38081], packages: [jq], workspace: mount, network: {locked: true, allow: [b.example]}}")
	must(t, upProject(t.Context(), c.Manager))
	wantEqual(t, "starts", c.calls("start"), 2)
}

func TestAnEditByHandOutlastsAnInterruptedCommit(t *testing.T) {
	c := newComputer(t)
	c.up("a", allowing("a.example"))
	c.Store.BeforeWrite = func(path string) error {
		if path == c.Store.PolicyFile("a") {
			return syscall.ENOSPC
		}
		return nil
	}
	_, err := c.Set(t.Context(), "a", spec.Patch{Add: spec.Spec{CPUs: 3}, Policy: spec.Adding([]policy.Rule{{Target: policy.Target{Name: "b.example"}}})}, nil)
	wantError(t, err, nil, "recorded, but not yet written")
	c.Store.BeforeWrite = nil
	c.write(".config/limabean/network/a/network.conf", "offline\n")
	v := c.up("a", spec.Flags{})
	wantEqual(t, "network", v.Network, "offline")
	wantEqual(t, "CPUs", v.CPUs, 3)
}

// listenSilently stands in for a keeper that hangs: it holds the socket, and accepts nothing.
func (c *computer) listenSilently(name string) {
	dir := filepath.Join(lima.NetworkOf(name).Dir, "run")
	must(c.t, os.MkdirAll(dir, 0o700))
	l, err := net.Listen("unix", filepath.Join(dir, control.KeeperSocket))
	must(c.t, err)
	c.t.Cleanup(func() { l.Close() })
}

func TestAGatewayThatHangs(t *testing.T) {
	c := newComputer(t)
	c.Waits.Keeper = 50 * time.Millisecond
	c.up("a", allowing("a.example"))
	c.write(".config/limabean/vms/a.json", `{"version":2,"gateway":true,"provisioned":true,"ready":true}`)
	c.listenSilently("a")
	wantEqual(t, "status", c.find("a").Status, vm.Broken)
	wantError(t, c.upError("a", spec.Flags{}), nil, "doesn't answer")
	wantEqual(t, "stops", c.calls("stop"), 0)
	wantError(t, c.Stop(t.Context(), "a"), nil, "could not be stopped")

	keeper := exec.Command("sleep", "60")
	must(t, keeper.Start())
	ended := make(chan error)
	go func() { ended <- keeper.Wait() }()
	c.write(".config/limabean/gateways/a/keeper.pid", strconv.Itoa(keeper.Process.Pid))
	must(t, c.Stop(t.Context(), "a"))
	wantError(t, <-ended, nil, "killed")
}

func TestAGuestOfAnOlderReleaseIsLeftRunning(t *testing.T) {
	c := newComputer(t)
	c.up("a", allowing("ruby"))
	c.write(".lima/a/guest/status", `{"version":"old","mode":"allowlist","lock":"off","digest":"00","error":"line 1: no","faults":[{"part":"file","message":"line 1: no"}]}`)
	wantError(t, c.upError("a", spec.Flags{}), ui.ErrConflict, "older limabean", "limabean stop a && limabean up a")
	wantEqual(t, "status", c.find("a").Status, vm.Running)

	// The first release can't say which rules have ended.
	f, err := c.Policy("a")
	must(t, err)
	c.write(".lima/a/guest/status", `{"version":"old","mode":"allowlist","lock":"off","digest":"`+f.Digest()+`"}`)
	wantError(t, c.upError("a", spec.Flags{}), ui.ErrConflict, "older limabean")
	wantEqual(t, "status", c.find("a").Status, vm.Running)
}
