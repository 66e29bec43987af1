package cli

import (
	"cmp"
	"errors"
	"math"
	"regexp"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/limabean/limabean/firewall/gateway/control"
	"github.com/limabean/limabean/hostctl/spec"
	"github.com/limabean/limabean/policy"
)

// machineFlags adds the flags that up and set share.
func machineFlags(cmd *cobra.Command, o *spec.Flags) {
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
	SecretFlags(cmd, &o.EnvironmentFlags)
	CompleteFlags(cmd, cobra.FixedCompletions(nil, cobra.ShellCompDirectiveFilterDirs), "mount", "clone")
}

// RuleFlags adds --allow, --read, --push and --deny.
func RuleFlags(cmd *cobra.Command, o *spec.PolicyFlags) {
	cmd.Flags().StringArrayVar(&o.Allow, "allow", nil, "allow `X`: a domain with its subdomains, an address or a preset (repeatable)")
	readFlags(cmd, o)
	cmd.Flags().StringArrayVar(&o.Deny, "deny", nil, "block `X`, whatever allows it (repeatable)")
	CompleteFlags(cmd, CompletePresets, "allow", "deny")
}

// readFlags adds --read and --push.
func readFlags(cmd *cobra.Command, o *spec.PolicyFlags) {
	f := cmd.Flags()
	f.StringArrayVar(&o.Read, "read", nil, "allow downloads from `X`, a domain or a preset, and no upload (repeatable)")
	f.StringArrayVar(&o.Push, "push", nil, "allow git pushes to `REPO[:BRANCHES]`, by default to "+policy.DefaultBranches+" (repeatable)")
	CompleteFlags(cmd, CompletePresets, "read")
}

// SecretFlags adds the flags for secrets and variables.
func SecretFlags(cmd *cobra.Command, o *spec.EnvironmentFlags) {
	f := cmd.Flags()
	f.StringArrayVar(&o.Secrets, "secret", nil,
		"a token to use but never see, as `NAME[@HOST,...][=SOURCE]`; SOURCE is env:VAR, file:PATH or cmd:COMMAND (repeatable)")
	f.BoolVar(&o.OtherCredentials, "other-credentials", false, "let other tokens and cookies reach the secrets' hosts")
	f.StringArrayVar(&o.Env, "env", nil, "set the plain variable `NAME[=VALUE]` (repeatable)")
	CompleteFlags(cmd, cobra.FixedCompletions(control.KnownSecrets(), cobra.ShellCompDirectiveNoFileComp), "secret")
}

// checkUpFlags refuses the values that would pass for a flag that was not given.
func checkUpFlags(cmd *cobra.Command, cpus int) error {
	if cmd.Flags().Changed("cpus") && cpus < 1 {
		return UsageError(cmd, "--cpus must be at least 1")
	}
	return RefuseEmpty(cmd, "policy", "template", "git-identity", "clone", "package")
}

// gibFlag reads a size into to. Its unit may be left out.
func gibFlag(to *float64) func(string) error {
	return func(text string) (err error) {
		*to, err = spec.ParseGiB(text)
		return err
	}
}

var leadingDays = regexp.MustCompile(`^([0-9.]+)d(.*)$`)

// durationFlag reads a time above 0 into to. A day is 24 hours.
func durationFlag(to *time.Duration) func(string) error {
	return func(text string) (err error) {
		var days time.Duration
		if text = strings.ToLower(text); leadingDays.MatchString(text) {
			m := leadingDays.FindStringSubmatch(text)
			days, err = time.ParseDuration(m[1] + "h")
			text = cmp.Or(m[2], "0")
		}
		rest, restErr := time.ParseDuration(text)
		if *to = 24*days + rest; err != nil || restErr != nil || *to <= 0 || days > math.MaxInt64/24 {
			return errors.New("give a time above 0 in s, m, h or d, such as 30m, 12h or 7d")
		}
		return nil
	}
}
