package run

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/limabean/limabean/hostctl/internal/hostpath"
	"github.com/limabean/limabean/hostctl/lima"
	"github.com/limabean/limabean/hostctl/store"
)

// protect keeps from the command all that decides what a sandbox allows. It hides
// limabean's and Lima's folders, which also hold keys and sockets, and makes their
// programs read-only.
func (v *view) protect() {
	s, err := store.Open()
	if err != nil {
		return // Without a home, limabean has no folders.
	}
	limaHome, _ := lima.Home()
	for _, dir := range []string{s.Root(), limaHome} {
		// The command could fill a missing one. If it can't be made here, it can't be there.
		if os.MkdirAll(dir, 0o700) == nil {
			v.Hidden, v.Pinned = append(v.Hidden, behindLinks(dir)), append(v.Pinned, dir)
		}
	}
	cache, _ := os.UserCacheDir() // Lima keeps the images of new VMs there.
	for _, path := range append(lima.GuardedPaths(s), filepath.Join(cache, "lima")) {
		if target := existing(path); len(target) > 0 && !within(target[0], v.Hidden...) {
			path, _ = filepath.Abs(path)
			v.ReadOnly, v.Pinned = append(v.ReadOnly, target[0]), append(v.Pinned, path)
		}
	}
}

// mountProtections comes after the other mounts, which may be of files in the hidden folders.
func (v view) mountProtections() error {
	var errs []error
	failed := func(what, path string, err error) {
		// What was in /run is hidden already.
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			errs = append(errs, fmt.Errorf("%s %s: %w", what, path, err))
		}
	}
	for _, path := range v.ReadOnly {
		failed("protecting", path, makeReadOnly(path))
	}
	for _, dir := range v.Hidden {
		failed("hiding", dir, unix.Mount("tmpfs", dir, "tmpfs", unix.MS_RDONLY|unix.MS_NOSUID|unix.MS_NODEV, "mode=0700"))
	}
	return errors.Join(errs...)
}

func makeReadOnly(path string) error {
	if err := unix.Mount(path, path, "", unix.MS_BIND|unix.MS_REC, ""); err != nil {
		return err
	}
	return unix.MountSetattr(unix.AT_FDCWD, path, unix.AT_RECURSIVE, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY})
}

// pin keeps the command from renaming or removing any folder or link on the way to
// the paths, after which it could put its own files there. Linux refuses both for
// a mount point. The mounts are made in a second, hidden view of the files, since
// in the command's own they would make renames between ordinary folders fail.
func pin(paths []string) error {
	const side, emptyDir, emptyFile = ownDir + "/pins", ownDir + "/empty", ownDir + "/empty-file"
	if err := errors.Join(os.MkdirAll(side, 0o700), os.Mkdir(emptyDir, 0o500), os.WriteFile(emptyFile, nil, 0o400)); err != nil {
		return err
	}
	steps := map[string]bool{}
	for _, path := range paths {
		addSteps(steps, path)
	}
	if err := unix.Mount("/", side, "", unix.MS_BIND|unix.MS_REC, ""); err != nil {
		return err
	}
	// A mount hides all below it, so the longest paths come first.
	for _, step := range slices.SortedFunc(maps.Keys(steps), func(a, b string) int { return cmp.Compare(len(b), len(a)) }) {
		cover := emptyFile
		if info, err := os.Lstat(side + step); err != nil {
			continue // It was in /run.
		} else if info.IsDir() {
			cover = emptyDir
		}
		if err := mountOver(side+step, cover); err != nil {
			return err
		}
	}
	return mountOver(side, emptyDir)
}

// addSteps adds each entry that the kernel passes on its way to path, the links included.
func addSteps(steps map[string]bool, path string) {
	for _, path := range hostpath.Ancestors(filepath.Clean(path)) {
		dir, _ := hostpath.Resolve(filepath.Dir(path))
		step := filepath.Join(dir, filepath.Base(path))
		if steps[step] || step == "/" {
			continue
		}
		steps[step] = true
		if target, err := os.Readlink(step); err == nil && filepath.IsAbs(target) {
			addSteps(steps, target)
		} else if err == nil {
			addSteps(steps, filepath.Join(dir, target))
		}
	}
}
