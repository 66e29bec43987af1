package local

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

	"github.com/limabean/limabean/hostctl"
	"github.com/limabean/limabean/hostctl/internal/local/uplink"
	"github.com/limabean/limabean/policy"
)

const (
	runDir     = "/run"
	resolvConf = "/etc/resolv.conf"
	hostsFile  = "/etc/hosts"
	// nameserver is where the service answers.
	nameserver = "127.0.0.2"
)

// keptInRun are the folders of /run that hold people's files, not daemons' sockets.
var keptInRun = []string{"media", "secrets"}

// prepareView makes the mounts that the command sees.
func prepareView() error {
	folder, _ := unix.Getwd() // a deleted one has no path, and needs none
	if err := unix.Mount("proc", "/proc", "proc", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, ""); err != nil {
		return explainRefusal(fmt.Errorf("mounting /proc: %w", err))
	}
	if err := replaceRun(); err != nil {
		return err
	}
	hostname, _ := os.Hostname()
	hosts, _ := os.ReadFile(hostsFile)
	// Without the file, host.lima.internal goes unnamed and nothing else is lost.
	if err := replaceFile(hostsFile, localHosts(string(hosts), hostname)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if dir := os.Getenv("XDG_RUNTIME_DIR"); within(dir, runDir) {
		if err := os.MkdirAll(dir, 0o700); err != nil {
			return err
		}
	}
	if os.Geteuid() == 0 {
		if err := protectKernel(); err != nil {
			return err
		}
	}
	return reenter(folder)
}

// reenter looks the working folder up again if it may be beneath a new mount,
// where it would still lead to all that the mount hides.
func reenter(folder string) error {
	if !within(folder, runDir, "/var/run", "/proc", "/sys") {
		return nil
	}
	before, _ := os.Stat(".")
	if after, err := os.Stat(folder); err != nil || !os.SameFile(before, after) {
		return &hostctl.Error{Err: fmt.Errorf("the command can't work in %s, which is hidden from it", folder), Hint: "change to another folder"}
	}
	return os.Chdir(folder)
}

func within(path string, folders ...string) bool {
	return slices.ContainsFunc(folders, func(f string) bool { return strings.HasPrefix(filepath.Clean(path)+"/", f+"/") })
}

// replaceRun hides the sockets of the computer's daemons under a new /run, and
// points resolv.conf, which often lives there, at the service.
func replaceRun() error {
	conf, _ := os.ReadFile(resolvConf) // replaceFile reports a missing one
	old, err := os.Open(runDir)
	if err != nil {
		return err
	}
	defer old.Close()
	if err := mountEmpty(runDir); err != nil {
		return err
	}
	if info, err := os.Lstat("/var/run"); err == nil && info.IsDir() {
		if err := mountEmpty("/var/run"); err != nil {
			return err
		}
	}
	if err := replaceFile(resolvConf, serviceResolvConf(string(conf))); err != nil {
		return err
	}
	return carryOver(old)
}

func mountEmpty(dir string) error {
	if err := unix.Mount("tmpfs", dir, "tmpfs", unix.MS_NOSUID|unix.MS_NODEV, "mode=0755"); err != nil {
		return explainRefusal(fmt.Errorf("mounting %s: %w", dir, err))
	}
	return nil
}

// carryOver gives the new /run the old one's kept folders and its symbolic
// links, through which some systems reach their programs.
func carryOver(old *os.File) error {
	entries, err := old.ReadDir(0)
	for _, e := range entries {
		from, to := fmt.Sprintf("/proc/self/fd/%d/%s", old.Fd(), e.Name()), filepath.Join(runDir, e.Name())
		if target, linkErr := os.Readlink(from); linkErr == nil {
			err = errors.Join(err, os.Symlink(target, to))
		} else if e.IsDir() && slices.Contains(keptInRun, e.Name()) {
			err = errors.Join(err, os.Mkdir(to, 0o755), unix.Mount(from, to, "", unix.MS_BIND|unix.MS_REC, ""))
		}
	}
	if err != nil {
		return fmt.Errorf("filling %s: %w", runDir, err)
	}
	return nil
}

// replaceFile mounts content over path itself, even if that is a symbolic link.
func replaceFile(path, content string) error {
	source := filepath.Join(runDir, ".limabean-"+filepath.Base(path))
	if err := os.WriteFile(source, []byte(content), 0o644); err != nil {
		return err
	}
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
	kept := "nameserver " + nameserver + "\n"
	for line := range strings.Lines(conf) {
		if words := strings.Fields(line); len(words) > 0 && slices.Contains([]string{"search", "domain", "options"}, words[0]) {
			kept += strings.Join(words, " ") + "\n"
		}
	}
	return kept
}

// localHosts keeps only the lines of a hosts file that lead nowhere outside.
// Other names must be looked up for their addresses to be admitted, and the
// uplink answers from the real file.
func localHosts(hosts, hostname string) string {
	var kept strings.Builder
	fmt.Fprintln(&kept, uplink.Gateway, policy.Host)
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
		err := unix.Mount(path, path, "", unix.MS_BIND|unix.MS_REC, "")
		if err == nil {
			err = unix.MountSetattr(unix.AT_FDCWD, path, unix.AT_RECURSIVE, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY})
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("making %s read-only: %w", path, err)
		}
	}
	return nil
}
