//go:build linux

package lock

import (
	"errors"
	"io/fs"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/limabean/limabean/cmd/limabean-network/internal/machine"
	"github.com/limabean/limabean/cmd/limabean-network/internal/machine/machinetest"
	"github.com/limabean/limabean/policy/setup"
)

const dockerGID = 999

// booted returns an unlocked guest that runs Docker.
func booted(t *testing.T) (*machinetest.Guest, *Lock) {
	g := machinetest.New(t)
	g.FinishLimaBoot("LIMA_CIDATA_MOUNTS_0_MOUNTPOINT=/mnt/host/limabean", "LIMA_CIDATA_DATAFILE_00000001_PATH="+setup.PrivateDir+"/files"+g.User.Home+"/x")
	g.Put(dockerSocket, "")
	g.Must(os.Chown(g.Path(dockerSocket), 0, dockerGID))
	g.Must(os.Chmod(g.Path(dockerSocket), 0o660))
	return g, New(g.Machine, g.User)
}

func faults(l *Lock) []string {
	var names []string
	checks, _ := l.Audit()
	for _, c := range checks {
		if !c.OK {
			names = append(names, c.Name)
		}
	}
	return names
}

func socketAccess(g *machinetest.Guest) (uid int, mode fs.FileMode) {
	info, err := os.Stat(g.Path(dockerSocket))
	g.Must(err)
	return int(info.Sys().(*syscall.Stat_t).Uid), info.Mode()
}

func runAgent(g *machinetest.Guest, seccomp string) {
	g.Put(agentProcesses, "70\n")
	g.Put("/proc/70/status", "Name:\tlima-guestagent\nUid:\t0\t0\t0\t0\nSeccomp:\t"+seccomp+"\n")
}

func TestReleaseGivesBackWhatEngageTook(t *testing.T) {
	g, l := booted(t)
	groups := g.Text("/etc/group")
	if got, want := faults(l), []string{"sudo", "groups", "sockets", "guest agent"}; !slices.Equal(got, want) {
		t.Errorf("unlocked, the faults are %v, want %v", got, want)
	}

	g.Must(l.Engage(t.Context()))
	g.Must(l.Engage(t.Context())) // Finds no groups to leave, and must not forget the first ones.
	if got := faults(l); got != nil || !l.Engaged() {
		t.Errorf("locked: faults %v, engaged %v", got, l.Engaged())
	}
	if left, _ := g.Groups(g.User); !slices.Equal(left, []machine.Group{{Name: "video", GID: 44}}) {
		t.Errorf("the locked user is in %v", left)
	}
	if uid, mode := socketAccess(g); uid != 0 || mode != 0o600 {
		t.Errorf("locked, Docker's socket has owner %d and mode %v", uid, mode)
	}

	g.Must(l.Release(t.Context()))
	if g.Text(sudoers) != machinetest.Sudoers || g.Text("/etc/group") != groups || l.Engaged() {
		t.Errorf("released, but engaged is %v with:\n%s%s", l.Engaged(), g.Text(sudoers), g.Text("/etc/group"))
	}
	if uid, _ := socketAccess(g); uid != g.User.UID {
		t.Errorf("released, Docker's socket has owner %d", uid)
	}
}

