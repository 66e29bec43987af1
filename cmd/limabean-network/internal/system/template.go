//go:build linux

package system

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/limabean/limabean/cmd/limabean-network/internal/machine"
	"github.com/limabean/limabean/policy/setup"
)

// runningScript is a script's place while it runs: /run is mounted noexec.
const runningScript = machine.StateDir + "/script"

// scripts returns the template's scripts of one mode, "system" or "user".
func (p *provisioner) scripts(mode string) []step {
	var steps []step
	for i, path := range p.Glob(setup.ScriptsDir + "/*." + mode) {
		steps = append(steps, step{
			name: fmt.Sprintf("%s script %d", mode, i+1),
			run: func(ctx context.Context) error {
				text, err := p.Read(path)
				if err != nil {
					return err
				}
				return p.runScript(ctx, text, mode == "user")
			},
		})
	}
	return steps
}

// installers returns the steps in which the user installs tools.
func (p *provisioner) installers(scripts map[string]string) []step {
	var steps []step
	for _, name := range slices.Sorted(maps.Keys(scripts)) {
		steps = append(steps, step{"installing " + name, func(ctx context.Context) error { return p.runScript(ctx, "#!/bin/sh -e\n"+scripts[name], true) }})
	}
	return steps
}

func (p *provisioner) runScript(ctx context.Context, text string, asUser bool) error {
	if !strings.HasPrefix(text, "#!") {
		text = "#!/bin/bash -e\n" + text
	}
	// The last value wins, and lima.env has the user's real home.
	env, err := p.LimaEnv("etc_environment", "param.env", "lima.env")
	if err != nil {
		return err
	}
	if _, err := p.Write(runningScript, text, 0o700); err != nil {
		return err
	}
	script := p.Path(runningScript)
	defer os.Remove(script)
	if !asUser {
		return p.runLogged(ctx, append(env, "LIMA_CIDATA_MNT="+machine.LimaData), script)
	}
	if err := os.Chown(script, p.user.UID, p.user.GID); err != nil {
		return err
	}
	env = append(slices.Concat(p.env, env), fmt.Sprintf("XDG_RUNTIME_DIR=/run/user/%d", p.user.UID))
	names := make([]string, len(env))
	for i, variable := range env {
		names[i], _, _ = strings.Cut(variable, "=")
	}
	return p.runLogged(ctx, env, "runuser", "--login", "--whitelist-environment="+strings.Join(names, ","), "--command="+script, p.user.Name)
}

// runLogged runs a program for as long as it takes, with its output in the log.
func (p *provisioner) runLogged(ctx context.Context, env []string, name string, args ...string) error {
	cmd := exec.CommandContext(ctx, name, args...)
	cmd.Dir = "/"
	cmd.Env = slices.Concat([]string{"PATH=" + os.Getenv("PATH"), "HOME=/root", "USER=root", "LANG=C.UTF-8", "DEBIAN_FRONTEND=noninteractive", "NEEDRESTART_SUSPEND=1"}, p.env, env)
	cmd.Stdout, cmd.Stderr = p.output, p.output
	return cmd.Run()
}

// prepareFiles sets the PATH and puts the template's files in place.
// Nothing of the user's has run yet, so root can trust the paths.
func (p *provisioner) prepareFiles(context.Context) error {
	if err := p.configurePath(); err != nil || !p.Exists(setup.FilesDir) {
		return err
	}
	return fs.WalkDir(os.DirFS(p.Path(setup.FilesDir)), ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		return p.placeFile("/" + path)
	})
}

// placeFile copies a file from setup.FilesDir to path, with its owner and mode.
func (p *provisioner) placeFile(path string) error {
	var stat syscall.Stat_t
	text, err := p.Read(setup.FilesDir + path)
	if err := errors.Join(err, syscall.Stat(p.Path(setup.FilesDir+path), &stat)); err != nil {
		return err
	}
	if err := mkdirLikeParent(filepath.Dir(p.Path(path))); err != nil {
		return err
	}
	if _, err := p.Write(path, text, fs.FileMode(stat.Mode).Perm()); err != nil {
		return err
	}
	return os.Chown(p.Path(path), int(stat.Uid), int(stat.Gid))
}

// mkdirLikeParent creates dir and its missing parents, with the owner of the
// nearest folder that exists.
func mkdirLikeParent(dir string) error {
	if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := mkdirLikeParent(filepath.Dir(dir)); err != nil {
		return err
	}
	var parent syscall.Stat_t
	if err := errors.Join(syscall.Stat(filepath.Dir(dir), &parent), os.Mkdir(dir, 0o755)); err != nil {
		return err
	}
	return os.Chown(dir, int(parent.Uid), int(parent.Gid))
}
