package run

import (
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/limabean/limabean/hostctl/ui"
)

// forbidMountNamespaces makes the pins hold. Linux guards only the mount points of a
// process's own mount namespace, so from one without the pins the command could
// rename what they protect. The limit belongs to the run's user namespace, and counts
// those beneath it too. It also stops init's own open_tree, so it comes after the mounts.
func forbidMountNamespaces() error {
	if err := os.WriteFile("/proc/sys/user/max_mnt_namespaces", []byte("0"), 0); err != nil {
		return fmt.Errorf("forbidding mount namespaces: %w", err)
	}
	return nil
}

// watchPaths is for a command that may have mount namespaces. The function that it
// returns, to be called once, fails if any of the paths leads elsewhere by then.
func watchPaths(paths []string) (check func() error) {
	var files []*os.File
	for _, path := range paths {
		// While a file is open, no new one can get its inode's number.
		if f, err := os.OpenFile(path, unix.O_PATH, 0); err == nil {
			files = append(files, f)
		}
	}
	return func() error {
		var moved []string
		for _, f := range files {
			before, _ := f.Stat()
			if now, err := os.Stat(f.Name()); err != nil || !os.SameFile(before, now) {
				moved = append(moved, f.Name())
			}
			f.Close()
		}
		if len(moved) == 0 {
			return nil
		}
		return ui.Failure("%s was moved or replaced while the command ran", strings.Join(moved, " and ")).
			Hint("if you didn't do that, the command did: put the old one back before you use limabean or Lima again")
	}
}
