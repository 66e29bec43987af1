package spec

import (
	"slices"
	"strings"

	"github.com/limabean/limabean/hostctl/ui"
	"github.com/limabean/limabean/policy"
)

// NetworkCommand returns the shell command "limabean network VERB VM TARGET...".
func NetworkCommand(verb, vm string, targets ...policy.Target) string {
	words := []string{"limabean network", verb, ui.Quote(vm)}
	for _, t := range targets {
		if strings.HasPrefix(t.String(), "-") && !slices.Contains(words, "--") {
			words = append(words, "--")
		}
		words = append(words, ui.Quote(t.String()))
	}
	return strings.Join(words, " ")
}

// Commands returns the shell commands that would make the changes to the named
// VM. policyFile is where the new policy came from, or "" if flags gave it.
func (cs Changes) Commands(vm, policyFile string) []string {
	return append(cs.policyCommands(vm, policyFile), cs.machineCommands(vm)...)
}

// maxSuggested is the most rules that a suggested command lists.
const maxSuggested = 40

func (cs Changes) policyCommands(vm, file string) []string {
	// The order is such that no step leaves the allowlist empty, or opens what the next one denies.
	var deny, allow, remove, last []string
	apply := NetworkCommand("apply", vm)
	for _, c := range cs {
		switch {
		case c.Key != "network" && c.Key != "locked" && len(c.Rules) == 0:
		case file != "":
			// A guest may have written the file, and network apply shows its changes and asks.
			return []string{apply + " " + ui.Quote(file)}
		case c.Value == "offline":
			return []string{apply + " FILE  # where FILE has the line `offline`"}
		case len(c.Rules) > maxSuggested:
			return []string{apply + " FILE  # where FILE is an edited copy of its policy"}
		case c.Key == "locked":
			last = append(last, NetworkCommand("lock", vm))
		case c.Value == string(policy.Learning) && c.Removed:
			last = append(last, NetworkCommand("learn", vm)+" --done")
		case c.Value == string(policy.Learning):
			last = append(last, NetworkCommand("learn", vm))
		case c.Key == "network": // The first allow rule ends an open network.
		case c.Removed:
			remove = append(remove, NetworkCommand("rm", vm, Targets(c.Rules)...))
		case c.Key == "deny":
			deny = append(deny, NetworkCommand("deny", vm, Targets(c.Rules)...))
		default:
			allow = append(allow, NetworkCommand("allow", vm, Targets(c.Rules)...))
		}
	}
	return slices.Concat(deny, allow, remove, last)
}

func (cs Changes) machineCommands(vm string) (commands []string) {
	var flags []string
	var template, gateway string
	for _, c := range cs {
		switch {
		case c.Flag != "":
			flags = append(flags, c.Flag)
		case c.Key == "template":
			template = c.Value
		case c.Key == "gateway":
			gateway = " --gateway"
		}
	}
	if template != "" {
		commands = append(commands, "limabean rebuild "+vm+" --template "+ui.Quote(template)+gateway+"  # erases its disk")
	} else if gateway != "" {
		commands = append(commands, "limabean rebuild "+vm+" --keep-disk"+gateway)
	}
	if len(flags) > 0 {
		commands = append(commands, "limabean set "+vm+" "+strings.Join(flags, " "))
	}
	return commands
}

// Targets returns the rules' targets.
func Targets(rules []policy.Rule) []policy.Target {
	targets := make([]policy.Target, len(rules))
	for i, r := range rules {
		targets[i] = r.Target
	}
	return targets
}
