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

// AllowCommand returns the shell command that adds allow, read and push rules to the named VM.
func AllowCommand(vm string, rules ...policy.Rule) string {
	allowed := slices.DeleteFunc(slices.Clone(rules), func(r policy.Rule) bool { return r.Read })
	return strings.TrimSpace(NetworkCommand("allow", vm, Targets(allowed)...) + " " + RuleFlags(Except(rules, allowed)))
}

// RuleFlags spells rules as a shell's flags, one for each kind, with the names of whole presets.
func RuleFlags(rules []policy.Rule) string {
	var flags []string
	for _, verb := range []Verb{Allow, Read, Push, Deny} {
		var lasting []policy.Rule
		for _, r := range rules {
			if VerbOf(r) == verb {
				lasting = append(lasting, r.Forever())
			}
		}
		if len(lasting) > 0 {
			flags = append(flags, "--"+string(verb), ui.Quote(strings.Join(WithPresets(lasting), ",")))
		}
	}
	return strings.Join(flags, " ")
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
	offline := slices.ContainsFunc(cs, func(c Change) bool { return c.Value == "offline" })
	read := map[policy.Target]bool{}
	for _, r := range cs.Granted() {
		read[r.Target] = read[r.Target] || VerbOf(r) == Read
	}
	for _, c := range cs {
		switch {
		case c.Key != "network" && c.Key != "locked" && len(c.Rules) == 0:
		case file != "":
			// A guest may have written the file, and network apply shows its changes and asks.
			return []string{apply + " " + ui.Quote(file)}
		case c.Value == "offline":
			deny = append(deny, NetworkCommand("offline", vm))
		case len(c.Rules) > maxSuggested:
			return []string{apply + " FILE  # where FILE is an edited copy of its policy"}
		case c.Key == "locked":
			last = append(last, NetworkCommand("lock", vm))
		case c.Value == string(policy.Learning) && c.Removed:
			last = append(last, NetworkCommand("learn", vm)+" --done")
		case c.Value == string(policy.Learning):
			last = append(last, NetworkCommand("learn", vm))
		case c.Key == "network": // The first allow rule ends an open network.
		case c.Removed && offline && Verb(c.Key) != Deny:
		case c.Removed:
			// Adding a read rule has replaced the allow rule for its target.
			if rules := slices.DeleteFunc(slices.Clone(c.Rules), func(r policy.Rule) bool { return VerbOf(r) == Allow && read[r.Target] }); len(rules) > 0 {
				remove = append(remove, NetworkCommand("rm", vm)+" "+RuleFlags(rules))
			}
		case Verb(c.Key) == Deny:
			deny = append(deny, NetworkCommand("deny", vm, Targets(c.Rules)...))
		default:
			allow = append(allow, AllowCommand(vm, c.Rules...))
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
