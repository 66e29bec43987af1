//go:build linux

package system

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/limabean/limabean/cmd/limabean-network/internal/machine"
	"github.com/limabean/limabean/policy/setup"
)

const (
	provisionLog = "/var/log/limabean-provision.log"
	// outputLimit is how much of a failed step's output the host is given.
	outputLimit = 16 << 10
)

// report tells the host how the boot is going. The host learns of success from
// the service, which starts only when every step has succeeded.
func (g *guest) report(p setup.Boot) error {
	p.Version = setup.FormatVersion
	return g.WriteJSON(setup.BootFile, p)
}

// A step is a part of the first boot. Its name is shown to the person, and
// keeps it from running again once it has succeeded.
type step struct {
	name string
	run  func(context.Context) error
}

// A provisioner runs the first boot's steps, with the network open.
type provisioner struct {
	*guest
	user machine.User
	// output is the log. It is a file and not a pipe, so that a daemon which a
	// script leaves behind can't keep the step from ending.
	output *os.File
	// current is the running step, whose output begins at offset start.
	current  string
	start    int64
	warnings string
}

// provision runs the steps that have not yet succeeded, then brings the policy
// into force. It reports the outcome to the host.
func (g *guest) provision(ctx context.Context) error {
	p := &provisioner{guest: g, current: "first boot"}
	var err error
	p.output, err = os.OpenFile(g.Path(provisionLog), os.O_RDWR|os.O_CREATE|os.O_APPEND, 0o600)
	if err == nil {
		defer p.output.Close()
		err = p.runSteps(ctx)
	}
	if err != nil {
		failure := setup.Boot{State: setup.BootFailed, Step: p.current, Error: err.Error(), Output: p.tail()}
		return errors.Join(fmt.Errorf("%s: %w", p.current, err), g.report(failure))
	}
	return g.report(setup.Boot{State: setup.BootDone, Warnings: p.warnings})
}

func (p *provisioner) runSteps(ctx context.Context) error {
	var want setup.Setup
	s, stateErr := p.readState()
	user, userErr := p.guest.user()
	if err := errors.Join(stateErr, userErr, p.ReadJSON(setupFile, &want)); err != nil {
		return err
	}
	p.user = user
	for _, step := range p.steps(want) {
		if slices.Contains(s.Steps, step.name) {
			continue
		}
		if err := p.runStep(ctx, step); err != nil {
			return err
		}
		s.Steps = append(s.Steps, step.name)
		if err := p.WriteJSON(stateFile, s); err != nil {
			return err
		}
	}
	s.Steps, s.Ready, s.GitRevision = nil, true, want.GitRevision
	if err := p.WriteJSON(stateFile, s); err != nil {
		return err
	}
	if err := p.runStep(ctx, step{"network policy", func(ctx context.Context) error { return p.enforce(ctx, want.Gateway) }}); err != nil {
		return err
	}
	if err := p.explainSandbox(ctx, user); err != nil {
		p.log.Print(err)
	}
	return nil
}

// steps puts the toolchain after the template's system scripts, so that what
// those install, such as a newer Node, is neither shadowed nor in conflict.
func (p *provisioner) steps(want setup.Setup) []step {
	return slices.Concat(
		[]step{{"files", p.prepareFiles}},
		p.scripts("system"),
		[]step{{"toolchain", p.installToolchain}},
		[]step{{"packages", func(ctx context.Context) error { return p.installPackages(ctx, want.Packages) }}},
		p.scripts("user"),
		[]step{{"git settings", func(ctx context.Context) error { return p.configureUser(ctx, p.user, want) }}},
		// The environment comes last: a secret's placeholder would break the scripts' downloads.
		[]step{{"environment", func(ctx context.Context) error { return p.configureEnvironment(ctx, want.Environment) }}},
	)
}

func (p *provisioner) runStep(ctx context.Context, s step) error {
	p.current = s.name
	_, err := fmt.Fprintf(p.output, "=== %s\n", s.name)
	if err == nil {
		p.start, err = p.output.Seek(0, io.SeekEnd)
	}
	if err := errors.Join(err, p.report(setup.Boot{State: setup.BootRunning, Step: s.name, Warnings: p.warnings})); err != nil {
		return err
	}
	return s.run(ctx)
}

// warn logs a fault that doesn't end the first boot, and has the host show it.
func (p *provisioner) warn(format string, a ...any) {
	text := fmt.Sprintf(format, a...)
	fmt.Fprintln(p.output, "limabean:", text)
	p.warnings += text + "\n"
}

// tail returns the end of the current step's output.
func (p *provisioner) tail() string {
	end, err := p.output.Seek(0, io.SeekEnd)
	if err != nil {
		return ""
	}
	data := make([]byte, outputLimit)
	n, _ := p.output.ReadAt(data, max(p.start, end-outputLimit))
	return string(data[:n])
}
