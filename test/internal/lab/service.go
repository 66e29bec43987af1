//go:build linux

package lab

import (
	"context"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/google/renameio/v2"
	"golang.org/x/sys/unix"

	"github.com/limabean/limabean/learn/api"
)

// A Service is `limabean-network serve` in a lab's guest or, behind a gateway,
// `limabean-gateway serve` on its computer, with the guest plugged in. Its fields may be
// changed while it is stopped. When the test ends it is stopped, and must exit
// cleanly with no data race reported.
type Service struct {
	Program                      Program          // Network unless changed; a gateway runs its counterpart
	Upstreams                    []netip.AddrPort // the lab's unless changed; with none, it finds its own
	PolicyFile, RunDir, StateDir string
	NetworkDir                   string   // a gateway's
	Args                         []string // further flags
	Env                          []string // further variables

	t           T
	guest, host *Host // host is where it runs
	card        *Card // nil unless it is a gateway
	dir         string
	cmd         *exec.Cmd // nil while stopped
	exited      chan struct{}
	since, wall time.Duration // the clocks' offsets
}

// Serve starts the service with a policy file's text, and waits until it answers.
func (l *Lab) Serve(policy string) *Service {
	l.t.Helper()
	s := l.NewService(policy)
	s.Start()
	return s
}

// NewService writes the policy file, but starts nothing.
func (l *Lab) NewService(policy string) *Service {
	l.t.Helper()
	dir := Dir(l.t)
	s := &Service{
		Program: Network, Upstreams: []netip.AddrPort{l.Upstream.Addr},
		PolicyFile: filepath.Join(dir, "network.conf"), RunDir: Dir(l.t), StateDir: Dir(l.t),
		t: l.t, guest: l.Guest, host: l.Guest, dir: dir,
	}
	if l.Computer != nil {
		s.host, s.card, s.NetworkDir = l.Computer, l.Card, filepath.Join(dir, "net")
	}
	s.WritePolicy(policy)
	s.writeClock()
	l.t.Cleanup(s.finish)
	return s
}

func (s *Service) finish() {
	if s.cmd != nil {
		s.Stop()
	}
	output := s.Output()
	// A keeper outlives its worker's panic, and hides its exit code.
	if strings.Contains(output, "DATA RACE") || strings.Contains(output, "panic:") || strings.Contains(output, "unexpected goroutines") {
		s.t.Errorf("the service has a data race, a panic or a leak:\n%s", output)
	} else if s.t.Failed() {
		s.t.Logf("the service's last output:\n%s", output[max(0, len(output)-2000):])
	}
}

