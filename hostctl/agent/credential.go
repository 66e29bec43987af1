package agent

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/google/renameio/v2"

	"github.com/limabean/limabean/firewall/gateway/control"
	"github.com/limabean/limabean/hostctl/cli"
	"github.com/limabean/limabean/hostctl/ui"
	"github.com/limabean/limabean/hostctl/vm"
)

// A credential is a key that a VM is given as a secret.
type credential struct {
	// names are the known secrets that can hold it, the preferred one first.
	names []string
	// source says how a person gets one.
	source string
}

var githubToken = credential{
	names:  []string{"GH_TOKEN"},
	source: "make one at https://github.com/settings/personal-access-tokens/new, for this repository alone, with write permission for Contents",
}

// exported returns the first of its names that this process's environment has, or "".
func (c credential) exported() string {
	if i := slices.IndexFunc(c.names, func(name string) bool { return strings.TrimSpace(os.Getenv(name)) != "" }); i >= 0 {
		return c.names[i]
	}
	return ""
}

// among returns the secret that holds the key, if there is one.
func (c credential) among(secrets []control.Secret) (control.Secret, bool) {
	if i := slices.IndexFunc(secrets, func(s control.Secret) bool { return slices.Contains(c.names, s.Name) }); i >= 0 {
		return secrets[i], true
	}
	return control.Secret{}, false
}

// A keyring is a folder of the person's alone, with a file for each key. A secret
// from there needs no variable, so the VM starts after a restart of the computer.
type keyring struct {
	app *cli.App
	dir string
	// yes says that the person wants no questions. An exported key is then not written down.
	yes bool
}

// agentKeys returns the keyring that all VMs share.
func agentKeys(a *cli.App, m *vm.Manager, yes bool) keyring {
	return keyring{a, filepath.Join(m.Store.Root(), "keys"), yes}
}

func (k keyring) file(name string) string { return filepath.Join(k.dir, name) }

func (k keyring) read(name string) string {
	data, _ := os.ReadFile(k.file(name)) // A key that can't be read is asked for again.
	return strings.TrimSpace(string(data))
}

// errNoKey means that a key could be neither found nor asked for.
var errNoKey = errors.New("there is no key")

// provide returns the patch's part that gives an edit a working secret for c. That
// is nothing if it has one. A secret that a project file has just named gets the
// keyring's file as its source, like any other.
func (k keyring) provide(ctx context.Context, e *vm.Edit, c credential, purpose string) (add []control.Secret, drop []string, err error) {
	have, has := c.among(e.Want.Secrets)
	if has && k.works(e, have) {
		if value := strings.TrimSpace(os.Getenv(have.Name)); value != "" && have.Source == "file:"+k.file(have.Name) && value != k.read(have.Name) {
			k.app.Note("%s uses the key in %s, not the one that you exported; delete that file to replace it", e.Name, k.file(have.Name))
		}
		return nil, nil, nil
	}
	argument, err := k.obtain(ctx, c, purpose)
	if err != nil {
		return nil, nil, err
	}
	if add, err = control.ParseSecrets([]string{argument}); err == nil && has && have.Name != add[0].Name {
		drop = []string{have.Name}
	} else if err == nil && has {
		add[0].Hosts = have.Hosts
	}
	return add, drop, err
}

// works reports whether the VM can keep a secret as it is.
func (k keyring) works(e *vm.Edit, s control.Secret) bool {
	switch _, had := e.Have.Secret(s.Name); s.Source {
	case "env:" + s.Name:
		// A running gateway has the variable from its start.
		return had && (e.VM.Running && !e.Restarts() || os.Getenv(s.Name) != "")
	case "file:" + k.file(s.Name):
		return k.read(s.Name) != ""
	}
	return true
}

// obtain returns a --secret argument for the key that is exported, or else saved, or else typed.
func (k keyring) obtain(ctx context.Context, c credential, purpose string) (string, error) {
	fromFile := func(name string) string { return name + "=file:" + k.file(name) }
	if name := c.exported(); name != "" {
		value := strings.TrimSpace(os.Getenv(name))
		if value == k.read(name) {
			return fromFile(name), nil
		}
		if k.yes || !k.app.Interactive() {
			return name, nil
		}
		question := fmt.Sprintf("Keep %s in %s, so that the VM starts without the variable?", name, k.file(name))
		if k.read(name) != "" {
			question = fmt.Sprintf("Put the exported %s in place of the key in %s?", name, k.file(name))
		}
		if err := k.app.Confirm(ctx, question); errors.Is(err, ui.ErrDeclined) {
			return name, nil
		} else if err != nil {
			return "", err
		}
		return fromFile(name), k.save(name, value)
	}
	if i := slices.IndexFunc(c.names, func(name string) bool { return k.read(name) != "" }); i >= 0 {
		return fromFile(c.names[i]), nil
	}
	if !k.app.Interactive() {
		return "", ui.Usage("%w for %s", errNoKey, purpose).Hint("%s\nthen export it as %s, or run this on a terminal and paste it", c.source, strings.Join(c.names, " or "))
	}
	k.app.Say("%s needs a key, which the VM can use but not read\n%s\nit will be kept in %s", purpose, c.source, k.dir)
	value, err := k.app.AskSecret(ctx, "Paste the key (it isn't shown): ")
	switch {
	case err != nil:
		return "", err
	case value == "":
		return "", ui.Usage("%w for %s", errNoKey, purpose)
	case !keyForm.MatchString(value):
		return "", ui.Usage("that is not a key").Hint("paste the key alone, with no name, quotes or spaces")
	}
	name := c.names[0]
	if strings.HasPrefix(value, "sk-ant-oat") {
		name = c.names[len(c.names)-1] // It is a subscription's token.
	}
	return fromFile(name), k.save(name, value)
}

var keyForm = regexp.MustCompile(`^[\w.~+/-]{16,}=*$`)

func (k keyring) save(name, value string) error {
	if err := os.MkdirAll(k.dir, 0o700); err != nil {
		return err
	}
	return renameio.WriteFile(k.file(name), []byte(value+"\n"), 0o600, renameio.WithTempDir(k.dir), renameio.WithStaticPermissions(0o600))
}
