package cli

import (
	"context"
	"errors"
	"regexp"
	"strconv"
	"strings"

	"github.com/limabean/limabean/hostctl/cli/words"
	"github.com/limabean/limabean/hostctl/internal/vm"
	"github.com/limabean/limabean/policy"
	"github.com/spf13/cobra"
)

func (a *app) upCommand() *cobra.Command {
	var o vm.UpOptions
	cmd := &cobra.Command{
		Use:   "up NAME",
		Short: "Create a VM, or start one",
		Long: `Create a VM, or start one that exists.

The first boot installs the toolchain with the network open. The policy applies
as up finishes, and from the start of every later boot. Without --allow,
--offline, --learn or --policy, the network is open.` + presetHelp(),
		Example: `  limabean up agent --allow github --allow python --locked
  limabean up agent --allow github,docker --gateway --port 3000
  limabean up agent --allow github --gateway --secret GH_TOKEN='cmd:gh auth token'
  limabean up scout --learn
  limabean up app --mount .:w --allow github,npm,claude --locked \
      --git-identity 'AI Agent <agent@example.com>' --no-push`,
		SuggestFor:        []string{"create", "start", "new"},
		Args:              takes(1, argVM),
		ValidArgsFunction: a.completeVM,
		PreRunE:           func(cmd *cobra.Command, _ []string) error { return checkUpFlags(cmd, o) },
		RunE: a.withManager(func(ctx context.Context, m *vm.Manager, args []string) error {
			v, err := m.Up(ctx, args[0], o)
			if err == nil {
				a.announce(v)
			}
			return err
		}),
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
	completeFlags(cmd, completePresets, "allow", "deny")
	completeFlags(cmd, cobra.FixedCompletions(nil, cobra.ShellCompDirectiveDefault), "policy", "template")
	return cmd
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

var gibSize = regexp.MustCompile(`(?i)^([0-9.]+) ?(g|gb|gib)?$`)

// gibFlag reads a size into to. Its unit may be left out.
func gibFlag(to *float64) func(string) error {
	return func(text string) (err error) {
		if m := gibSize.FindStringSubmatch(text); m != nil {
			if *to, err = strconv.ParseFloat(m[1], 64); err == nil && *to > 0 {
				return nil
			}
		}
		return errors.New("give a number of GiB above 0, such as 8 or 0.5")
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
