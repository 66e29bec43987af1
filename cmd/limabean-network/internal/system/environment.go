//go:build linux

package system

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/limabean/limabean/cmd/limabean-network/internal/machine"
	"github.com/limabean/limabean/policy/setup"
)

const (
	// variablesFile sorts last, so that no other file of profile.d overrides it.
	variablesFile = "/etc/profile.d/zz-limabean-env.sh"
	pamVariables  = "/etc/security/pam_env.conf"
	gitInclude    = "/etc/limabean/gitconfig"
	gitWrapper    = "/usr/local/bin/git"
)

// maxPAMValue keeps a line within the 1,024 bytes that pam_env reads.
const maxPAMValue = 900

var (
	variableName = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]*$`)
	// pamValue matches the values that pam_env takes as they are.
	pamValue = regexp.MustCompile(`^[A-Za-z0-9 %+,./:;=?_~-]+$`)
	gitKey   = regexp.MustCompile(`^([A-Za-z0-9-]+)(?:\.(.+))?\.([A-Za-z][A-Za-z0-9-]*)$`)
)

// configureEnvironment makes the guest's variables, git settings and trusted
// authority those of env, and removes any that env no longer has.
func (g *guest) configureEnvironment(ctx context.Context, u machine.User, env setup.Environment) error {
	return errors.Join(g.setVariables(guestVariables(env)), g.setGit(env.Git), g.setTrust(ctx, u, env))
}

// guestVariables returns env's variables, and Java's if there are roots to trust.
func guestVariables(env setup.Environment) map[string]string {
	variables := map[string]string{}
	maps.Copy(variables, env.Variables)
	if env.Certificate != "" {
		variables[javaVariable] = strings.TrimSpace(javaOptions(trustDir) + " " + variables[javaVariable])
	}
	return variables
}

// setVariables writes for login shells, which every `limabean ssh` starts. PAM
// gives the plain values to the rest: cron, ssh without a login shell, zsh and fish.
func (g *guest) setVariables(variables map[string]string) (err error) {
	var shell, pam strings.Builder
	for _, name := range slices.Sorted(maps.Keys(variables)) {
		if !variableName.MatchString(name) {
			err = errors.Join(err, fmt.Errorf("%q is not a variable's name", name))
			continue
		}
		value := variables[name]
		fmt.Fprintf(&shell, "export %s='%s'\n", name, strings.ReplaceAll(value, "'", `'\''`))
		if len(value) <= maxPAMValue && pamValue.MatchString(value) {
			fmt.Fprintf(&pam, "%s DEFAULT=\"%s\"\n", name, value)
		}
	}
	return errors.Join(err, g.setOwnFile(variablesFile, shell.String()), g.SetBlock(pamVariables, pam.String(), 0o644))
}

// setGit keeps its settings apart from those in /etc/gitconfig, which the user may change.
func (g *guest) setGit(settings []setup.GitSetting) error {
	var text strings.Builder
	for _, s := range settings {
		key := gitKey.FindStringSubmatch(s.Key)
		if key == nil {
			return fmt.Errorf("%q is not a git setting's name", s.Key)
		}
		section := key[1]
		if key[2] != "" {
			section += ` "` + gitEscaper.Replace(key[2]) + `"`
		}
		fmt.Fprintf(&text, "[%s]\n\t%s = \"%s\"\n", section, key[3], gitEscaper.Replace(s.Value))
	}
	const include = "\n[include]\n\tpath = " + gitInclude + "\n" // git passes over a missing file.
	system, err := g.Read("/etc/gitconfig")
	if err == nil && len(settings) > 0 && !strings.Contains(system, include) {
		_, err = g.Write("/etc/gitconfig", system+include, 0o644)
	}
	if g.Exists("/usr/bin/git") {
		err = errors.Join(err, g.setWrapper(gitWrapper, fmt.Sprintf(embedded("git.sh"), gitInclude)))
	}
	return errors.Join(err, g.setOwnFile(gitInclude, text.String()))
}

// setOwnFile writes a file that is limabean's alone, or removes it if text is empty.
func (g *guest) setOwnFile(path, text string) (err error) {
	if text == "" {
		_, err = g.Remove(path)
	} else {
		_, err = g.Write(path, machine.Marker+text, 0o644)
	}
	return err
}
