package spec

import (
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"

	"github.com/limabean/limabean/hostctl/ui"
	"github.com/limabean/limabean/policy"
)

// Diff returns the changes from have to want. For a new VM, have is the zero Spec.
func Diff(have, want Spec) Changes {
	var d differ
	d.sizes(have, want)
	d.addIf(want.Gateway && !have.Gateway, Change{Key: "gateway", Needs: Restart})
	d.addIf(want.Template != have.Template, Change{Key: "template", Value: want.TemplateFile, Needs: NewDisk})
	d.git(have, want)
	d.lists(have, want)
	d.droppedSecrets(have, want)
	d.environment(have.Environment, want.Environment)
	return append(d.Changes, DiffPolicy(have.Policy, want.Policy)...)
}

type differ struct{ Changes }

func (d *differ) addIf(differs bool, c Change) {
	if differs {
		d.Changes = append(d.Changes, c)
	}
}

// added records a setting that the flag of the same name gives.
func (d *differ) added(key, value, argument string, needs Need, warnings ...string) {
	d.addIf(true, Change{Key: key, Value: value, Needs: needs, Warnings: warnings, Flag: "--" + key + " " + ui.Quote(argument)})
}

// removed records a setting that the flag --rm-KEY takes away.
func (d *differ) removed(key, value, argument string, needs Need) {
	d.addIf(true, Change{Removed: true, Key: key, Value: value, Narrows: true, Needs: needs, Flag: "--rm-" + key + " " + ui.Quote(argument)})
}

func (d *differ) sizes(have, want Spec) {
	size := func(key, have, want, unit string) {
		switch {
		case want == have:
		case want == "0":
			d.addIf(true, Change{Removed: true, Key: key, Value: have + unit, Needs: Restart})
		case have == "0":
			d.added(key, want+unit, want, Restart)
		default:
			d.added(key, want+unit+", in place of "+have, want, Restart)
		}
	}
	size("cpus", strconv.Itoa(have.CPUs), strconv.Itoa(want.CPUs), "")
	size("memory", InGiB(have.Memory), InGiB(want.Memory), " GiB")
	size("disk", InGiB(have.Disk), InGiB(want.Disk), " GiB")
}

func (d *differ) git(have, want Spec) {
	if want.GitName != have.GitName || want.GitEmail != have.GitEmail {
		identity := want.GitName + " <" + want.GitEmail + ">"
		d.added("git-identity", identity, identity, Restart)
	}
	d.addIf(want.NoPush && !have.NoPush, Change{Key: "no-push", Narrows: true, Needs: Restart, Flag: "--no-push"})
	d.addIf(have.NoPush && !want.NoPush, Change{Removed: true, Key: "no-push", Needs: Restart, Flag: "--no-push=false"})
	if want.Clone != have.Clone {
		d.added("clone", want.Clone, want.Clone, Install)
	}
}

func (d *differ) lists(have, want Spec) {
	for _, name := range Except(have.Packages, want.Packages) {
		d.removed("package", name, name, AtOnce)
	}
	for _, name := range Except(want.Packages, have.Packages) {
		d.added("package", name, name, Install)
	}
	portNeed := Restart
	if have.Gateway {
		portNeed = AtOnce
	}
	for _, p := range Except(have.Ports, want.Ports) {
		d.removed("port", p.String(), p.String(), portNeed)
	}
	for _, p := range Except(want.Ports, have.Ports) {
		d.added("port", p.String(), p.String(), portNeed, fmt.Sprintf("the VM answers on port %d of this computer's localhost", p.Host))
	}
	for _, m := range Except(have.Mounts, want.Mounts) {
		d.removed("mount", m.String(), m.Location, Restart)
	}
	for _, m := range Except(want.Mounts, have.Mounts) {
		warning := "the VM can read all of " + m.Location
		if m.Writable {
			warning = "the VM can read and change all of " + m.Location + ", with its ignored files and git's hooks"
		}
		d.added("mount", m.String(), m.String(), Restart, warning)
	}
}

// droppedSecrets counts the loss of a secret as a widening where its host takes
// uploads, because only a secret's host refuses other credentials.
func (d *differ) droppedSecrets(have, want Spec) {
	for _, s := range have.Secrets {
		if _, kept := want.Secret(s.Name); kept {
			continue
		}
		p := Compile(want.Policy)
		opened := slices.IndexFunc(s.Hosts, func(host policy.Name) bool {
			v := p.Connect(host, 443)
			return v.Allowed && !v.ReadOnly() && !want.HasSecretFor(host)
		})
		d.removed("secret", s.Name, s.Name, Restart)
		if c := &d.Changes[len(d.Changes)-1]; opened >= 0 && !have.OtherCredentials {
			c.Narrows, c.Warnings = false, []string{fmt.Sprintf("the VM can then upload to %s with any account's token", s.Hosts[opened])}
		}
	}
}

func (d *differ) environment(have, want Environment) {
	for _, s := range want.Secrets {
		if old, _ := have.Secret(s.Name); old.Argument() != s.Argument() {
			d.added("secret", s.Name+", from "+s.Source, s.Argument(), Restart, "the VM can act with this secret at "+s.HostList())
		}
	}
	d.addIf(want.OtherCredentials && !have.OtherCredentials, Change{Key: "other-credentials", Needs: Restart, Flag: "--other-credentials"})
	d.addIf(have.OtherCredentials && !want.OtherCredentials,
		Change{Removed: true, Key: "other-credentials", Narrows: true, Needs: Restart, Flag: "--other-credentials=false"})
	for _, name := range slices.Sorted(maps.Keys(have.Env)) {
		if _, kept := want.Env[name]; !kept {
			d.removed("env", name, name, Restart)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(want.Env)) {
		value := want.Env[name]
		if old, had := have.Env[name]; had && old == value {
			continue
		}
		// A value that came from the person's environment is never spelled out.
		if own, set := os.LookupEnv(name); set && own == value {
			d.added("env", name, name, Restart)
		} else {
			d.added("env", name, name+"="+value, Restart)
		}
	}
}
