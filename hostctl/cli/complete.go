package cli

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/limabean/limabean/policy"
)

func completionCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "completion bash|zsh|fish",
		Short: "Print a script that completes commands, VMs and presets",
		Example: `  source <(limabean completion bash)
  limabean completion zsh > "${fpath[1]}/_limabean"
  limabean completion fish > ~/.config/fish/completions/limabean.fish`,
		Args:      Takes(1, "the shell's name"),
		ValidArgs: []string{"bash", "zsh", "fish"},
		RunE: func(cmd *cobra.Command, args []string) error {
			switch root, out := cmd.Root(), cmd.OutOrStdout(); args[0] {
			case "bash":
				return root.GenBashCompletionV2(out, true)
			case "zsh":
				return root.GenZshCompletion(out)
			case "fish":
				return root.GenFishCompletion(out, true)
			}
			return UsageError(cmd, "there is no completion for %q", args[0])
		},
	}
}

// CompleteVM completes a first argument with the VMs' names.
func (a *App) CompleteVM(_ *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
	m, err := a.Manager()
	if err != nil || len(args) > 0 {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	return startingWith(typed, m.Store.Names()), cobra.ShellCompDirectiveNoFileComp
}

// completeVMThenPresets completes a VM's name, and presets after it.
func (a *App) completeVMThenPresets(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
	if len(args) == 0 {
		return a.CompleteVM(cmd, args, typed)
	}
	return CompletePresets(cmd, args, typed)
}

// completeVMThenRules completes a VM's name, and after it what its rules name.
func (a *App) completeVMThenRules(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
	m, err := a.Manager()
	if err != nil || len(args) == 0 {
		return a.CompleteVM(cmd, args, typed)
	}
	var targets, presets []string
	if f, err := m.Policy(args[0]); err == nil {
		for _, r := range f.Rules() {
			targets = append(targets, r.Subject())
		}
	}
	for _, preset := range policy.Presets() {
		domains, _ := policy.Preset(preset)
		if slices.ContainsFunc(domains, func(d policy.Name) bool { return slices.Contains(targets, string(d)) }) {
			presets = append(presets, preset)
		}
	}
	return startingWith(typed, append(presets, targets...)), cobra.ShellCompDirectiveNoFileComp
}

// CompletePresets completes the last item of a comma-separated list.
func CompletePresets(_ *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
	earlier := typed[:strings.LastIndexByte(typed, ',')+1]
	var choices []string
	for _, preset := range policy.Presets() {
		domains, _ := policy.Preset(preset)
		domains = domains[:min(len(domains), 5)] // The description must fit on a line.
		choices = append(choices, cobra.CompletionWithDesc(earlier+preset, strings.Trim(fmt.Sprint(domains), "[]")))
	}
	return startingWith(typed, choices), cobra.ShellCompDirectiveNoFileComp
}

func startingWith(typed string, choices []string) []string {
	return slices.DeleteFunc(choices, func(c string) bool { return !strings.HasPrefix(c, typed) })
}

// CompleteFlags sets how the named flags' values are completed.
func CompleteFlags(cmd *cobra.Command, complete cobra.CompletionFunc, names ...string) {
	for _, name := range names {
		if err := cmd.RegisterFlagCompletionFunc(name, complete); err != nil {
			panic(err) // the flag is misspelt
		}
	}
}

// PresetHelp ends the help of the commands that take presets.
func PresetHelp() string {
	var lines []string
	for names := range slices.Chunk(policy.Presets(), 11) {
		lines = append(lines, "  "+strings.Join(names, " "))
	}
	return "\n\nPresets:\n" + strings.Join(lines, "\n")
}
