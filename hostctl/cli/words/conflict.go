package words

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/limabean/limabean/hostctl/internal/vm"
	"github.com/limabean/limabean/policy"
)

// conflictText lists what differs, and the commands that would change it.
func conflictText(c *vm.Conflict) string {
	var what, commands []string
	if c.Policy != nil {
		what, commands = []string{"its network is " + c.VM.Network + ", not what the flags say"}, policyCommands(c)
		if changes := Text(c.Policy.Changes); changes != "" {
			what[0] += strings.ReplaceAll(":\n"+changes, "\n", "\n    ")
		}
	}
	if c.Machine != nil {
		settings, more := machineCommands(c)
		what, commands = append(what, settings...), append(commands, more...)
	}
	return bullets(what) + "\nto start it as it is: limabean up " + c.VM.Name + when(len(commands) > 0, "\nto change it:\n  "+strings.Join(commands, "\n  "))
}

// maxSuggested is the most rules that a suggested command lists.
const maxSuggested = 40

// policyCommands leaves a file's changes to network apply, which shows them and
// asks: a guest may have written that file.
func policyCommands(c *vm.Conflict) (commands []string) {
	d, o, apply := c.Policy, c.Options, NetworkCommand("apply", c.VM.Name)
	switch {
	case o.File != "":
		more := len(o.Allow)+len(o.Deny) > 0 || o.Locked || o.Learn || o.Offline
		return []string{apply + " " + Quote(o.File) + when(more, "  # without the other flags; for all of it, give up --yes")}
	case d.Offline:
		return []string{apply + " FILE  # where FILE has the line `offline`"}
	case max(len(d.Deny), len(d.DropDeny), len(d.Allow), len(d.DropAllow)) > maxSuggested:
		return []string{apply + " FILE  # where FILE is an edited copy of " + c.VM.PolicyFile}
	}
	change := func(verb string, list []policy.Rule) {
		var targets []policy.Target
		for _, r := range list {
			targets = append(targets, r.Target)
		}
		if len(list) > 0 {
			commands = append(commands, NetworkCommand(verb, c.VM.Name, targets...))
		}
	}
	toggle := func(when bool, verb, flags string) {
		if when {
			commands = append(commands, NetworkCommand(verb, c.VM.Name)+flags)
		}
	}
	change("deny", d.Deny)
	change("rm", d.DropDeny)
	change("allow", d.Allow)
	change("rm", d.DropAllow)
	toggle(d.EndLearning, "learn", " --done")
	toggle(d.Learn, "learn", "")
	toggle(d.Lock, "lock", "")
	return commands
}

func machineCommands(c *vm.Conflict) (what, commands []string) {
	v, d, given := c.VM, c.Machine, c.Given
	var flags string
	differs := func(differs bool, flag, format string, a ...any) {
		if differs {
			what, flags = append(what, fmt.Sprintf(format, a...)), flags+when(flag != "", " "+flag)
		}
	}
	differs(d.Gateway, "", "it has no gateway")
	differs(d.Template, "", "it was made from another template")
	differs(d.CPUs, fmt.Sprint("--cpus ", given.CPUs), "it has %d CPUs", v.CPUs)
	differs(d.Memory, "--memory "+inGiB(given.Memory), "it has %s GiB of memory", inGiB(v.Memory))
	differs(d.Disk, when(given.Disk > v.Disk, "--disk "+inGiB(given.Disk)), "its disk is %s GiB%s", inGiB(v.Disk), when(given.Disk < v.Disk, ", and can't shrink"))
	differs(d.Identity, "--git-identity "+Quote(given.GitName+" <"+given.GitEmail+">"), "it doesn't have that git identity")
	differs(d.NoPush, "--no-push", "it was made without --no-push")
	differs(d.Clone, "--clone "+Quote(given.Clone), "it has no clone of %s", given.Clone)
	differs(d.Packages, "--package "+strings.Join(given.Packages, ","), "it wasn't given all of those packages")
	for _, port := range given.Ports {
		flags += when(d.Ports, " --port "+port.String())
	}
	differs(d.Ports, "", "it doesn't forward those ports")
	differs(d.Secrets, secretFlags(given.Settings), "it has other secrets or variables")
	for _, m := range d.Missing {
		differs(true, "--mount "+Quote(m.Location+when(m.Writable, ":w")), "it doesn't mount %s %s", m.Location, access(m.Writable))
	}
	for _, m := range d.Extra {
		differs(true, "--rm-mount "+Quote(m.Location), "it also mounts %s", m.Location)
	}
	if d.Template {
		commands = []string{"limabean rebuild " + v.Name + " --template " + Quote(given.TemplateFile) + when(d.Gateway, " --gateway") + "  # erases its disk"}
	} else if d.Gateway {
		commands = []string{"limabean rebuild " + v.Name + " --keep-disk --gateway"}
	}
	if flags != "" {
		commands = append(commands, "limabean set "+v.Name+flags)
	}
	return what, commands
}

func inGiB(bytes int64) string { return strconv.FormatFloat(float64(bytes)/(1<<30), 'f', -1, 64) }
