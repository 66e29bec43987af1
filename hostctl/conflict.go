package hostctl

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/limabean/limabean/hostctl/internal/lima"
	"github.com/limabean/limabean/hostctl/internal/store"
	"github.com/limabean/limabean/policy"
)

// maxSuggested is the most rules that a suggested command lists.
const maxSuggested = 40

// A difference is something that up was asked for and the VM doesn't have,
// with the commands that make the change.
type difference struct {
	what     string
	commands []string
}

func errDiffers(name string, diffs []difference) error {
	var what, commands []string
	for _, d := range diffs {
		what, commands = append(what, d.what), append(commands, d.commands...)
	}
	return fail(ErrConflict,
		"to start it as it is: limabean up "+name+"\nto change it:\n  "+strings.Join(commands, "\n  "),
		"%s already exists with other settings: %s", name, strings.Join(what, "; "))
}

// policyDifferences compares only the parts of the policy that the options speak of.
func policyDifferences(vm *VM, o PolicyOptions, want, have *policy.File) []difference {
	whole := o.File != ""
	if whole && want.Digest() == have.Digest() {
		return nil
	}
	network := func(verb string) string { return "limabean network " + verb + " " + vm.Name }
	var commands []string
	byHand := false
	change := func(verb string, rules []policy.Rule) {
		if len(rules) == 0 {
			return
		}
		command := network(verb)
		for _, r := range rules {
			command += " " + Quote(r.Target.String())
			byHand = byHand || verb != "rm" && !r.Until.IsZero()
		}
		commands, byHand = append(commands, command), byHand || len(rules) > maxSuggested
	}
	if whole || len(o.Deny) > 0 {
		change("deny", without(liveRules(want, true), liveRules(have, true)))
		change("rm", without(liveRules(have, true), liveRules(want, true)))
	}
	switch {
	case want.Offline():
		byHand = byHand || !have.Offline()
	case len(liveRules(want, false)) > 0:
		change("allow", without(liveRules(want, false), liveRules(have, false)))
		change("rm", without(liveRules(have, false), liveRules(want, false)))
		if have.Mode() == policy.Learning && want.Mode() != policy.Learning {
			commands = append(commands, network("learn")+" --done")
		}
	case whole && want.Mode() == policy.Open && have.Mode() != policy.Open:
		commands = append(commands, network("open"))
	}
	if want.Mode() == policy.Learning && have.Mode() != policy.Learning {
		commands = append(commands, network("learn"))
	}
	if want.Locked() && !have.Locked() {
		commands = append(commands, network("lock"))
	} else if whole && !want.Locked() && have.Locked() {
		commands = append(commands, network("unlock"))
	}
	if byHand || whole && len(commands) == 0 {
		commands = []string{replaceCommand(vm, o, want.Locked() || have.Locked())}
	}
	if len(commands) == 0 {
		return nil
	}
	return []difference{{"its network is " + Describe(have) + ", not what the flags say", commands}}
}

// without returns the rules of a that b lacks.
func without(a, b []policy.Rule) []policy.Rule {
	has := map[string]bool{}
	for _, r := range b {
		has[r.String()] = true
	}
	return slices.DeleteFunc(a, func(r policy.Rule) bool { return has[r.String()] })
}

// replaceCommand is for the changes that no short network command makes.
func replaceCommand(vm *VM, o PolicyOptions, locked bool) string {
	switch {
	case o.File != "" && len(o.Allow)+len(o.Deny) == 0 && !o.Locked && !o.Learn && !o.Offline:
		return "install -m 644 " + Quote(o.File) + " " + Quote(vm.PolicyFile)
	case o.Offline && locked:
		return `printf 'locked\noffline\n' > ` + Quote(vm.PolicyFile)
	case o.Offline:
		return "echo offline > " + Quote(vm.PolicyFile)
	}
	return `"${EDITOR:-vi}" ` + Quote(vm.PolicyFile)
}

