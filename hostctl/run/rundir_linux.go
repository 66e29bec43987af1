package run

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// keptInRun are the folders of /run that hold people's files, not daemons' sockets.
var keptInRun = []string{"media", "secrets"}

// maxLinks is how many symbolic links the kernel follows in one path.
const maxLinks = 40

// An oldRun is the computer's /run, opened before the new one covered it.
type oldRun struct{ *os.File }

// replaceRun hides the sockets of the computer's daemons under a new /run. It
// keeps what the command needs there to find program and its other programs.
func replaceRun(program string) error {
	program, _ = exec.LookPath(program) // Init reports a missing one.
	program, _ = filepath.Abs(program)
	f, err := os.Open(runDir)
	if err != nil {
		return err
	}
	defer f.Close()
	if err := mountEmpty(runDir); err != nil {
		return err
	}
	if info, err := os.Lstat("/var/run"); err == nil && info.IsDir() {
		if err := mountEmpty("/var/run"); err != nil {
			return err
		}
	}
	old := oldRun{f}
	if err := old.restoreTop(); err != nil {
		return fmt.Errorf("filling %s: %w", runDir, err)
	}
	if dir := os.Getenv("XDG_RUNTIME_DIR"); within(dir, runDir) {
		if err := os.MkdirAll(dir, 0o700); err != nil {
			return err
		}
	}
	if err := old.restoreEnvironment(program); err != nil {
		return fmt.Errorf("keeping the programs in %s: %w", runDir, err)
	}
	return nil
}

func mountEmpty(dir string) error {
	if err := unix.Mount("tmpfs", dir, "tmpfs", unix.MS_NOSUID|unix.MS_NODEV, "mode=0755"); err != nil {
		return explainRefusal(fmt.Errorf("mounting %s: %w", dir, err))
	}
	return nil
}

// find returns a path to what was at path, which is in /run and has no link in its folders.
func (old oldRun) find(path string) string {
	return through(old.Fd(), strings.TrimPrefix(path, runDir))
}

// restoreTop restores the kept folders, and the symbolic links beside them,
// through which some systems reach their programs.
func (old oldRun) restoreTop() error {
	entries, err := old.ReadDir(0)
	for _, e := range entries {
		path := filepath.Join(runDir, e.Name())
		if e.Type() == fs.ModeSymlink {
			err = errors.Join(err, old.restoreEntry(path, false))
		} else if e.IsDir() && slices.Contains(keptInRun, e.Name()) {
			err = errors.Join(err, os.Mkdir(path, 0o755), unix.Mount(old.find(path), path, "", unix.MS_BIND|unix.MS_REC, ""))
		}
	}
	return err
}

// restoreEnvironment restores program, the programs in the PATH's folders, and
// the links that other variables name. Version managers keep such links in /run,
// and without them another program of the same name would run.
func (old oldRun) restoreEnvironment(program string) error {
	_, err := old.restore(program, true)
	for _, dir := range filepath.SplitList(os.Getenv("PATH")) {
		dir, dirErr := old.restore(dir, false)
		if err = errors.Join(err, dirErr); !within(dir, runDir) {
			continue
		}
		entries, _ := os.ReadDir(old.find(dir)) // A folder that is not there has no programs.
		for _, e := range entries {
			_, entryErr := old.restore(filepath.Join(dir, e.Name()), true)
			err = errors.Join(err, entryErr)
		}
	}
	for _, variable := range os.Environ() {
		_, value, _ := strings.Cut(variable, "=")
		for _, path := range filepath.SplitList(value) {
			if within(path, runDir, "/var/run") {
				_, pathErr := old.restore(path, false)
				err = errors.Join(err, pathErr)
			}
		}
	}
	return err
}

// restore follows an absolute path, and restores each step that is in /run. It
// returns the path with its links resolved.
func (old oldRun) restore(path string, programs bool) (resolved string, err error) {
	if !filepath.IsAbs(path) {
		return "", nil
	}
	resolved = "/"
	for rest, links := path, 0; rest != "" && links <= maxLinks; {
		var name string
		name, rest, _ = strings.Cut(rest, "/")
		next := filepath.Join(resolved, name)
		if within(next, runDir) {
			if err := old.restoreEntry(next, programs); err != nil {
				return "", err
			}
		}
		if target, err := os.Readlink(next); err != nil {
			resolved = next
		} else if rest, links = target+"/"+rest, links+1; filepath.IsAbs(target) {
			resolved = "/"
		}
	}
	return resolved, nil
}

// restoreEntry restores a link, a folder without its content, or, if asked to,
// an executable file. Sockets and all other files stay hidden.
func (old oldRun) restoreEntry(path string, programs bool) error {
	if _, err := os.Lstat(path); !errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	source := old.find(path)
	info, err := os.Lstat(source)
	switch {
	case err != nil:
		return nil // The user could not reach it outside either.
	case info.IsDir():
		return os.Mkdir(path, info.Mode().Perm()|0o700)
	case info.Mode().Type() == fs.ModeSymlink:
		target, err := os.Readlink(source)
		if err != nil {
			return err
		}
		return os.Symlink(target, path)
	case programs && info.Mode().IsRegular() && info.Mode()&0o111 != 0:
		return errors.Join(os.WriteFile(path, nil, 0o600), unix.Mount(source, path, "", unix.MS_BIND, ""))
	}
	return nil
}
