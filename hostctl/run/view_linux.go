package run

import (
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/limabean/limabean/hostctl/ui"
	"github.com/limabean/limabean/policy"
	"github.com/limabean/limabean/policy/setup"
)

const (
	runDir     = "/run"
	ownDir     = runDir + "/.limabean"
	resolvConf = "/etc/resolv.conf"
	hostsFile  = "/etc/hosts"
)

// A view is what init needs to know to make the mounts that the command sees.
type view struct {
	Program    string
	SSHConfigs []string // from [sshConfigs]
	// Scratch are folders that get an empty one in their place, for the command to write in.
	Scratch []string
	// Files has, by path, the content of new files in those and in ownDir, and of files to cover.
	Files map[string]string
	// Hidden are folders that look empty, and ReadOnly are files and folders that can't be changed.
	Hidden, ReadOnly []string
	// Pinned are paths that must go on leading where they do.
	Pinned        []string
	NestedSandbox bool // from [Config]
}

func (v view) prepare() error {
	folder, _ := unix.Getwd() // a deleted one has no path, and needs none
	if err := unix.Mount("proc", "/proc", "proc", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, ""); err != nil {
		return explainRefusal(fmt.Errorf("mounting /proc: %w", err))
	}
	conf, _ := os.ReadFile(resolvConf) // It often lives in /run. replaceFile reports a missing one.
	if err := replaceRun(v.Program); err != nil {
		return err
	}
	// Pins don't hold against a nested sandbox, and Codex's fails to start beside their hidden view.
	if !v.NestedSandbox {
		if err := pin(v.Pinned); err != nil {
			return fmt.Errorf("protecting limabean's files: %w", err)
		}
	}
	if err := replaceFile(resolvConf, serviceResolvConf(string(conf))); err != nil {
		return err
	}
	hostname, _ := os.Hostname()
	hosts, _ := os.ReadFile(hostsFile)
	// Without the file, host.lima.internal goes unnamed and nothing else is lost.
	if err := replaceFile(hostsFile, localHosts(string(hosts), hostname)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	for _, path := range v.SSHConfigs {
		// ssh will name a file that it can't use, and other commands don't need it.
		if content, err := os.ReadFile(path); err == nil {
			_ = replaceFile(path, string(content))
		}
	}
	if err := errors.Join(v.mountFiles(), v.mountProtections()); err != nil {
		return err
	}
	if !v.NestedSandbox {
		if err := forbidMountNamespaces(); err != nil {
			return err
		}
	}
	if os.Geteuid() == 0 {
		if err := protectKernel(); err != nil {
			return err
		}
	}
	return reenter(folder, slices.Concat(v.Scratch, v.Hidden, v.ReadOnly))
}

func (v view) mountFiles() error {
	for _, dir := range v.Scratch {
		if err := mountEmpty(dir); err != nil {
			return err
		}
	}
	for path, content := range v.Files {
		var err error
		if within(path, ownDir) || within(path, v.Scratch...) {
			err = os.WriteFile(path, []byte(content), 0o644)
		} else {
			err = replaceFile(path, content)
		}
		// One that was in /run is hidden already.
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

// reenter looks the working folder up again if it may be beneath a new mount,
// where it would still lead to all that the mount hides.
func reenter(folder string, mounted []string) error {
	if !within(folder, append(mounted, runDir, "/var/run", "/proc", "/sys")...) {
		return nil
	}
	before, _ := os.Stat(".")
	if after, err := os.Stat(folder); err != nil || !os.SameFile(before, after) {
		return ui.Failure("the command can't work in %s, which is hidden from it", folder).Hint("change to another folder")
	}
	return os.Chdir(folder)
}

func within(path string, folders ...string) bool {
	return slices.ContainsFunc(folders, func(f string) bool { return strings.HasPrefix(filepath.Clean(path)+"/", f+"/") })
}

// replaceFile mounts content over path. The new file belongs to the user.
func replaceFile(path, content string) error {
	source := filepath.Join(ownDir, "files", path)
	if err := errors.Join(os.MkdirAll(filepath.Dir(source), 0o755), os.WriteFile(source, []byte(content), 0o644)); err != nil {
		return err
	}
	return mountOver(path, source)
}

// mountOver mounts source on path itself, even if that is a symbolic link.
func mountOver(path, source string) error {
	tree, err := unix.OpenTree(unix.AT_FDCWD, source, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
	if err == nil {
		defer unix.Close(tree)
		err = unix.MoveMount(tree, "", unix.AT_FDCWD, path, unix.MOVE_MOUNT_F_EMPTY_PATH)
	}
	if err != nil {
		return fmt.Errorf("mounting over %s: %w", path, err)
	}
	return nil
}

// serviceResolvConf keeps the computer's search domains and options.
func serviceResolvConf(conf string) string {
	kept := "nameserver " + setup.HostAddr.String() + "\n"
	for line := range strings.Lines(conf) {
		if words := strings.Fields(line); len(words) > 0 && slices.Contains([]string{"search", "domain", "options"}, words[0]) {
			kept += strings.Join(words, " ") + "\n"
		}
	}
	return kept
}

// localHosts keeps only the lines of a hosts file that lead nowhere outside.
// Other names must be looked up for their addresses to be admitted, and the
// service answers from the real file.
func localHosts(hosts, hostname string) string {
	var kept strings.Builder
	fmt.Fprintln(&kept, setup.HostAddr, policy.Host)
	for line := range strings.Lines(hosts) {
		if words := strings.Fields(line); len(words) > 1 {
			if a, err := netip.ParseAddr(words[0]); err == nil && (a.IsLoopback() || a.IsUnspecified()) {
				fmt.Fprintln(&kept, strings.Join(words, " "))
			}
		}
	}
	if _, err := policy.ParseName(hostname); err == nil && !slices.Contains(strings.Fields(kept.String()), hostname) {
		fmt.Fprintln(&kept, "127.0.0.1", hostname)
	}
	return kept.String()
}

// protectKernel makes read-only the kernel's settings, which root can write
// with no capability, merely as their owner.
func protectKernel() error {
	for _, path := range []string{"/proc/sys", "/proc/sysrq-trigger", "/sys"} {
		if err := makeReadOnly(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("making %s read-only: %w", path, err)
		}
	}
	return nil
}
