package mcp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/limabean/limabean/hostctl/network"
	"github.com/limabean/limabean/hostctl/ui"
	"github.com/limabean/limabean/hostctl/vm"
)

const (
	defaultSeconds = 120
	maxSeconds     = 3600
	maxFolder      = 4 << 10
	maxStdin       = 1 << 20
	maxCommand     = 32 << 10
	// keepEachEnd is how much of the start and of the end of a stream is kept.
	keepEachEnd = 16 << 10
)

type runInput struct {
	Name    string `json:"name" jsonschema:"the VM's name"`
	Command string `json:"command" jsonschema:"a shell command line, at most 32 KiB"`
	Folder  string `json:"folder,omitempty" jsonschema:"the folder in the VM to run it in, absolute or from the home folder; the home folder if left out"`
	Stdin   string `json:"stdin,omitempty" jsonschema:"the command's standard input, at most 1 MiB; with cat > FILE, this writes a file"`
	Timeout int    `json:"timeout_seconds,omitempty" jsonschema:"kill the command after this long; 120 if left out, at most 3600"`
}

type runResult struct {
	ExitCode  int    `json:"exit_code" jsonschema:"-1 if it timed out"`
	Stdout    string `json:"stdout"`
	Stderr    string `json:"stderr"`
	TimedOut  bool   `json:"timed_out"`
	Truncated bool   `json:"truncated" jsonschema:"the middle of a stream longer than 32 KiB was left out"`

	Blocked      []logEntry `json:"blocked,omitempty" jsonschema:"what the network refused while the command ran"`
	AllowCommand string     `json:"allow_command,omitempty" jsonschema:"what a person would run on the host to allow that"`
	Notes        []string   `json:"notes,omitempty"`
}

func (in runInput) check() error {
	switch {
	case strings.TrimSpace(in.Command) == "":
		return errors.New("the command is empty")
	case len(in.Command) > maxCommand:
		return fmt.Errorf("the command is longer than %d KiB: give a script to bash as stdin", maxCommand>>10)
	case strings.ContainsRune(in.Command, 0):
		return errors.New("the command has a NUL character")
	case len(in.Folder) > maxFolder || strings.ContainsRune(in.Folder, 0):
		return errors.New("the folder is not a path")
	case len(in.Stdin) > maxStdin:
		return fmt.Errorf("stdin is longer than %d MiB: append to a file in several calls", maxStdin>>20)
	case in.Timeout < 0 || in.Timeout > maxSeconds:
		return fmt.Errorf("timeout_seconds must be from 1 to %d", maxSeconds)
	}
	return nil
}

func (c *call) runInVM(ctx context.Context, in runInput) (runResult, error) {
	if err := in.check(); err != nil {
		return runResult{}, err
	}
	v, err := c.permitRun(ctx, in.Name)
	if err != nil {
		return runResult{}, err
	}
	before, logErr := c.latestRows(ctx, v)
	c.progress("running the command in " + in.Name)
	result, err := c.execute(ctx, in)
	if err != nil {
		return result, err
	}
	if logErr == nil {
		result.Blocked, result.AllowCommand, logErr = c.blockedSince(ctx, v, before)
	}
	if logErr != nil {
		c.note("can't tell whether the network blocked something: " + ui.Printable(logErr.Error()))
	}
	result.Notes = c.takeNotes()
	return result, nil
}

// permitRun is permit, but under a ceiling the guest must also confirm its
// policy and its lock.
func (c *call) permitRun(ctx context.Context, name string) (*vm.VM, error) {
	v, err := c.permit(ctx, name)
	if err == nil {
		err = v.Usable()
	}
	if err != nil || c.Ceiling == nil {
		return v, err
	}
	if s := network.StateOf(ctx, c.Manager, v); s.Error != "" {
		return nil, fmt.Errorf("--max-allow keeps this server from using %s: %s", name, s.Error)
	}
	return v, nil
}

func (c *call) execute(ctx context.Context, in runInput) (runResult, error) {
	limited, cancel := context.WithTimeout(ctx, time.Duration(cmp.Or(in.Timeout, defaultSeconds))*time.Second)
	defer cancel()
	var stdout, stderr clip
	code, err := Exec(limited, c.Manager, in.Name, in.Folder, in.Command, vm.Streams{In: strings.NewReader(in.Stdin), Out: &stdout, Err: &stderr})
	result := runResult{
		ExitCode: code, Stdout: stdout.String(), Stderr: stderr.String(),
		Truncated: stdout.dropped+stderr.dropped > 0,
	}
	if errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil {
		result.ExitCode, result.TimedOut, err = -1, true, nil
	}
	return result, err
}

// clip is a writer that keeps the start and the end of what it is given.
type clip struct {
	head, tail []byte
	dropped    int
}

func (c *clip) Write(p []byte) (int, error) {
	n := min(len(p), keepEachEnd-len(c.head))
	c.head, c.tail = append(c.head, p[:n]...), append(c.tail, p[n:]...)
	if extra := len(c.tail) - keepEachEnd; extra > 0 {
		c.tail, c.dropped = c.tail[extra:], c.dropped+extra
	}
	return len(p), nil
}

// String returns what was kept, without control characters: a client may well
// show it on a terminal.
func (c *clip) String() string {
	gap := ""
	if c.dropped > 0 {
		gap = fmt.Sprintf("\n[%d bytes left out]\n", c.dropped)
	}
	return ui.Printable(string(c.head) + gap + string(c.tail))
}
