package cli

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/limabean/limabean/hostctl/cli/words"
	"github.com/limabean/limabean/hostctl/internal/project"
	"github.com/limabean/limabean/hostctl/internal/report"
	"github.com/limabean/limabean/hostctl/internal/rules"
	"github.com/limabean/limabean/hostctl/internal/vm"
	"github.com/limabean/limabean/policy"
	"github.com/spf13/cobra"
)

func (a *app) upCommand() *cobra.Command {
	var o vm.UpOptions
	var yes bool
	cmd := &cobra.Command{
		Use:   "up [NAME]",
		Short: "Create a VM, or start one",
		Long: `Create a VM, or start one that exists. Without a NAME, it is the VM that this
project's .limabean.yaml describes, and changes to that file are shown first.

The first boot installs the toolchain with the network open. The policy applies
as up finishes, and from the start of every later boot. Without --allow,
--offline, --learn or --policy, the network is open.` + presetHelp(),
		Example: `  limabean up
  limabean up agent --allow github --allow python --locked
  limabean up agent --allow github,docker --gateway --port 3000
  limabean up agent --allow github --gateway --secret GH_TOKEN='cmd:gh auth token'
  limabean up scout --learn
  limabean up app --mount .:w --allow github,npm,claude --locked \
      --git-identity 'AI Agent <agent@example.com>' --no-push`,
		SuggestFor:        []string{"create", "start", "new"},
		Args:              takes(1),
		ValidArgsFunction: a.completeVM,
		PreRunE:           func(cmd *cobra.Command, _ []string) error { return checkUpFlags(cmd, o) },
		RunE: func(cmd *cobra.Command, args []string) error {
			m, err := a.manager()
			if err != nil {
				return err
			}
			var v *vm.VM
			switch {
			case len(args) > 0 && args[0] != thisProject:
				v, err = a.upNamed(cmd, m, args[0], o, yes)
			case o.Locked || o.Gateway || o.Learn || o.Offline || o.File != "" || o.Template != "":
				return usageError(cmd, "missing %s; a project's VM takes its mode and template from %s", argVM, project.FileName)
			default:
				v, err = a.upProject(cmd.Context(), m, projectOptions{Flags: o, Yes: yes})
			}
			if err == nil {
				a.announce(v)
			}
			return missingName(cmd, err)
		},
	}
	f := cmd.Flags()
	f.SortFlags = false
	f.StringArrayVar(&o.Allow, "allow", nil, "allow `X`: a domain with its subdomains, an address or a preset (repeatable)")
	f.StringArrayVar(&o.Deny, "deny", nil, "block `X`, whatever allows it (repeatable)")
	f.BoolVar(&o.Locked, "locked", false, "take sudo and Docker from the user, and check connections' names")
	f.BoolVar(&o.Gateway, "gateway", false, "enforce the policy on this computer, so that the user can keep sudo and Docker")
	f.BoolVar(&o.Learn, "learn", false, "leave the network open and record what is used")
	f.BoolVar(&o.Offline, "offline", false, "allow nothing")
	f.StringVar(&o.File, "policy", "", "start from a copy of this policy `FILE`")
	f.StringVar(&o.Template, "template", "", "build on this Lima YAML `FILE`")
	machineFlags(cmd, &o)
	f.BoolVarP(&yes, "yes", "y", false, "accept what the project file or --policy changes, without a question")
	completeFlags(cmd, completePresets, "allow", "deny")
	completeFlags(cmd, cobra.FixedCompletions(nil, cobra.ShellCompDirectiveDefault), "policy", "template")
	return cmd
}

// upNamed is up for a VM that the flags describe.
func (a *app) upNamed(cmd *cobra.Command, m *vm.Manager, name string, o vm.UpOptions, yes bool) (*vm.VM, error) {
	ctx := cmd.Context()
	want, err := rules.Build(m.Reporter, o.PolicyOptions)
	if err != nil {
		return nil, err
	}
	if o.File != "" || cmd.Flags().NFlag() == 0 && !slices.Contains(m.Store.Names(), name) {
		v, findErr := m.Find(ctx, name)
		switch isNew := errors.Is(findErr, report.ErrNotFound); {
		case isNew && o.File == "":
			err = a.confirmOpen(ctx, m, name)
		case isNew:
			a.callOut(o.File, want)
		case findErr == nil && o.File != "":
			err = a.applyPolicyFile(ctx, m, v, o, want, yes)
		}
	}
	if err != nil {
		return nil, err
	}
	a.narrate()
	return m.UpWith(ctx, name, o, want)
}

