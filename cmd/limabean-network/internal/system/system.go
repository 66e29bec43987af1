//go:build linux

// Package system is what root does in a VM: it builds bases, installs the
// service, and keeps the lock and the DNS settings in line with the policy.
//
// At every boot, a script in the Lima instance has systemd run the boot command
// from the host's mount, and hold back every ordinary unit until the policy is
// in force. From then on audit, which systemd runs when the policy changes,
// calls apply. A VM behind a gateway has no service and no lock, so boot only
// brings its environment up to date. In a builder, boot also schedules
// provision, which installs everything and then clears the disk of its identity.
package system

import (
	"context"
	"embed"
	"errors"
	"io"
	"io/fs"
	"log"
	"os"
	"slices"
	"time"

	"github.com/gofrs/flock"

	"github.com/limabean/limabean/cmd/limabean-network/internal/machine"
	"github.com/limabean/limabean/learn/api"
	"github.com/limabean/limabean/policy/setup"
)

const (
	policyFile = setup.SharedDir + "/" + setup.PolicyName
	setupFile  = setup.SharedDir + "/" + setup.SetupName
	stateFile  = machine.StateDir + "/system.json"
)

//go:embed files
var files embed.FS

// embedded returns a file of the files folder.
func embedded(name string) string {
	data, err := files.ReadFile("files/" + name)
	if err != nil {
		panic(err)
	}
	return string(data)
}

// state is what the guest remembers between boots.
type state struct {
	Version int    `json:"version"`
	User    string `json:"user"`
	// Ready means that the user's settings have been written once.
	Ready bool `json:"ready"`
	// GitRevision is that of the git settings last applied.
	GitRevision int `json:"git_revision,omitempty"`
	// Gateway is from the last set-up file that could be read.
	Gateway bool `json:"gateway,omitempty"`
}

// A statusClient calls the running limabean-network serve.
type statusClient interface {
	Status(context.Context) (api.Status, error)
	Reload(context.Context) (api.Status, error)
}

// A guest is the VM that root is working on.
type guest struct {
	*machine.Machine
	service statusClient
	log     *log.Logger
	// deleteTable removes the service's rules from the kernel.
	deleteTable func() error
	// self is the running binary.
	self string
	// retry is the wait between attempts to bring the policy into force.
	retry time.Duration
}

func localGuest(stderr io.Writer) *guest {
	return &guest{
		Machine:     machine.Local(),
		service:     api.NewClient(setup.Socket),
		log:         log.New(stderr, "limabean: ", 0),
		deleteTable: deleteTable,
		self:        "/proc/self/exe",
		retry:       5 * time.Second,
	}
}

func (g *guest) readState() (state, error) {
	s := state{Version: setup.FormatVersion}
	if err := g.ReadJSON(stateFile, &s); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return s, err
	}
	return s, nil
}

// readSetup returns what the host asks for, with the computer's roots among those of its environment.
func (g *guest) readSetup() (want setup.Setup, err error) {
	err = g.ReadJSON(setupFile, &want)
	want.Environment.Trust(want.Roots, setup.GuestBundle)
	return want, err
}

// user returns the VM's user, as boot recorded it.
func (g *guest) user() (machine.User, error) {
	s, err := g.readState()
	if err != nil {
		return machine.User{}, err
	}
	if s.User == "" {
		return machine.User{}, errors.New("this machine was not set up by limabean up")
	}
	return g.User(s.User)
}

// present returns those of the units that are installed.
func (g *guest) present(units ...string) []string {
	return slices.DeleteFunc(slices.Clone(units), func(unit string) bool { return !g.HasUnit(unit) })
}

// makeDirs creates root's folders for this boot.
func (g *guest) makeDirs() error {
	return errors.Join(
		os.MkdirAll(g.Path(setup.RootDir), 0o755),
		os.MkdirAll(g.Path(setup.DecoyHome), 0o700),
		os.Chmod(g.Path(setup.PrivateDir), 0o700),
	)
}

// exclusively runs f while no other process changes or audits the lock. The
// file is out of the user's reach, so the user can't hold it.
func (g *guest) exclusively(f func() error) error {
	if err := g.makeDirs(); err != nil {
		return err
	}
	file := flock.New(g.Path(setup.PrivateDir + "/apply.lock"))
	if err := file.Lock(); err != nil {
		return err
	}
	defer file.Close()
	return f()
}

// asUser runs a shell script as the user, with args as $1 and so on. Root
// never touches a path in the user's home itself.
func (g *guest) asUser(ctx context.Context, u machine.User, script string, args ...string) error {
	return g.Run(ctx, "runuser", append([]string{"--user", u.Name, "--", "/bin/sh", "-ec", script, "sh"}, args...)...)
}
