package project

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/limabean/limabean/hostctl/internal/hostpath"
	"github.com/limabean/limabean/hostctl/spec"
	"github.com/limabean/limabean/hostctl/store"
	"github.com/limabean/limabean/hostctl/ui"
	"github.com/limabean/limabean/hostctl/vm"
)

// An Edit is a change that makes a project's VM follow its file. A command may
// add patches of its own before it asks and applies.
type Edit struct {
	*vm.Edit
	Project *Project

	r ui.Reporter
	// remarks are changes to the file that a person must accept, though they change nothing in this VM.
	remarks spec.Changes
	// templateWarnings is what a person should know of a new template.
	templateWarnings []string
	// waitingTemplate is the path of an approved template that only a rebuild can use.
	waitingTemplate string
}

// Begin locks the project's VM, and patches it with what has changed in the file
// since a person last approved that. It changes nothing. The caller calls End.
func (p *Project) Begin(ctx context.Context, m *vm.Manager) (*Edit, error) {
	edit, err := m.Begin(ctx, p.Name)
	if err != nil {
		return nil, err
	}
	e := &Edit{Edit: edit, Project: p, r: m.Reporter}
	if err := e.follow(ctx, m.Store); err != nil {
		e.End()
		return nil, err
	}
	return e, nil
}

func (e *Edit) follow(ctx context.Context, s *store.Store) error {
	p := e.Project
	approved, err := p.approval(s)
	if err != nil {
		return err
	}
	if err := p.resolveOrigin(ctx); err != nil {
		return err
	}
	var old store.Approval
	if e.VM != nil && approved != nil {
		old = *approved
		p.keepOpenIf(old)
	} else if e.VM != nil {
		e.Remark(spec.Change{Key: "name", Value: p.Name}, "that VM exists, and was not made from this project; from now on this project changes it")
	}
	patch, err := p.patch(ctx, e.r, e.Have, old)
	if err != nil {
		return err
	}
	if err := cmp.Or(e.addGateway(&patch.Add, old), e.addTemplate(ctx, s, &patch.Add, old)); err != nil {
		return err
	}
	e.remarkOnCopies(old)
	e.Approval = new(p.asApproval())
	e.Approval.AgentSettings = old.AgentSettings
	return e.Patch(ctx, patch)
}

// Remark adds a line to the changes, which a person must accept like any other.
func (e *Edit) Remark(c spec.Change, warnings ...string) {
	c.Warnings = warnings
	e.remarks = append(e.remarks, c)
}

// addGateway gives a new VM the gateway by default. One that exists is converted
// only by a written `gateway: true`, and never converted back.
func (e *Edit) addGateway(add *spec.Spec, old store.Approval) error {
	const convert = "in %s, write `gateway: true` under `network:`, in place of `locked: true` if that is there"
	p := e.Project
	add.Gateway = p.Gateway || e.VM == nil && !p.WithoutGateway
	switch {
	case len(add.Secrets) > 0 && !add.Gateway && !e.Have.Gateway:
		return ui.Usage("secrets need the gateway, and %s has none", p.Name).Hint(convert, p.Source)
	case len(spec.Live(p.Policy, spec.Read, spec.Push)) > 0 && !add.Gateway && !e.Have.Gateway:
		return ui.Usage("`read` and `push` need the gateway, and %s has none", p.Name).Hint(convert, p.Source)
	case e.Have.Gateway && p.WithoutGateway && !old.WithoutGateway:
		e.Remark(spec.Change{Removed: true, Key: "gateway"}, "the file drops the gateway; this VM keeps it, but one made from the file would have none")
	case e.VM == nil && !add.Gateway && !p.Policy.Locked():
		e.Remark(spec.Change{Removed: true, Key: "gateway and lock"}, "with neither, the VM's user can lift the rules with sudo")
	}
	return nil
}

func (e *Edit) addTemplate(ctx context.Context, s *store.Store, add *spec.Spec, old store.Approval) error {
	p := e.Project
	text, warnings, err := p.loadTemplate(ctx, old.TemplateDigest)
	if text == "" {
		if err == nil && old.TemplateDigest != "" && p.TemplateDigest == "" {
			e.Remark(spec.Change{Removed: true, Key: "template"}, "this VM keeps the template that it was made from")
		}
		return err
	}
	file := s.TemplateFile(p.Name, text)
	e.Files = append(e.Files, file)
	if e.Unused() {
		add.Template, add.TemplateFile, e.templateWarnings = text, file.Path, warnings
	} else {
		e.waitingTemplate = file.Path
		e.Remark(spec.Change{Key: "template", Value: p.template}, append(warnings, "only a rebuild uses it")...)
	}
	return nil
}

// Changes returns the difference that Apply would make, in the file's own terms.
func (e *Edit) Changes() spec.Changes {
	changes, dir := e.Edit.Changes(), e.Project.Dir
	for i := range changes {
		switch c := &changes[i]; {
		case c.Key == "mount" && c.Value == dir+":w":
			c.Key, c.Value = "workspace", Mount
		case c.Key == "clone" && hostpath.Same(c.Value, dir):
			c.Key, c.Value = "workspace", Clone
		case c.Key == "template":
			c.Value, c.Warnings = e.Project.template, e.templateWarnings
		}
	}
	return append(slices.Clone(e.remarks), changes...)
}

// Apply is [vm.Edit.Apply]. The file is recorded as approved in the same commit
// as the change, so that putting the old file back always undoes it.
func (e *Edit) Apply(ctx context.Context) (*vm.VM, error) {
	v, err := e.Edit.Apply(ctx)
	if errors.Is(err, vm.ErrNotReady) {
		return nil, ui.Failure("%w", err).Hint("to try again, after correcting the project's files if need be: limabean up")
	}
	if err == nil && e.waitingTemplate != "" {
		e.r.Note("to use the new template, which erases the disk: limabean rebuild %s --template %s", e.Name, ui.Quote(e.waitingTemplate))
	}
	return v, err
}