// confirmOpen keeps a mistyped name from quietly beginning an open VM. Scripts are not asked.
func (a *app) confirmOpen(ctx context.Context, m *vm.Manager, name string) error {
	if p, err := project.Find(m.Store); err == nil {
		a.note(p.Source + " is not used when a VM is named; for this project's VM: limabean up")
	}
	if !a.interactive() {
		return nil
	}
	if others := m.Store.Names(); len(others) > 0 {
		a.say("the VMs are %s", strings.Join(others, ", "))
	}
	return a.confirm(ctx, "There is no VM named "+name+". Create one, with an open network?")
}

// callOut prints what a person should know of the policy file that a new VM starts from.
func (a *app) callOut(file string, want *policy.File) {
	if found := slices.DeleteFunc(rules.Compare(nil, want), func(c rules.Change) bool { return len(c.Warnings) == 0 }); len(found) > 0 {
		a.note("from " + file + ":\n" + words.Text(found))
	}
}

// applyPolicyFile gives an existing VM the policy of --policy, as network apply
// would. Where nobody can be asked, it leaves the difference for up to refuse.
func (a *app) applyPolicyFile(ctx context.Context, m *vm.Manager, v *vm.VM, o vm.UpOptions, want *policy.File, yes bool) error {
	have, err := m.Policy(v.Name)
	if err != nil {
		return err
	}
	if want = rules.WithoutAdditions(o.PolicyOptions, want, have); have.Digest() == want.Digest() || o.Locked && (v.Gateway || o.Gateway) {
		return nil // Up has nothing to change, or refuses the flags.
	}
	changes := rules.Compare(have, want)
	if changes.NeedApproval() && !yes && !a.interactive() {
		return nil
	}
	if err := a.reviewPolicy(ctx, v.Name, o.File, changes, yes); err != nil {
		return err
	}
	_, err = m.EditPolicy(ctx, v, rules.Swap(have, want))
	return err
}

// machineFlags adds the flags that up and set share.
func machineFlags(cmd *cobra.Command, o *vm.UpOptions) {
	f := cmd.Flags()
	f.StringVar(&o.Clone, "clone", "", "give the VM its own clone of the git repository in `DIR`")
	f.StringArrayVar(&o.Packages, "package", nil, "install the package `NAME` from the distribution's archive (repeatable)")
	f.StringArrayVar(&o.Mounts, "mount", nil, "share the folder `DIR[:w]`, read-only without :w (repeatable)")
	f.StringSliceVar(&o.Ports, "port", nil, "have the guest's TCP port on your localhost, as `[HOST:]GUEST` (repeatable)")
	f.IntVar(&o.CPUs, "cpus", 0, "give it `N` processors")
	f.Func("memory", "memory in `GiB`", gibFlag(&o.Memory))
	f.Func("disk", "disk size in `GiB`", gibFlag(&o.Disk))
	f.StringVar(&o.GitIdentity, "git-identity", "", "commit as `'NAME <EMAIL>'`")
	f.BoolVar(&o.NoPush, "no-push", false, "make git push fail in the VM (a guardrail)")
	secretFlags(cmd, &o.Options)
	completeFlags(cmd, cobra.FixedCompletions(nil, cobra.ShellCompDirectiveFilterDirs), "mount", "clone")
}

// checkUpFlags refuses the values that UpOptions would take for "not given". An
// unset shell variable after --policy must not make an open VM.
func checkUpFlags(cmd *cobra.Command, o vm.UpOptions) error {
	for name, value := range map[string]string{"policy": o.File, "template": o.Template, "git-identity": o.GitIdentity, "clone": o.Clone, "package": strings.Join(o.Packages, "")} {
		if cmd.Flags().Changed(name) && value == "" {
			return usageError(cmd, "--%s is empty", name)
		}
	}
	if cmd.Flags().Changed("cpus") && o.CPUs < 1 {
		return usageError(cmd, "--cpus must be at least 1")
	}
	return nil
}

// gibFlag reads a size into to. Its unit may be left out.
func gibFlag(to *float64) func(string) error {
	return func(text string) (err error) {
		*to, err = project.ParseGiB(text)
		return err
	}
}

// announce ends up and rebuild.
func (a *app) announce(v *vm.VM) {
	a.endProgress()
	a.warnIfLockedOpen(v.Name, v.Mode, v.Locked)
	a.say("%s is running: %s\nenter it with: limabean ssh %s", v.Name, v.Network, v.Name)
}

// warnIfLockedOpen is for the user who takes "locked" to mean "limited".
func (a *app) warnIfLockedOpen(name string, mode policy.Mode, locked bool) {
	switch {
	case locked && mode == policy.Open:
		a.note(name + " is locked, but its network is open; to limit it: " + words.NetworkCommand("allow", name) + " DOMAIN")
	case locked && mode == policy.Learning:
		a.note(name + " is locked, but its network is open until: " + words.NetworkCommand("learn", name) + " --done")
	}
}
