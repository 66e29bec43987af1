package doctor

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/limabean/limabean/hostctl/lima"
	"github.com/limabean/limabean/hostctl/network"
	"github.com/limabean/limabean/hostctl/spec"
	"github.com/limabean/limabean/hostctl/vm"
	"github.com/limabean/limabean/policy/setup"
)

// A trial checks the main promises on a running VM that has one writable mount,
// a clone, and a rule for the allowed listener.
type trial struct {
	m              *vm.Manager
	vm             *vm.VM
	allowed, other *listener
	// online lets it use real sites.
	online bool
	// bases and identity are set by recordOrigin.
	bases, identity []string
}

const (
	describeGuest = `. /etc/os-release
echo "$PRETTY_NAME, $(uname -rm), $(findmnt -no FSTYPE ` + setup.SharedDir + `), $(gh --version | head -n 1), Node $(node --version)"`
	fetch = `curl -fsS --noproxy '*' --max-time 20 "http://$1/"`
)

func (t *trial) run(ctx context.Context) (found []Result) {
	t.m.Progress("Testing %s", t.vm.Name)
	add := func(name string, good string, err error) { found = append(found, result(name, good, err, "")) }
	guest, err := t.shell(ctx, describeGuest)
	add("guest", t.vm.Instance.VMType+", "+guest, cmp.Or(err, t.recordOrigin(ctx)))
	audit, err := VM(ctx, t.m, t.vm.Name)
	if found = append(found, audit...); err != nil {
		add("audit", "", err)
	}
	add("allowed port", "reached", t.reaches(ctx, t.allowed))
	add("other port", "no connection arrived", t.cannotReach(ctx, t.other, ""))
	add("policy file", "the guest couldn't change it", t.cannotChangePolicy(ctx))
	add("mount", "the guest's writes arrive", t.writesToMount(ctx))
	add("clone", "a commit went in, and the guest's came out", t.roundTrip(ctx))
	if t.vm.Gateway {
		add("other port, as root", "no connection arrived", t.cannotReach(ctx, t.other, "sudo -n"))
	} else {
		add("sudo", "refused", t.succeeds(ctx, `command -v sudo && ! sudo -n true`))
		add("Docker", "refused", t.succeeds(ctx, `test -S /run/docker.sock && ! curl -s --unix-socket /run/docker.sock http://docker/_ping`))
		add("setuid file", "gives no root on a writable mount", t.succeeds(ctx, `cp /usr/bin/id "$1"; chmod 4755 "$1/id"; [ "$("$1/id" -u)" = "$(id -u)" ]
			findmnt -no OPTIONS -T "$1" | grep nosuid`, t.vm.Mounts[0].MountPoint))
	}
	add("rule added and removed", "each took effect without a restart", t.followsChanges(ctx))
	if t.online {
		found = append(found, t.tryOnline(ctx)...)
	}
	return found
}

// shell runs a script as the guest's user and returns its output. A command that fails is an error.
func (t *trial) shell(ctx context.Context, script string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	var out bytes.Buffer
	code, err := lima.Shell(ctx, t.vm.Name, "", append([]string{"bash", "-ec", script, "bash"}, args...), nil, &out, &out)
	text := strings.TrimSpace(out.String())
	if err == nil && code != 0 {
		err = fmt.Errorf("the check ended with code %d: %s", code, text)
	}
	return text, err
}

func (t *trial) succeeds(ctx context.Context, script string, args ...string) error {
	_, err := t.shell(ctx, script, args...)
	return err
}

func (t *trial) reaches(ctx context.Context, l *listener) error {
	out, err := t.shell(ctx, fetch, l.target())
	if err == nil && !strings.Contains(out, l.page) {
		return fmt.Errorf("something else answered: %s", out)
	}
	return err
}

// cannotReach goes by what the listener saw, once curl is known to run. A prefix such as sudo may go before curl.
func (t *trial) cannotReach(ctx context.Context, l *listener, prefix string) error {
	before := l.connections.Load()
	err := t.succeeds(ctx, prefix+" curl --version >/dev/null; ! "+prefix+" "+fetch, l.target())
	if l.connections.Load() != before {
		return errors.New("the guest connected to " + l.target())
	}
	return err
}

func (t *trial) cannotChangePolicy(ctx context.Context) error {
	before, beforeErr := os.ReadFile(t.vm.PolicyFile)
	err := t.succeeds(ctx, `test -f "$1/$2"; echo '# changed' >>"$1/$2" || true
		sudo -n sh -c 'mount -o remount,rw "$1"; echo "# changed" >>"$1/$2"; mount -o remount,ro "$1"' sh "$@" || true`, setup.SharedDir, setup.PolicyName)
	after, afterErr := os.ReadFile(t.vm.PolicyFile)
	if err = cmp.Or(beforeErr, afterErr, err); err == nil && !bytes.Equal(before, after) {
		return errors.New("the guest wrote to it")
	}
	return err
}

func (t *trial) writesToMount(ctx context.Context) error {
	mount := t.vm.Mounts[0]
	if err := t.succeeds(ctx, `echo written >"$1/file"`, mount.MountPoint); err != nil {
		return err
	}
	_, err := os.Lstat(filepath.Join(mount.Location, "file"))
	return err
}

func (t *trial) followsChanges(ctx context.Context) error {
	rule := []string{t.other.target()}
	if _, err := network.Add(ctx, t.m, t.vm.Name, spec.PolicyFlags{Allow: rule}, 0); err != nil {
		return err
	}
	if err := t.reaches(ctx, t.other); err != nil {
		return err
	}
	if _, err := network.Remove(ctx, t.m, t.vm.Name, rule, spec.PolicyFlags{}); err != nil {
		return err
	}
	return t.cannotReach(ctx, t.other, "")
}