// Launch starts the service without waiting for it.
func (s *Service) Launch() {
	s.t.Helper()
	args := []string{"serve", "--policy", s.PolicyFile, "--run-dir", s.RunDir, "--state-dir", s.StateDir}
	for _, u := range s.Upstreams {
		args = append(args, "--upstream", u.String())
	}
	program := s.Program
	if s.card != nil {
		program, args = gatewayFor[program], append(args, "--network", s.NetworkDir)
	}
	output, err := os.OpenFile(filepath.Join(s.dir, "output"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	check(s.t, err)
	defer output.Close()
	cmd, exited := exec.Command(program.Path(s.t), append(args, s.Args...)...), make(chan struct{})
	cmd.Env = append(s.host.Env(), "PATH=", "LABSERVE_CLOCK="+filepath.Join(s.dir, "clock")) // it may run no other program
	cmd.Env = append(cmd.Env, s.Env...)
	cmd.Stdout, cmd.Stderr = output, output
	check(s.t, s.host.Start(cmd))
	s.cmd, s.exited = cmd, exited
	go func() {
		_ = cmd.Wait()
		close(exited)
	}()
}

// Start starts the service and waits until its status socket answers.
func (s *Service) Start() {
	s.t.Helper()
	s.Launch()
	Eventually(s.t, "the service to answer", func() bool {
		select {
		case <-s.exited:
			s.t.Fatalf("the service ended with exit code %d", s.Wait())
		default:
		}
		_, err := s.Client().Status(context.Background())
		return err == nil
	})
	if s.card != nil {
		s.card.Plug(s.NetworkDir)
		Eventually(s.t, "the gateway to take the card", func() bool { k := s.Keeper(); return k.Attached && k.Worker != 0 })
	}
}

// Wait waits for the service to end, and returns its exit code.
func (s *Service) Wait() int {
	s.t.Helper()
	select {
	case <-s.exited:
	case <-time.After(Patience):
		s.t.Errorf("the service still runs after %v", Patience)
		_ = s.cmd.Process.Signal(unix.SIGQUIT) // prints its goroutines
		<-s.exited
	}
	code := s.cmd.ProcessState.ExitCode()
	s.cmd = nil
	return code
}

// Stop ends the service as systemd would. An unclean exit fails the test.
func (s *Service) Stop() {
	s.t.Helper()
	_ = s.cmd.Process.Signal(unix.SIGTERM)
	if code := s.Wait(); code != 0 {
		s.t.Errorf("the service stopped with exit code %d", code)
	}
}

// Kill ends the service with SIGKILL.
func (s *Service) Kill() {
	s.t.Helper()
	if s.card != nil {
		defer s.killProcess(s.Keeper().Worker)
	}
	check(s.t, s.cmd.Process.Kill())
	s.Wait()
}

// PID returns the running service's process ID.
func (s *Service) PID() int { return s.cmd.Process.Pid }

// Output returns the service's own messages, from all its runs.
func (s *Service) Output() string {
	output, _ := os.ReadFile(filepath.Join(s.dir, "output")) // absent until the first start
	return string(output)
}

// Memory returns the running service's resident bytes, now and at their highest.
// A gateway's are the sum of its keeper's and its worker's.
func (s *Service) Memory() (now, peak int) {
	s.t.Helper()
	now, peak = s.memoryOf(s.PID())
	if s.card != nil {
		workerNow, workerPeak := s.memoryOf(s.Keeper().Worker)
		now, peak = now+workerNow, peak+workerPeak
	}
	return now, peak
}

func (s *Service) memoryOf(pid int) (now, peak int) {
	s.t.Helper()
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	check(s.t, err)
	field := func(name string) (kib int) {
		_, rest, _ := strings.Cut(string(status), name)
		_, err := fmt.Sscan(rest, &kib)
		check(s.t, err)
		return kib << 10
	}
	return field("VmRSS:"), field("VmHWM:")
}

// WritePolicy replaces the policy file atomically, and tells nobody.
func (s *Service) WritePolicy(policy string) {
	s.t.Helper()
	check(s.t, renameio.WriteFile(s.PolicyFile, []byte(policy), 0o644))
}

// SetPolicy replaces the policy file and waits until it is in force.
func (s *Service) SetPolicy(policy string) {
	s.t.Helper()
	s.WritePolicy(policy)
	s.Reload()
}

// Reload asks the service to read its policy file, which must succeed.
func (s *Service) Reload() {
	s.t.Helper()
	_, err := s.Client().Reload(context.Background())
	check(s.t, err)
}

// StepClock moves the clocks of a [Labserve]: the time that has passed, and the
// wall clock's reading. A running service then drops what has expired.
func (s *Service) StepClock(passed, wall time.Duration) {
	s.t.Helper()
	if s.Program != Labserve {
		s.t.Fatalf("only lab.Labserve has a clock to step")
	}
	s.since += passed
	s.wall += wall
	s.writeClock()
	if s.cmd != nil {
		s.Reload()
	}
}

func (s *Service) writeClock() {
	check(s.t, renameio.WriteFile(filepath.Join(s.dir, "clock"), fmt.Append(nil, s.since, " ", s.wall), 0o644))
}

// Socket returns the path of the status socket.
func (s *Service) Socket() string { return filepath.Join(s.RunDir, "status.sock") }

// Client returns a client of the status socket.
func (s *Service) Client() *api.Client { return api.NewClient(s.Socket()) }

// Status returns the service's status.
func (s *Service) Status() api.Status {
	s.t.Helper()
	status, err := s.Client().Status(context.Background())
	check(s.t, err)
	return status
}

// Log returns the rows of `log --json`.
func (s *Service) Log() []api.Entry {
	s.t.Helper()
	entries, err := s.Client().Lookups(context.Background())
	check(s.t, err)
	return entries
}

// Run runs another of the guest binary's commands, such as "log", against the service.
func (s *Service) Run(args ...string) Result {
	s.t.Helper()
	program := s.Program
	if program == Labserve {
		program = Network
	}
	return s.guest.Run(program.Path(s.t), append(args, "--run-dir", s.RunDir)...)
}
