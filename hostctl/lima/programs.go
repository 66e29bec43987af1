package lima

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/limabean/limabean/hostctl/internal/hostpath"
	"github.com/limabean/limabean/hostctl/store"
)

// HostCommand is exec.CommandContext for every program that limabean runs on this
// computer. Neither the program nor one that it looks for in turn comes from a
// folder that a VM can write. Callers add variables by appending to Env.
func HostCommand(ctx context.Context, name string, args ...string) *exec.Cmd {
	return HostCommandIn(ctx, os.Environ(), name, args...)
}

// HostCommandIn is HostCommand with environ in place of this process's environment.
func HostCommandIn(ctx context.Context, environ []string, name string, args ...string) *exec.Cmd {
	w := writableByGuests()
	environ = w.clean(environ)
	path, err := w.lookPath(environ, name)
	cmd := exec.CommandContext(ctx, path, args...)
	cmd.Env, cmd.Err = environ, err
	return cmd
}

// LookPath returns the program that HostCommand would run.
func LookPath(name string) (string, error) {
	w := writableByGuests()
	return w.lookPath(w.clean(os.Environ()), name)
}

// GuestsCanWrite reports whether any VM can change the file or folder at path.
func GuestsCanWrite(path string) bool { return writableByGuests().hold(path) }

// guestFolders are folders that guests can write.
type guestFolders []os.FileInfo

// writableByGuests finds the writable mounts of limabean's VMs, without running any program.
func writableByGuests() (w guestFolders) {
	s, err := store.Open()
	if err != nil {
		return nil // Without a home there are no VMs.
	}
	settings := wayTo(s.Root())
	for _, mounts := range storedMounts(s) {
		for _, m := range mounts {
			// No VM is started with limabean's own settings writable. Counting such a
			// mount would hide the whole home, and with it the way to say so.
			if info, err := os.Stat(m.Location); err == nil && m.Writable && !(guestFolders{info}).meet(settings) {
				w = append(w, info)
			}
		}
	}
	return w
}

// wayTo returns the file at path and every folder that leads to it, through links too.
func wayTo(path string) (way []os.FileInfo) {
	target, passed := hostpath.Resolve(path)
	for _, step := range slices.Compact(append(passed, target)) {
		if info, err := os.Stat(step); err == nil {
			way = append(way, info)
		}
	}
	return way
}

func (w guestFolders) meet(way []os.FileInfo) bool {
	return slices.ContainsFunc(way, func(step os.FileInfo) bool {
		return slices.ContainsFunc(w, func(folder os.FileInfo) bool { return os.SameFile(step, folder) })
	})
}

// hold reports whether a guest could change the file at path, or where the path leads.
func (w guestFolders) hold(path string) bool { return len(w) > 0 && w.meet(wayTo(path)) }

// helperPrograms are those that limactl and git look for on PATH. A folder
// elsewhere may have a link of such a name that leads into a mount.
var helperPrograms = []string{"limactl", "git", "git-lfs", "ssh", "ssh-keygen", "qemu-img", "qemu-system-x86_64", "qemu-system-aarch64"}

// searchable reports whether programs may be looked for in dir. A relative
// folder is refused, because it moves with the working folder.
func (w guestFolders) searchable(dir string) bool {
	return filepath.IsAbs(dir) && !w.hold(dir) && !slices.ContainsFunc(helperPrograms, func(name string) bool {
		_, err := os.Readlink(filepath.Join(dir, name))
		return err == nil && w.hold(filepath.Join(dir, name))
	})
}

// pathWord matches a word of a variable's value that may be a path.
var pathWord = regexp.MustCompile(`[^\s:=,;"']*/[^\s:=,;"']*`)

// leadsIn reports whether a variable's value names a file that a guest can write.
func (w guestFolders) leadsIn(value string) bool {
	// The whole value counts too, for a path with spaces.
	return len(w) > 0 && strings.Contains(value, "/") && slices.ContainsFunc(append(pathWord.FindAllString(value, -1), value), func(path string) bool {
		if _, err := os.Lstat(path); err != nil && !filepath.IsAbs(path) && !strings.HasPrefix(path, ".") {
			return false // It is some other text with a slash, such as a token or a time zone.
		}
		return w.hold(path)
	})
}

// clean returns environ without what leads into the folders. Every variable is
// judged, since no list could have all those that name a program, a library or a
// file of settings. A search path loses only the folders in question.
func (w guestFolders) clean(environ []string) []string {
	kept := []string{} // To exec, nil would mean this process's environment.
	for _, variable := range environ {
		name, value, _ := strings.Cut(variable, "=")
		if name == "PATH" || strings.HasSuffix(name, "PATH") && len(w) > 0 {
			if dirs := slices.DeleteFunc(filepath.SplitList(value), func(dir string) bool { return !w.searchable(dir) }); len(dirs) > 0 {
				kept = append(kept, name+"="+strings.Join(dirs, ":"))
			}
		} else if !w.leadsIn(value) {
			kept = append(kept, variable)
		}
	}
	return kept
}

// searchPath returns the folders of environ's PATH.
func searchPath(environ []string) (dirs []string) {
	for _, variable := range environ {
		if value, ok := strings.CutPrefix(variable, "PATH="); ok {
			dirs = filepath.SplitList(value)
		}
	}
	return dirs
}

func (w guestFolders) lookPath(environ []string, name string) (string, error) {
	if filepath.IsAbs(name) {
		return name, nil // One of limabean's own programs, which checkMounts guards.
	}
	for _, dir := range searchPath(environ) {
		if path, err := exec.LookPath(filepath.Join(dir, name)); err == nil && !w.hold(path) {
			return path, nil
		}
	}
	return name, &exec.Error{Name: name, Err: exec.ErrNotFound}
}