func TestAuditShowsDamageAndEngageRepairsIt(t *testing.T) {
	type guest = *machinetest.Guest
	for name, test := range map[string]struct {
		fault  string
		damage func(guest)
	}{
		"rules removed": {"sudo", func(g guest) { g.Put(sudoers, machinetest.Sudoers) }},
		"later grant":   {"sudo", func(g guest) { g.Put(sudoers, g.Text(sudoers)+"agent ALL=(ALL) ALL\n") }},
		"rules edited":  {"sudo", func(g guest) { g.Put(sudoers, strings.Replace(g.Text(sudoers), "!ALL", "ALL", 1)) }},
		"group joined":  {"groups", func(g guest) { g.Must(g.Run(t.Context(), "gpasswd", "--add", "agent", "lxd")) }},
		"socket opened": {"sockets", func(g guest) { g.Must(os.Chmod(g.Path(dockerSocket), 0o666)) }},
		"socket given":  {"sockets", func(g guest) { g.Must(os.Chown(g.Path(dockerSocket), g.User.UID, 0)) }},
		"socket open to an old shell's group": {"sockets", func(g guest) {
			g.Put("/proc/80/status", "Uid:\t4321\t4321\t4321\t4321\nGroups:\t27 999 4321\n")
			g.Must(os.Chmod(g.Path(dockerSocket), 0o660))
		}},
		"socket unit edited": {"sockets", func(g guest) { g.Put(dropIn(dockerUnit), "") }},
		"agent unit edited":  {"guest agent", func(g guest) { g.Put(dropIn(agentUnit), "") }},
		"agent unconfined":   {"guest agent", func(g guest) { runAgent(g, "0") }},
	} {
		t.Run(name, func(t *testing.T) {
			g, l := booted(t)
			g.Before = func(line string) error {
				if line == "systemctl restart "+agentUnit {
					runAgent(g, "2")
				}
				return nil
			}
			g.Must(l.Engage(t.Context()))
			test.damage(g)
			for range 2 { // The first audit must not repair.
				if got := faults(l); !slices.Equal(got, []string{test.fault}) {
					t.Errorf("the faults are %v, want %s", got, test.fault)
				}
			}
			g.Must(l.Engage(t.Context()))
			if got := faults(l); got != nil {
				t.Errorf("after a repair the faults are %v", got)
			}
		})
	}
}

func TestSocketOfAGroupThatTheUserLacksIsNoFault(t *testing.T) {
	g, l := booted(t)
	g.Must(l.Engage(t.Context()))
	g.Put("/proc/80/status", "Uid:\t4321\t4321\t4321\t4321\nGroups:\t4321\n")
	g.Put("/proc/81/status", "Uid:\t5\t5\t5\t5\nGroups:\t999\n")
	g.Must(os.Chmod(g.Path(dockerSocket), 0o660))
	if got := faults(l); got != nil {
		t.Errorf("the faults are %v", got)
	}
}

func TestAuditFindsLimaSettingsThatLeadToRoot(t *testing.T) {
	type guest = *machinetest.Guest
	for name, test := range map[string]struct {
		fault  string
		change func(guest)
	}{
		"real home used": {"boot scripts", func(g guest) { g.Must(os.RemoveAll(g.Path(setup.DecoyHome))) }},
		"user script":    {"boot scripts", func(g guest) { g.Put(userScript+"/00000001", "true") }},
		"data in home":   {"boot scripts", func(g guest) { g.FinishLimaBoot("LIMA_CIDATA_DATAFILE_00000002_PATH=/home/agent.guest/.config/x") }},
		"yq in home":     {"boot scripts", func(g guest) { g.FinishLimaBoot("LIMA_CIDATA_YQ_PROVISION_00000002_PATH=/home/agent.guest/x.json") }},
		"mount in home":  {"mounts", func(g guest) { g.FinishLimaBoot("LIMA_CIDATA_MOUNTS_1_MOUNTPOINT=/home/agent.guest/my app") }},
		"mount in tmp": {"", func(g guest) {
			g.Put("/tmp/project/file", "")
			g.Must(os.Chmod(g.Path("/tmp"), 0o777|fs.ModeSticky))
			g.Must(os.Chown(g.Path("/tmp/project"), g.User.UID, g.User.GID))
			g.FinishLimaBoot("LIMA_CIDATA_MOUNTS_1_MOUNTPOINT=/tmp/project")
		}},
	} {
		t.Run(name, func(t *testing.T) {
			g, l := booted(t)
			test.change(g)
			g.Must(l.Engage(t.Context()))
			if got := strings.Join(faults(l), ","); got != test.fault {
				t.Errorf("the faults are %q, want %q", got, test.fault)
			}
		})
	}
}

func TestOneFailureDoesNotSpareTheOtherWays(t *testing.T) {
	g, l := booted(t)
	busy := errors.New("cannot lock /etc/group")
	g.Before = func(line string) error {
		if strings.HasPrefix(line, "gpasswd") {
			return busy
		}
		return nil
	}
	if err := l.Engage(t.Context()); !errors.Is(err, busy) {
		t.Errorf("got %v", err)
	}
	if got := faults(l); !slices.Equal(got, []string{"groups"}) {
		t.Errorf("the faults are %v", got)
	}
}
