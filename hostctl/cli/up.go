package cli

import (
	"context"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/limabean/limabean/hostctl/network"
	"github.com/limabean/limabean/hostctl/project"
	"github.com/limabean/limabean/hostctl/spec"
	"github.com/limabean/limabean/hostctl/vm"
	"github.com/limabean/limabean/policy"
)

func (a *App) upCommand() *cobra.Command {
	var o spec.Flags
	var yes, fresh bool
	cmd := &cobra.Command{
		Use:   "up [NAME]",
		Short: "Create a VM, or start one",
		Long: `Create a VM, or start one that exists. Without a NAME, it is the VM that this
project's .limabean.yaml describes, and changes to that file are shown first.

A new VM is a copy of a base disk, which is built once with the toolchain, so
its policy applies from the start of every boot.

A named VM's network is open unless --allow, --read, --push, --offline or --policy
limits it. The limit holds against the VM's user only with --locked or --gateway.` + PresetHelp(),
		Example: `  limabean up
  limabean up agent --allow github --allow python --locked
  limabean up agent --allow github,docker --gateway --port 3000
  limabean up agent --allow github --gateway --secret GH_TOKEN='cmd:gh auth token'
  limabean up app --gateway --read github,npm --push github.com/acme/app
  limabean up scout --learn
  limabean up app --mount .:w --allow github,npm,claude --locked \
      --git-identity 'AI Agent <agent@example.com>' --no-push`,
		SuggestFor:        []string{"create", "start", "new"},
		Args:              Takes(1),
		ValidArgsFunction: a.CompleteVM,
		PreRunE:           func(cmd *cobra.Command, _ []string) error { return checkUpFlags(cmd, o.CPUs) },
		RunE: func(cmd *cobra.Command, args []string) error {
			m, err := a.Manager()
			if err != nil {
				return err
			}
			var v *vm.VM
			switch {
			case len(args) > 0 && args[0] != thisProject:
				v, err = a.upNamed(cmd, m, args[0], o, yes, fresh)
			case o.Locked || o.Gateway || o.Learn || o.Offline || o.File != "" || o.Template != "":
				return UsageError(cmd, "missing %s; a project's VM takes its mode and template from %s", ArgVM, project.FileName)
			default:
				v, err = a.upProject(cmd.Context(), m, o, yes, fresh)
			}
			if err == nil {
				a.announce(cmd.Context(), m, v)
			}
			return missingName(cmd, err)
		},
	}
	f := cmd.Flags()
	f.SortFlags = false
	RuleFlags(cmd, &o.PolicyFlags)
	f.BoolVar(&o.Locked, "locked", false, "take sudo and Docker from the user, and check connections' names")
	f.BoolVar(&o.Gateway, "gateway", false, "enforce the policy on this computer, so that the user can keep sudo and Docker")
	f.BoolVar(&o.Learn, "learn", false, "leave the network open and record what is used")
	f.BoolVar(&o.Offline, "offline", false, "allow nothing")
	f.StringVar(&o.File, "policy", "", "start from a copy of this policy `FILE`")
	f.StringVar(&o.Template, "template", "", "build on this Lima YAML `FILE`")
	machineFlags(cmd, &o)
	FreshFlag(cmd, &fresh)
	f.BoolVarP(&yes, "yes", "y", false, "accept what the project file or --policy changes, without a question")
	CompleteFlags(cmd, cobra.FixedCompletions(nil, cobra.ShellCompDirectiveDefault), "policy", "template")
	return cmd
}

// upProject is up for the VM that the project file describes. Rules and secrets
// on the command line are added to the file's, and shown with its changes.
func (a *App) upProject(ctx context.Context, m *vm.Manager, o spec.Flags, yes, fresh bool) (*vm.VM, error) {
	p, err := project.Find(m.Store)
	if err != nil {
		return nil, err
	}
	rules, err := spec.Build(m.Reporter, o.PolicyFlags)
	if err != nil {
		return nil, err
	}
	o.PolicyFlags = spec.PolicyFlags{}
	patch, err := o.Patch(m.Reporter)
	if err != nil {
		return nil, err
	}
	e, err := p.Begin(ctx, m)
	if err != nil {
		return nil, err
	}
	defer e.End()
	e.Fresh = fresh
	more := spec.Patch{Policy: spec.Adding(rules.Rules())}
	more.Add.Secrets, patch.Add.Secrets = patch.Add.Secrets, nil
	if err := e.Patch(ctx, more); err != nil {
		return nil, err
	}
	if err := e.Match(ctx, o, patch); err != nil {
		return nil, err
	}
	return a.ApplyProject(ctx, e, yes)
}

