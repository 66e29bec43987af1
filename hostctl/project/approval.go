package project

import (
	"fmt"
	"slices"

	"github.com/limabean/limabean/hostctl/internal/hostpath"
	"github.com/limabean/limabean/hostctl/store"
	"github.com/limabean/limabean/hostctl/ui"
	"github.com/limabean/limabean/policy"
)

// approval returns what was approved for the project's VM, or nil. It refuses a
// VM that was made from another folder's file.
func (p *Project) approval(s *store.Store) (*store.Approval, error) {
	if !slices.Contains(s.Names(), p.Name) {
		return nil, nil
	}
	a, err := store.LoadApproval(s.VMApproval(p.Name))
	if a != nil && !hostpath.Same(a.Dir, p.Dir) {
		return nil, ui.Conflict("the VM %s belongs to the project in %s, not to this one", p.Name, a.Dir).
			Hint("give this project a VM of its own, with another `name:` in %s; the other is still there as %s", FileName, p.Name)
	}
	return a, err
}

// VMName returns the name that "." stands for. A file can't claim a VM just by naming it.
func (p *Project) VMName(s *store.Store) (string, error) {
	a, err := p.approval(s)
	switch {
	case err != nil:
		return "", err
	case a != nil:
		return p.Name, nil
	case slices.Contains(s.Names(), p.Name):
		return "", ui.Conflict("the VM %s was not made from %s", p.Name, p.Source).
			Hint("call it by its name, %s; or make it this project's VM with: limabean up", p.Name)
	}
	return "", ui.NotFound("this project's VM, %s, has not been made yet", p.Name).Hint("make it with: limabean up")
}

func (p *Project) asApproval() store.Approval {
	return store.Approval{Dir: p.Dir, Policy: string(p.Policy.Bytes()), Machine: p.Machine}
}

func approvedPolicy(a *store.Approval) (*policy.File, error) {
	f, err := policy.Parse([]byte(a.Policy))
	if err != nil {
		return nil, fmt.Errorf("the rules that were approved for %s: %w", a.Dir, err)
	}
	return f, nil
}

// keepOpenIf keeps the meaning of a file that was approved when having no
// allowlist meant an open network, until the file says what it wants.
func (p *Project) keepOpenIf(old store.Approval) {
	if f, err := approvedPolicy(&old); err == nil && f.Mode() == policy.Open && !old.Open && !p.namesMode {
		p.Policy.SetOpen()
	}
}
