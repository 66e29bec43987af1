// Package hostctl holds what limabean does on the host: it makes and runs Lima
// VMs, edits their policies, and checks that their guests enforce them. The
// command line and the MCP server are thin layers over it.
//
// Nothing that comes from a guest is trusted.
package hostctl

import (
	"fmt"

	"github.com/limabean/limabean/hostctl/internal/store"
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
type Host struct {
	cfg   Config
	store *store.Store

	waits       waits
	selinuxFile string
}

// New returns a Host. It creates nothing and doesn't yet need Lima.
func New(cfg Config) (*Host, error) {
	s, err := store.Open()
	if err != nil {
		return nil, err
	}
	return &Host{cfg: cfg, store: s, waits: defaultWaits, selinuxFile: selinuxEnforceFile}, nil
}

// With returns a Host that reports to other callbacks.
func (h *Host) With(note, progress func(string)) *Host {
	c := *h
	c.cfg.Note, c.cfg.Progress = note, progress
	return &c
}

func (h *Host) note(format string, a ...any) {
	if h.cfg.Note != nil {
		h.cfg.Note(printable(fmt.Sprintf(format, a...)))
	}
}

func (h *Host) progress(format string, a ...any) {
	if h.cfg.Progress != nil {
		h.cfg.Progress(printable(fmt.Sprintf(format, a...)))
	}
}
