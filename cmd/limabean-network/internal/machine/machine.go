//go:build linux

// Package machine gives root's set-up code its view of the guest: files below
// a root folder, accounts and system programs. Tests point it at a folder of
// their own.
package machine

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"
)

// Places that the lock and the system set-up both rely on.
const (
	// StateDir is root's folder for what outlasts a boot.
	StateDir = "/var/lib/limabean"
	// UnitDir holds the administrator's systemd units.
	UnitDir = "/etc/systemd/system"
	// LimaData is where Lima mounts the instance's boot scripts and settings.
	LimaData = "/mnt/lima-cidata"
	// Marker is the first line of the configuration files that limabean owns.
	Marker = "# Written by limabean-network; edits are overwritten.\n"
)

// commandTimeout bounds every system program, so that nothing the user holds
// open can keep root waiting for ever.
const commandTimeout = 2 * time.Minute

// A Machine is a Linux system with systemd.
type Machine struct {
	// Root is put before every path. It is empty for the running system.
	Root string
	// Run runs a program to its end. An error quotes what the program printed.
	Run func(ctx context.Context, name string, args ...string) error
}

// Local returns the running system.
func Local() *Machine { return &Machine{Run: run} }

// Path returns where the guest's absolute path is found.
func (m *Machine) Path(path string) string { return filepath.Join(m.Root, path) }

// Systemctl runs systemctl.
func (m *Machine) Systemctl(ctx context.Context, args ...string) error {
	return m.Run(ctx, "systemctl", args...)
}

// HasUnit reports whether a systemd unit is installed.
func (m *Machine) HasUnit(name string) bool {
	return m.Exists(UnitDir+"/"+name) || m.Exists("/lib/systemd/system/"+name)
}

// LimaEnv returns the NAME=VALUE lines of the named files in LimaData.
func (m *Machine) LimaEnv(files ...string) ([]string, error) {
	var env []string
	for _, file := range files {
		data, err := os.ReadFile(m.Path(LimaData + "/" + file))
		if err != nil {
			return nil, err
		}
		for line := range strings.SplitSeq(string(data), "\n") {
			if strings.Contains(line, "=") && !strings.HasPrefix(line, "#") {
				env = append(env, line)
			}
		}
	}
	return env, nil
}

func run(ctx context.Context, name string, args ...string) error {
	ctx, cancel := context.WithTimeout(ctx, commandTimeout)
	defer cancel()
	cmd := exec.CommandContext(ctx, name, args...)
	cmd.Dir = "/"
	cmd.WaitDelay = time.Second
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s %s: %w: %s", name, strings.Join(args, " "), err, strings.TrimSpace(string(out)))
	}
	return nil
}
