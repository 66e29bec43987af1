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

// report tells the host how the boot is going.
func (g *guest) report(p setup.Boot) error {
	p.Version = setup.FormatVersion
	return g.WriteJSON(setup.BootFile, p)
}

// A step is a part of a build. Its name is shown to the person.
type step struct {
	name string
	run  func(context.Context) error
}

// A provisioner runs a builder's steps, or installs packages in a VM.
type provisioner struct {
	*guest
	user machine.User
	// env has the variables that every step is given.
	env []string
	// output is the log. It is a file and not a pipe, so that a daemon which a
	// script leaves behind can't keep the step from ending.
	output *os.File
	// current is the running step, whose output begins at offset start.
	current  string
	start    int64
	warnings string
	// aptReady says that apt's lists have been updated.
	aptReady bool
}

// provision makes the disk a base, and reports the outcome to the host.
func (g *guest) provision(ctx context.Context) error {
	p := &provisioner{guest: g, current: "the build"}
	var err error
	p.output, err = os.OpenFile(g.Path(provisionLog), os.O_RDWR|os.O_CREATE|os.O_APPEND, 0o600)
	if err == nil {
		defer p.output.Close()
		err = p.runSteps(ctx)
	}
	// The host stops the builder at once, unless it was killed.
	_ = g.Run(ctx, "systemd-run", "--on-active=15min", "systemctl", "poweroff")
	if err != nil {
		failure := setup.Boot{State: setup.BootFailed, Step: p.current, Error: err.Error(), Output: p.tail()}
		return errors.Join(fmt.Errorf("%s: %w", p.current, err), g.report(failure))
	}
	return g.report(setup.Boot{State: setup.BootDone, Warnings: p.warnings})
}

func (p *provisioner) runSteps(ctx context.Context) error {
	want, setupErr := p.readSetup()
	user, err := p.guest.user()
	if err := errors.Join(err, setupErr); err != nil {
		return err
	}
	p.user = user
	for _, variables := range []map[string]string{want.Proxy, guestVariables(want.Environment)} {
		for name, value := range variables {
			p.env = append(p.env, name+"="+value)
		}
	}
	for _, step := range p.steps(want) {
		if err := p.runStep(ctx, step); err != nil {
			return err
		}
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
		p.installers(want.Installers),
		[]step{{"the note for agents", func(ctx context.Context) error { return p.explainSandbox(ctx, p.user) }}},
		[]step{{"clearing its identity", p.seal}},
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

// warn logs a fault that doesn't end the build, and has the host show it.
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
