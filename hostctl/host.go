// Package hostctl offers other programs what limabean does on the host: it makes
// and runs Lima VMs, edits their policies, and checks that their guests enforce
// them. It is a front to the packages under internal, and words what they report.
package hostctl

import (
	"context"
	"errors"

	"github.com/limabean/limabean/hostctl/cli/words"
	"github.com/limabean/limabean/hostctl/internal/doctor"
	"github.com/limabean/limabean/hostctl/internal/programs"
	"github.com/limabean/limabean/hostctl/internal/report"
	"github.com/limabean/limabean/hostctl/internal/vm"
)

// Config configures a Host. Its callbacks may be nil. They get text that is
// safe to print, without a final newline.
type Config struct {
	// Version is limabean's own.
	Version string
	// Note gets warnings and remarks that should stay in view.
	Note func(string)
	// Progress gets the current step of a long operation.
	Progress func(string)
}

// Host performs operations on this computer's VMs. It is safe for concurrent
// use, also beside other processes.
type Host struct{ m vm.Manager }

// New returns a Host. It creates nothing and doesn't yet need Lima.
func New(cfg Config) (*Host, error) {
	m, err := vm.NewManager(cfg.Version, words.Reporter(cfg.Note, cfg.Progress))
	if err != nil {
		return nil, err
	}
	return &Host{*m}, nil
}

// With returns a Host that reports to other callbacks.
func (h *Host) With(note, progress func(string)) *Host {
	c := *h
	c.m.Reporter = words.Reporter(note, progress)
	return &c
}

// The kinds of failure that callers tell apart, with errors.Is.
var (
	ErrUsage    = report.ErrUsage    // The request is wrong in itself.
	ErrNotFound = report.ErrNotFound // The VM doesn't exist.
	ErrConflict = report.ErrConflict // The VM's state or settings rule the request out.
)

// Error is a failure with advice on what to do about it.
type Error = report.Error

// Hint returns the outermost advice that err carries, or "".
func Hint(err error) string { return words.Hint(err) }

// withHint fills in the Hint of an operation's error.
func withHint(err error) error {
	if e := new(Error); errors.As(err, &e) && e.Hint == "" {
		e.Hint = Hint(e)
	}
	return err
}

// hinted is withHint for an operation that has a result too.
func hinted[T any](result T, err error) (T, error) { return result, withHint(err) }

// Quote returns s as one word of a POSIX shell command.
func Quote(s string) string { return words.Quote(s) }

// Printable returns s without what could drive a terminal or reorder its text.
// Newlines and tabs stay.
func Printable(s string) string { return report.Printable(s) }

// GuestBinary returns the absolute path of the guest binary for this computer's architecture.
func GuestBinary() (string, error) { return hinted(programs.GuestPath()) }

// Finding is the result of one check.
type Finding = doctor.Finding

// Doctor checks that this computer has what limabean needs.
func (h *Host) Doctor(ctx context.Context) []Finding {
	return words.Findings(doctor.Computer(ctx, &h.m))
}

// DoctorVM audits a running VM: its policy, firewall and resolver, and its lock if it has one.
func (h *Host) DoctorVM(ctx context.Context, name string) ([]Finding, error) {
	results, err := doctor.VM(ctx, &h.m, name)
	return hinted(words.Findings(results), err)
}
