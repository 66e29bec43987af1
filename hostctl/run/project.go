package run

import (
	"errors"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/limabean/limabean/firewall/gateway/control"
	"github.com/limabean/limabean/hostctl/cli"
	"github.com/limabean/limabean/hostctl/internal/hostpath"
	"github.com/limabean/limabean/hostctl/lima"
	"github.com/limabean/limabean/hostctl/project"
	"github.com/limabean/limabean/hostctl/spec"
	"github.com/limabean/limabean/hostctl/store"
	"github.com/limabean/limabean/policy"
)

// A place is the project that holds the current folder, and limabean's files. Either may be nil.
type place struct {
	project *project.Project
	store   *store.Store
}

func findPlace() (place, error) {
	s, err := store.Open()
	if err != nil {
		return place{}, nil // Without a home, flags still make a run.
	}
	if _, err := project.CurrentDir(); err != nil {
		return place{store: s}, nil // A deleted folder is in no project.
	}
	p, err := project.Find(s)
	if errors.Is(err, project.ErrNone) {
		err = nil
	}
	return place{p, s}, err
}

// rules returns the project's rules, once they are approved for run.
func (p place) rules(a *cli.App, cmd *cobra.Command, yes bool) (*policy.File, error) {
	if p.project == nil || !p.project.HasRules() {
		return nil, cli.UsageError(cmd, "say what the command may reach, with --allow, --read, --push, --deny, --offline, --policy or --learn, or in %s", project.FileName)
	}
	return p.project.RunPolicy(cmd.Context(), p.store, func(changes spec.Changes) ([]policy.Rule, error) {
		return a.ReviewProject(cmd.Context(), "changes to what commands may reach, for "+p.project.Source+":", changes, yes, "Run with these rules?")
	})
}

// addSecrets adds to s the secrets that the project names, where this computer has
// a value for them and no flag says otherwise. That needs no approval, since the
// command could read the value itself. It then checks all the sources.
func (p place) addSecrets(a *cli.App, cmd *cobra.Command, s *spec.Environment, yes bool) error {
	if p.store == nil {
		return nil
	}
	names, err := p.secretNames(a, cmd, yes)
	if err != nil {
		return err
	}
	secrets, err := control.ParseSecrets(names)
	if err != nil {
		return err
	}
	for _, secret := range secrets {
		_, given := s.Secret(secret.Name)
		_, plain := s.Env[secret.Name]
		if !given && !plain && (strings.TrimSpace(os.Getenv(secret.Name)) != "" || p.takeFileSource(&secret)) {
			s.Secrets = append(s.Secrets, secret)
		}
	}
	return lima.CheckSources(p.store, s.Secrets)
}

// takeFileSource gives a secret the file that it has in the project's VM, if it has one.
func (p place) takeFileSource(secret *control.Secret) bool {
	if p.project == nil {
		return false
	}
	name, err := p.project.VMName(p.store)
	if err != nil {
		return false
	}
	def, _ := p.store.Load(name)
	if def == nil {
		return false
	}
	inVM, _ := def.Secret(secret.Name)
	path, isFile := strings.CutPrefix(inVM.Source, "file:")
	// The command sees none of limabean's own files, and is not to gain the use of one unasked.
	if _, err := os.Stat(path); !isFile || err != nil || hostpath.Within(path, p.store.Root()) {
		return false
	}
	*secret = inVM
	return true
}

// secretNames returns the secrets that the project names. A command can edit or
// delete the file, so each is remembered, and is given up only with a person's yes.
func (p place) secretNames(a *cli.App, cmd *cobra.Command, yes bool) (names []string, err error) {
	cwd, err := project.CurrentDir()
	if err != nil {
		return nil, nil
	}
	for _, dir := range hostpath.Ancestors(cwd) {
		path := strings.TrimSuffix(p.store.RunApproval(dir), ".json") + ".secrets.json"
		record, err := store.LoadApproval(path)
		if err != nil {
			return nil, err
		}
		var was, now []string
		if record != nil {
			was = record.Secrets
		}
		if p.project != nil && p.project.Dir == dir {
			now = p.project.Secrets
		} else if _, err := os.Lstat(dir + "/" + project.FileName); err == nil && p.project != nil {
			// The folder is in an inner project. The outer one's secrets stay as they were.
			now = was
		}
		var dropped spec.Changes
		for _, name := range spec.Except(was, now) {
			dropped = append(dropped, spec.Change{Removed: true, Key: "secret", Value: name, Warnings: []string{"commands will see its real value"}})
		}
		if err := a.Review(cmd.Context(), "changes to the secrets of the project in "+dir+":", dropped, yes, "Run without them?"); err != nil {
			return nil, err
		}
		if !slices.Equal(was, now) {
			if err := p.store.SaveApproval(path, store.Approval{Dir: dir, Machine: store.Machine{Secrets: now}}); err != nil {
				return nil, err
			}
		}
		names = append(names, now...)
	}
	return names, nil
}
