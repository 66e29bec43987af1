package words

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/limabean/limabean/hostctl/internal/lima"
	"github.com/limabean/limabean/hostctl/internal/rules"
	"github.com/limabean/limabean/hostctl/internal/store"
	"github.com/limabean/limabean/hostctl/internal/vm"
	"github.com/limabean/limabean/policy"
)

// conflictText lists what differs, and the commands that would change it.
func conflictText(c *vm.Conflict) string {
	var what, commands []string
	if c.Policy != nil {
		what, commands = []string{"its network is " + c.VM.Network + ", not what the flags say"}, policyCommands(c)
	}
	if c.Machine != nil {
		settings, command := machineCommand(c)
		what, commands = append(what, settings...), append(commands, command)
	}
	return bullets(what) + "\nto start it as it is: limabean up " + c.VM.Name + "\nto change it:\n  " + strings.Join(commands, "\n  ")
}

func policyCommands(c *vm.Conflict) (commands []string) {
	d, byHand := c.Policy, c.Policy.Replace
	change := func(verb string, list []policy.Rule) {
		var targets []policy.Target
		for _, r := range list {
			targets = append(targets, r.Target)
			byHand = byHand || verb != "rm" && !r.Until.IsZero() || len(list) > maxSuggested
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
	toggle(d.Open, "open", "")
	toggle(d.Learn, "learn", "")
	toggle(d.Lock, "lock", "")
	toggle(d.Unlock, "unlock", "")
	if byHand {
		return []string{replaceCommand(c.VM, c.Options, d.Want.Locked() || d.Have.Locked())}
	}
	return commands
}

func machineCommand(c *vm.Conflict) (what []string, command string) {
	v, d, given := c.VM, c.Machine, c.Given
	if d.Gateway {
		return []string{"it has no gateway"}, "limabean rebuild " + v.Name + " --keep-disk --gateway"
	}
	var edits []string // An empty one stands for a change that limactl can't make.
	differs := func(when bool, edit, format string, a ...any) {
		if when {
			what, edits = append(what, fmt.Sprintf(format, a...)), append(edits, edit)
		}
	}
	differs(d.CPUs, fmt.Sprint("--cpus ", given.CPUs), "it has %d CPUs", v.CPUs)
	differs(d.Memory, "--memory "+inGiB(given.Memory), "it has %s GiB of memory", inGiB(v.Memory))
	differs(d.Disk && given.Disk > v.Disk, "--disk "+inGiB(given.Disk), "its disk is %s GiB", inGiB(v.Disk))
	differs(d.Disk && given.Disk < v.Disk, "", "its disk is %s GiB, and can't shrink", inGiB(v.Disk))
	differs(d.Template, "", "it was made from another template")
	differs(d.Identity, "", "it doesn't have that git identity")
	differs(d.Ports, "", "it doesn't forward those ports")
	differs(d.NoPush, "", "it was made without --no-push")
	for _, m := range d.Missing {
		differs(true, "--set "+Quote(addMount(m)), "it doesn't mount %s %s", m.Location, access(m.Writable))
	}
	for _, m := range d.Extra {
		differs(true, "--set "+Quote(dropMount(m)), "it also mounts %s", m.Location)
	}
	if slices.Contains(edits, "") {
		return what, fmt.Sprintf("cp %s %[2]s.conf && limabean rm %[2]s && limabean up %[2]s --policy %[2]s.conf%s  # erases its disk",
			Quote(v.PolicyFile), v.Name, upFlags(c.Merged, d.Kept))
	}
	return what, fmt.Sprintf("limabean stop %s && limactl edit --tty=false %[1]s %s && limabean up %[1]s%[3]s", v.Name, strings.Join(edits, " "), upFlags(given, d.Kept))
}

// maxSuggested is the most rules that a suggested command lists.
const maxSuggested = 40

// replaceCommand is for the changes that no short network command makes.
func replaceCommand(v *vm.VM, o rules.PolicyOptions, locked bool) string {
	switch {
	case o.File != "" && len(o.Allow)+len(o.Deny) == 0 && !o.Locked && !o.Learn && !o.Offline:
		return "install -m 644 " + Quote(o.File) + " " + Quote(v.PolicyFile)
	case o.Offline && locked:
		return `printf 'locked\noffline\n' > ` + Quote(v.PolicyFile)
	case o.Offline:
		return "echo offline > " + Quote(v.PolicyFile)
	}
	return `"${EDITOR:-vi}" ` + Quote(v.PolicyFile)
}

// dropMount and addMount return expressions for `limactl edit --set`.
func dropMount(m store.Mount) string {
	return fmt.Sprintf("del(.mounts[] | select(.location == %q))", lima.Literal(m.Location))
}

func addMount(m store.Mount) string {
	return fmt.Sprintf(`%s | .mounts += {"location": %q, "mountPoint": %q, "writable": %t}`,
		dropMount(m), lima.Literal(m.Location), lima.Literal(m.MountPoint), m.Writable)
}

// upFlags returns the flags that give a definition and more mounts, each after a space.
func upFlags(d *store.Definition, more []store.Mount) string {
	var b strings.Builder
	flag := func(when bool, name, value string) {
		if when {
			b.WriteString(" " + name + " " + Quote(value))
		}
	}
	flag(d.TemplateFile != "", "--template", d.TemplateFile)
	for _, m := range slices.Concat(more, d.Mounts) {
		flag(m.Writable, "--mount", m.Location+":w")
		flag(!m.Writable, "--mount", m.Location)
	}
	flag(d.CPUs != 0, "--cpus", strconv.Itoa(d.CPUs))
	flag(d.Memory != 0, "--memory", inGiB(d.Memory))
	flag(d.Disk != 0, "--disk", inGiB(d.Disk))
	flag(d.GitName != "", "--git-identity", d.GitName+" <"+d.GitEmail+">")
	for _, port := range d.Ports {
		flag(true, "--port", port.String())
	}
	for _, s := range d.Secrets {
		flag(true, "--secret", s.Argument())
	}
	for _, name := range slices.Sorted(maps.Keys(d.Env)) {
		flag(true, "--env", name+"="+d.Env[name])
	}
	b.WriteString(when(d.OtherCredentials, " --other-credentials"))
	if d.Gateway {
		b.WriteString(" --gateway")
	}
	if d.NoPush {
		b.WriteString(" --no-push")
	}
	return b.String()
}

func inGiB(bytes int64) string { return strconv.FormatFloat(float64(bytes)/(1<<30), 'f', -1, 64) }