// machineDifferences compares the settings that were given with the VM's.
func machineDifferences(vm *VM, def, given *store.Definition) []difference {
	var what, edits []string
	recreate := false
	differs := func(when bool, edit, format string, a ...any) {
		if when {
			what, edits = append(what, fmt.Sprintf(format, a...)), append(edits, edit)
			recreate = recreate || edit == ""
		}
	}
	differs(given.CPUs != 0 && given.CPUs != vm.CPUs, fmt.Sprint("--cpus ", given.CPUs), "it has %d CPUs", vm.CPUs)
	differs(given.Memory != 0 && given.Memory != vm.Memory, "--memory "+inGiB(given.Memory), "it has %s GiB of memory", inGiB(vm.Memory))
	differs(given.Disk > vm.Disk, "--disk "+inGiB(given.Disk), "its disk is %s GiB", inGiB(vm.Disk))
	differs(given.Disk != 0 && given.Disk < vm.Disk, "", "its disk is %s GiB, and can't shrink", inGiB(vm.Disk))
	differs(given.Template != "" && given.Template != def.Template, "", "it was made from another template")
	differs(given.GitName != "" && (given.GitName != def.GitName || given.GitEmail != def.GitEmail), "", "it doesn't have that git identity")
	differs(given.NoPush && !def.NoPush, "", "it was made without --no-push")
	for _, m := range given.Mounts {
		differs(!slices.ContainsFunc(vm.Mounts, func(o Mount) bool { return o.Writable == m.Writable && samePlace(o.Location, m.Location) }),
			"--set "+Quote(addMount(m)), "it doesn't mount %s %s", m.Location, access(m.Writable))
	}
	for _, m := range def.Mounts {
		extra := len(given.Mounts) > 0 && slices.Contains(vm.Mounts, Mount(m)) &&
			!slices.ContainsFunc(given.Mounts, func(o store.Mount) bool { return samePlace(o.Location, m.Location) })
		differs(extra, "--set "+Quote(dropMount(m)), "it also mounts %s", m.Location)
	}
	if len(what) == 0 {
		return nil
	}
	d := difference{what: strings.Join(what, "; ")}
	flags := upFlags(merged(def, given))
	if recreate {
		saved := vm.Name + ".conf"
		d.commands = []string{
			fmt.Sprintf("cp %s %s && limabean rm %s && limabean up %s --policy %s%s  # erases its disk",
				Quote(vm.PolicyFile), saved, vm.Name, vm.Name, saved, flags),
		}
	} else {
		d.commands = []string{fmt.Sprintf("limabean stop %s && limactl edit --tty=false %s %s && limabean up %s%s",
			vm.Name, vm.Name, strings.Join(edits, " "), vm.Name, upFlags(given))}
	}
	return []difference{d}
}

// dropMount and addMount return expressions for `limactl edit --set`.
func dropMount(m store.Mount) string {
	return fmt.Sprintf("del(.mounts[] | select(.location == %q))", lima.Literal(m.Location))
}

func addMount(m store.Mount) string {
	return fmt.Sprintf(`%s | .mounts += {"location": %q, "mountPoint": %q, "writable": %t}`,
		dropMount(m), lima.Literal(m.Location), lima.Literal(m.MountPoint), m.Writable)
}

// upFlags returns the flags that give a definition, each after a space.
func upFlags(d *store.Definition) string {
	var b strings.Builder
	flag := func(when bool, name, value string) {
		if when {
			b.WriteString(" " + name + " " + Quote(value))
		}
	}
	flag(d.TemplateFile != "", "--template", d.TemplateFile)
	for _, m := range d.Mounts {
		flag(m.Writable, "--mount", m.Location+":w")
		flag(!m.Writable, "--mount", m.Location)
	}
	flag(d.CPUs != 0, "--cpus", strconv.Itoa(d.CPUs))
	flag(d.Memory != 0, "--memory", inGiB(d.Memory))
	flag(d.Disk != 0, "--disk", inGiB(d.Disk))
	flag(d.GitName != "", "--git-identity", d.GitName+" <"+d.GitEmail+">")
	if d.NoPush {
		b.WriteString(" --no-push")
	}
	return b.String()
}

func inGiB(bytes int64) string { return strconv.FormatFloat(float64(bytes)/(1<<30), 'f', -1, 64) }
