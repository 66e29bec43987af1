//go:build linux

package lab

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"time"
)

// commandLimit ends a client that hangs.
const commandLimit = 2 * time.Minute

// Env is the environment of the host's commands: a home of their own, trust in
// the lab's certificate authority, and none of the person's settings.
func (h *Host) Env() []string {
	ca := CAFile(h.t)
	return []string{
		"PATH=" + os.Getenv("PATH"), "HOME=" + h.dir, "LC_ALL=C", "GORACE=" + os.Getenv("GORACE"),
		"SSL_CERT_FILE=" + ca, "CURL_CA_BUNDLE=" + ca, "GIT_SSL_CAINFO=" + ca, "NODE_EXTRA_CA_CERTS=" + ca,
		"GIT_CONFIG_NOSYSTEM=1", "GIT_TERMINAL_PROMPT=0",
		"GIT_AUTHOR_NAME=lab", "GIT_AUTHOR_EMAIL=lab@example.com",
		"GIT_COMMITTER_NAME=lab", "GIT_COMMITTER_EMAIL=lab@example.com",
	}
}

// Command prepares a program to run in the host, in the host's home folder
// unless Dir is changed. The process's ID is the program's own.
func (h *Host) Command(name string, args ...string) *exec.Cmd {
	h.t.Helper()
	path, err := exec.LookPath(name)
	if err != nil {
		h.t.Fatalf("%v; test/clients.sh installs what the tests need", err)
	}
	ns := fmt.Sprintf("/proc/%d/task/%d/ns/", os.Getpid(), h.thread)
	// Entering a mount namespace changes folder to its root; env goes back, by path.
	enter := []string{"-c", `exec nsenter --net="$0net" --mount="$0mnt" env -C "$PWD" "$@"`, ns, path}
	cmd := exec.Command("sh", append(enter, args...)...)
	cmd.Env, cmd.Dir, cmd.WaitDelay = h.Env(), h.dir, time.Second
	return cmd
}

// Start starts an ordinary exec.Cmd in the host, as it is. Unlike with
// [Host.Command], its SysProcAttr can change the user or add namespaces.
func (h *Host) Start(cmd *exec.Cmd) error { return h.onThread(cmd.Start) }

// A Result is how a command ended.
type Result struct {
	Stdout, Stderr string
	Code           int // -1 if it was killed
}

func (r Result) String() string {
	return fmt.Sprintf("exit code %d\n%s%s", r.Code, r.Stdout, r.Stderr)
}

// Run runs a program in the host and waits for it.
func (h *Host) Run(name string, args ...string) Result {
	h.t.Helper()
	var stdout, stderr strings.Builder
	cmd := h.Command(name, args...)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	check(h.t, cmd.Start())
	defer time.AfterFunc(commandLimit, func() { _ = cmd.Process.Kill() }).Stop()
	if err, exit := cmd.Wait(), new(exec.ExitError); !errors.As(err, &exit) {
		check(h.t, err)
	}
	return Result{stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}
}

// MustRun runs a program that has to succeed, and returns its output.
func (h *Host) MustRun(name string, args ...string) string {
	h.t.Helper()
	r := h.Run(name, args...)
	if r.Code != 0 {
		h.t.Fatalf("%s %s: %v", name, strings.Join(args, " "), r)
	}
	return r.Stdout
}

// Nft runs nftables commands in the host, as one transaction, and returns their output.
func (h *Host) Nft(commands string) string {
	h.t.Helper()
	return h.MustRun("nft", commands)
}
