package run

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/limabean/limabean/hostctl/spec"
	"github.com/limabean/limabean/policy/setup"
)

// bundleFile is the command's file of trusted roots, in its own /run.
const bundleFile = runDir + "/.limabean/roots.pem"

// systemBundles are where Debian, Fedora, openSUSE and Alpine keep their roots.
var systemBundles = []string{setup.GuestBundle, "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem"}

// commandEnviron returns this process's environment with no secret's value, and with all of env.
func commandEnviron(s spec.Environment, env setup.Environment) []string {
	variables := maps.Clone(env.Variables)
	if len(env.Git) > 0 {
		// This is how `git -c` reaches its children. Unlike GIT_CONFIG_KEY_0, its name
		// gets past agents that drop each variable whose name has KEY in it.
		const name = "GIT_CONFIG_PARAMETERS"
		list := os.Getenv(name)
		for _, setting := range env.Git {
			list += " '" + strings.ReplaceAll(setting.Key+"="+setting.Value, "'", `'\''`) + "'"
		}
		variables[name] = strings.TrimSpace(list)
	}
	environ := slices.DeleteFunc(s.Environ(), func(variable string) bool {
		name, _, _ := strings.Cut(variable, "=")
		_, replaced := variables[name]
		return replaced
	})
	for _, name := range slices.Sorted(maps.Keys(variables)) {
		environ = append(environ, name+"="+variables[name])
	}
	return environ
}

// bundle returns the run's authority after the roots that clients trust outside:
// the system's, and those that the variables being replaced have named.
func bundle(env setup.Environment) string {
	if env.Certificate == "" {
		return ""
	}
	var paths []string
	if i := slices.IndexFunc(systemBundles, func(path string) bool { _, err := os.Stat(path); return err == nil }); i >= 0 {
		paths = append(paths, systemBundles[i])
	}
	for name, value := range env.Variables {
		if value == bundleFile {
			paths = append(paths, os.Getenv(name))
		}
	}
	slices.Sort(paths)
	var text strings.Builder
	for _, path := range slices.Compact(paths) {
		if roots, err := os.ReadFile(path); err == nil {
			text.WriteString(string(roots) + "\n")
		}
	}
	return text.String() + env.Certificate
}

// sourceFiles returns, by path, the placeholder that covers each file that is a source.
func sourceFiles(s spec.Environment, env setup.Environment) map[string]string {
	covers := map[string]string{}
	for _, secret := range s.Secrets {
		if path, isFile := strings.CutPrefix(secret.Source, "file:"); isFile {
			// The service refuses what isn't a regular file, and the command never starts.
			path, _ = filepath.EvalSymlinks(path)
			if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() {
				covers[path] = env.Variables[secret.Name] + "\n"
			}
		}
	}
	return covers
}