// upNamed is up for a VM that the flags describe.
func (a *App) upNamed(cmd *cobra.Command, m *vm.Manager, name string, o spec.Flags, yes, fresh bool) (*vm.VM, error) {
	ctx := cmd.Context()
	patch, err := o.Patch(m.Reporter)
	if err != nil {
		return nil, err
	}
	e, err := m.Begin(ctx, name)
	if err != nil {
		return nil, err
	}
	defer e.End()
	e.Fresh = fresh
	switch {
	case e.VM != nil && o.File != "":
		err = a.takePolicyFile(ctx, e, o.File, patch, yes)
	case cmd.Flags().NFlag() == 0 && !slices.Contains(m.Store.Names(), name) && e.VM == nil:
		err = a.confirmOpen(ctx, m, name)
	}
	if err == nil {
		err = e.Match(ctx, o, patch)
	}
	if err != nil {
		return nil, err
	}
	if e.VM == nil && o.File != "" {
		a.callOut(o.File, e.Want.Policy)
	} else if e.VM == nil && len(o.Push) > 0 {
		a.Note("%s", spec.PushWarning)
	}
	a.Narrate()
	v, err := e.Apply(ctx)
	if err == nil && e.VM == nil && v.Mode == policy.Allowlist && !v.Locked && !v.Gateway {
		a.Note("this allowlist is a guardrail, which the VM's user can lift with sudo; to make it hold: %s", spec.NetworkCommand("lock", name))
	}
	return v, err
}

// confirmOpen keeps a mistyped name from quietly beginning an open VM. Scripts are not asked.
func (a *App) confirmOpen(ctx context.Context, m *vm.Manager, name string) error {
	if p, err := project.Find(m.Store); err == nil {
		a.Note("%s is not used when a VM is named; for this project's VM: limabean up", p.Source)
	}
	if !a.Interactive() {
		return nil
	}
	if others := m.Store.Names(); len(others) > 0 {
		a.Say("the VMs are %s", strings.Join(others, ", "))
	}
	return a.Confirm(ctx, "There is no VM named "+name+". Create one, with an open network?")
}

// callOut prints what a person should know of the policy file that a new VM starts from.
func (a *App) callOut(file string, want *policy.File) {
	if found := slices.DeleteFunc(spec.DiffPolicy(nil, want), func(c spec.Change) bool { return len(c.Warnings) == 0 }); len(found) > 0 {
		a.Note("from %s:\n%s", file, found)
	}
}

// takePolicyFile gives an existing VM the policy of --policy, as network apply
// would. Where nobody can be asked, it leaves the difference for Match to refuse.
func (a *App) takePolicyFile(ctx context.Context, e *vm.Edit, file string, patch spec.Patch, yes bool) error {
	want, err := patch.Policy(e.Have.Policy)
	if err != nil {
		return err
	}
	changes := spec.DiffPolicy(e.Have.Policy, e.Have.Under(want).Policy)
	if changes.NeedApproval() && !yes && !a.Interactive() {
		return nil
	}
	if err := a.Review(ctx, "changes to "+e.Name+", for "+file+":", changes, yes, "Make these changes?"); err != nil {
		return err
	}
	return e.Patch(ctx, spec.Patch{Policy: patch.Policy, FromFile: patch.FromFile})
}

// announce ends up and rebuild.
func (a *App) announce(ctx context.Context, m *vm.Manager, v *vm.VM) {
	s := network.StateOf(ctx, m, v)
	a.EndProgress()
	a.warnIfLockedOpen(v.Name, s.Mode, v.Locked)
	a.Say("%s is running: %s\nenter it with: limabean ssh %s", v.Name, s.Summary, v.Name)
}

// warnIfLockedOpen is for the user who takes "locked" to mean "limited".
func (a *App) warnIfLockedOpen(name string, mode policy.Mode, locked bool) {
	switch {
	case locked && mode == policy.Open:
		a.Note("%s is locked, but its network is open; to limit it: %s DOMAIN", name, spec.NetworkCommand("allow", name))
	case locked && mode == policy.Learning:
		a.Note("%s is locked, but its network is open until: %s --done", name, spec.NetworkCommand("learn", name))
	}
}
