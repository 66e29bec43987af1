//go:build linux

// Package machinetest makes guests in temporary folders, for tests of root's
// code that must leave the real system alone.
package machinetest

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/limabean/limabean/cmd/limabean-network/internal/machine"
	"github.com/limabean/limabean/policy/setup"
)

// Sudoers is a new Guest's /etc/sudoers.
const Sudoers = "root ALL=(ALL:ALL) ALL\n%sudo ALL=(ALL:ALL) NOPASSWD:ALL\n@includedir /etc/sudoers.d\n"

// A Guest is a Machine whose system programs are stand-ins: they are recorded,
// and those that edit accounts edit the Guest's files.
type Guest struct {
	*machine.Machine
	User machine.User
	// Calls are the command lines run so far.
	Calls []string
	// Before, if set, sees each command line first. Its error is the command's.
	Before func(line string) error
	t      *testing.T
}

// New returns a guest whose user, "agent", is in the sudo and docker groups.
// Files get other owners, so the test is skipped unless it runs as root.
func New(t *testing.T) *Guest {
	t.Helper()
	if os.Geteuid() != 0 {
		t.Skip("needs root, to give files to another user")
	}
	g := &Guest{t: t, User: machine.User{Name: "agent", UID: 4321, GID: 4321, Home: "/home/agent.guest"}}
	root, err := os.MkdirTemp("", "guest") // Unlike t.TempDir, the user can be let in.
	g.Must(err)
	t.Cleanup(func() { os.RemoveAll(root) })
	g.Machine = &machine.Machine{Root: root, Run: g.run}
	g.Must(os.Chmod(root, 0o755))
	g.Put("/etc/passwd", "root:x:0:0::/root:/bin/sh\nagent:x:4321:4321::/home/agent.guest:/bin/sh\n")
	g.Put("/etc/group", "root:x:0:\nsudo:x:27:agent\nvideo:x:44:agent\nlxd:x:998:\ndocker:x:999:other,agent\nagent:x:4321:\n")
	g.Put("/etc/sudoers", Sudoers)
	g.Must(os.MkdirAll(g.Path(g.User.Home), 0o755))
	g.Must(os.Chown(g.Path(g.User.Home), g.User.UID, g.User.GID))
	g.Must(os.MkdirAll(g.Path("/var/log"), 0o755))
	return g
}

// FinishLimaBoot leaves what Lima's boot scripts do, with settings added to lima.env.
func (g *Guest) FinishLimaBoot(settings ...string) {
	g.Put(machine.LimaData+"/lima.env", strings.Join(append(settings, "LIMA_CIDATA_HOME="+g.User.Home), "\n"))
	g.Put(machine.LimaData+"/param.env", "PARAM_colour=deep blue\n")
	g.Put(machine.LimaData+"/etc_environment", "#LIMA-START\nLIMA_CIDATA_HOME="+setup.DecoyHome+"\n#LIMA-END\n")
	g.Put(setup.DecoyHome+"/.profile", "# Lima BEGIN\n")
	g.Put("/run/lima-boot-done", "iid-1\n")
}

// Must ends the test on an error.
func (g *Guest) Must(err error) {
	g.t.Helper()
	if err != nil {
		g.t.Fatal(err)
	}
}

// Put writes a file.
func (g *Guest) Put(path, text string) {
	g.t.Helper()
	_, err := g.Write(path, text, 0o644)
	g.Must(err)
}

// Text returns a file's text, which is empty if there is no such file.
func (g *Guest) Text(path string) string {
	g.t.Helper()
	text, err := g.Read(path)
	g.Must(err)
	return text
}

// Ran reports whether a command line that starts with prefix was run.
func (g *Guest) Ran(prefix string) bool {
	return slices.ContainsFunc(g.Calls, func(line string) bool { return strings.HasPrefix(line, prefix) })
}

func (g *Guest) run(ctx context.Context, name string, args ...string) error {
	line := name + " " + strings.Join(args, " ")
	g.Calls = append(g.Calls, line)
	if g.Before != nil {
		if err := g.Before(line); err != nil {
			return err
		}
	}
	switch name {
	case "gpasswd":
		g.setMember(args[2], args[1], args[0] == "--add")
	case "useradd":
		g.Put("/etc/passwd", g.Text("/etc/passwd")+args[len(args)-1]+":x:990:990::/nonexistent:/usr/sbin/nologin\n")
	case "sudo":
		return exec.CommandContext(ctx, "false").Run()
	case "runuser":
		ids := []string{fmt.Sprint("--reuid=", g.User.UID), fmt.Sprint("--regid=", g.User.GID), "--clear-groups"}
		return machine.Local().Run(ctx, "setpriv", append(ids, args[2:]...)...)
	}
	return nil
}

func (g *Guest) setMember(group, user string, member bool) {
	lines := strings.Split(g.Text("/etc/group"), "\n")
	for i, line := range lines {
		if row := strings.Split(line, ":"); row[0] == group {
			members := slices.DeleteFunc(strings.Split(row[3], ","), func(m string) bool { return m == user || m == "" })
			if member {
				members = append(members, user)
			}
			lines[i] = strings.Join(append(row[:3], strings.Join(members, ",")), ":")
		}
	}
	g.Put("/etc/group", strings.Join(lines, "\n"))
}
