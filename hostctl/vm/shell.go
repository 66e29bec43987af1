package vm

import (
	"cmp"
	"context"
	"io"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/limabean/limabean/hostctl/internal/hostpath"
	"github.com/limabean/limabean/hostctl/lima"
)

// Streams are a command's standard input, output and error.
type Streams struct {
	In       io.Reader
	Out, Err io.Writer
	// Clipboard lets the guest use the clipboard and the file transfers of an output that is a terminal.
	Clipboard bool
}

// Shell runs a command in the VM's login shell, or the shell itself if there is
// none, and returns its exit code. As with ssh, the words are joined by spaces
// and the guest's shell reads the result. It starts in the current folder if
// that is mounted, and otherwise in the VM's clone or the guest's home.
func (m *Manager) Shell(ctx context.Context, name string, command []string, s Streams) (exit int, err error) {
	vm, err := m.FindUsable(ctx, name)
	if err != nil {
		return 0, err
	}
	cwd, _ := os.Getwd() // a deleted folder matches no mount
	dir, line := guestFolder(vm.Mounts, cwd), strings.Join(command, " ")
	if repo, ok := vm.Workspace(); ok && vm.def.Cloned && dir == "" {
		// Lima would refuse to log in once the clone had been deleted.
		line = "cd ~/" + repo.GuestDir() + "\n" + cmp.Or(line, `exec "$SHELL" -l`)
	}
	var argv []string
	if line != "" || len(command) > 0 {
		// Lima quotes each word for a login shell; eval undoes that, once.
		argv = []string{"eval", " " + line}
	}
	s, finish, err := s.filtered()
	if err != nil {
		return 0, err
	}
	defer finish()
	return lima.Shell(ctx, name, dir, argv, s.In, s.Out, s.Err)
}

// FindUsable is Find, but fails unless the VM is running and ready.
func (m *Manager) FindUsable(ctx context.Context, name string) (*VM, error) {
	vm, err := m.Find(ctx, name)
	if err != nil {
		return nil, err
	}
	return vm, vm.Usable()
}

// guestFolder returns where the guest sees dir, through the innermost mount
// that holds it, or "" if none does.
func guestFolder(mounts []Mount, dir string) string {
	dir, err := filepath.EvalSymlinks(dir)
	if err != nil || !filepath.IsAbs(dir) {
		return ""
	}
	for _, outer := range hostpath.Ancestors(dir) {
		for _, m := range mounts {
			if hostpath.Same(outer, m.Location) {
				return path.Join(m.MountPoint, strings.TrimPrefix(dir, outer))
			}
		}
	}
	return ""
}
