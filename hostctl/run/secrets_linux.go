package run

import (
	"context"
	"maps"
	"net/url"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/limabean/limabean/firewall/gateway/control"
	"github.com/limabean/limabean/hostctl/lima"
	"github.com/limabean/limabean/hostctl/spec"
	"github.com/limabean/limabean/policy"
	"github.com/limabean/limabean/policy/setup"
)

// prepareSecrets returns the gateway's file and what the command needs for it. A
// run's policy never changes, so one that reads no request gets no authority.
func prepareSecrets(s spec.Environment, f *policy.File) (file []byte, env setup.Environment, err error) {
	if len(s.Secrets) == 0 && !f.At(time.Now()).Reads() {
		return nil, control.NewEnvironment(s.Env, nil, ""), nil
	}
	return s.Prepare(nil, bundleFile)
}

// commandEnviron returns this process's environment with no secret's value and no
// proxy, which the gateway follows in the command's place, and with all of env.
func commandEnviron(s spec.Environment, env setup.Environment) []string {
	variables := maps.Clone(env.Variables)
	if len(env.Git) > 0 {
		// This is how `git -c` reaches its children. Unlike GIT_CONFIG_KEY_0, its name
		// gets past agents that drop each variable whose name has KEY in it.
		const name = "GIT_CONFIG_PARAMETERS"
		list := valueOf(variables, name)
		for _, setting := range env.Git {
			list += " '" + strings.ReplaceAll(setting.Key+"="+setting.Value, "'", `'\''`) + "'"
		}
		variables[name] = strings.TrimSpace(list)
	}
	environ := slices.DeleteFunc(s.Environ(), func(variable string) bool {
		name, _, _ := strings.Cut(variable, "=")
		_, replaced := variables[name]
		return replaced || control.IsProxyVariable(name)
	})
	for _, name := range slices.Sorted(maps.Keys(variables)) {
		environ = append(environ, name+"="+variables[name])
	}
	return environ
}

// valueOf returns the value that a variable has in variables, or else in this process.
func valueOf(variables map[string]string, name string) string {
	if value, ok := variables[name]; ok {
		return value
	}
	return os.Getenv(name)
}

// nextInURL has each character that can follow a part of a repository's URL.
const nextInURL = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_./~"

// keepHTTPS undoes the person's settings that make git turn a secret's https URLs
// into ssh, which would go without the token. No setting can remove another, but
// git takes the rewrite with the longest prefix. So for each of theirs, this gives
// rewrites that are one character longer and change nothing.
func keepHTTPS(ctx context.Context, secrets []control.Secret) (settings []setup.GitSetting) {
	if len(secrets) == 0 {
		return nil
	}
	// It fails if there is no git, or no such setting.
	list, _ := lima.HostCommand(ctx, "git", "config", "--null", "--get-regexp", `^url\..*\.(push)?insteadof$`).Output()
	done := map[string]bool{}
	for entry := range strings.SplitSeq(string(list), "\x00") {
		key, prefix, _ := strings.Cut(entry, "\n")
		u, err := url.Parse(prefix)
		if err != nil || u.Scheme != "https" || strings.HasPrefix(key, "url.http") || !slices.ContainsFunc(secrets, func(s control.Secret) bool {
			return slices.Contains(s.Hosts, policy.Name(u.Hostname()))
		}) {
			continue
		}
		if kind := key[strings.LastIndexByte(key, '.'):]; !done[prefix+kind] && len(done) < maxRewrites {
			done[prefix+kind] = true
			for _, c := range nextInURL {
				settings = append(settings, setup.GitSetting{Key: "url." + prefix + string(c) + kind, Value: prefix + string(c)})
			}
		}
	}
	return settings
}

// maxRewrites keeps the settings within the 128 KiB that Linux allows a variable.
const maxRewrites = 12

// coverSources puts each secret's placeholder over the file that is its source.
func (v *view) coverSources(s spec.Environment, env setup.Environment) {
	for _, secret := range s.Secrets {
		if path, isFile := strings.CutPrefix(secret.Source, "file:"); isFile {
			// The service refuses what isn't a regular file, and the command never starts.
			if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() {
				v.Files[behindLinks(path)] = env.Variables[secret.Name] + "\n"
				v.Pinned = append(v.Pinned, path)
			}
		}
	}
}
