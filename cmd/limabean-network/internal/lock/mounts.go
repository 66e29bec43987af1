//go:build linux

package lock

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
)

const (
	fstab     = "/etc/fstab"
	mountInfo = "/proc/self/mountinfo"
)

// The host decides what owner and mode a file on its mounts has, and vz reports
// whoever asks as the owner. So a setuid file or a device there could give root.
var safeOptions = []string{"nosuid", "nodev"}

var unescapeMountPoint = strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`).Replace

// A hostMount is one of the host's folders, with the options of its mount point.
type hostMount struct {
	point   string
	options []string
}

func isHostType(filesystem string) bool { return filesystem == "9p" || filesystem == "virtiofs" }

func within(path, dir string) bool { return path == dir || strings.HasPrefix(path, dir+"/") }

// missingOptions returns the safeOptions that are not among options.
func missingOptions(options []string) []string {
	return slices.DeleteFunc(slices.Clone(safeOptions), func(o string) bool { return slices.Contains(options, o) })
}

// hostMounts leaves out the mounts that a later one covers, since no path leads to them.
func (l *Lock) hostMounts() (mounts []hostMount, err error) {
	text, err := l.m.Read(mountInfo)
	for line := range strings.Lines(text) {
		before, after, _ := strings.Cut(line, " - ")
		fields := strings.Split(before, " ")
		if filesystem, _, _ := strings.Cut(after, " "); len(fields) >= 6 && isHostType(filesystem) {
			point := unescapeMountPoint(fields[4])
			mounts = slices.DeleteFunc(mounts, func(m hostMount) bool { return within(m.point, point) })
			mounts = append(mounts, hostMount{point, strings.Split(fields[5], ",")})
		}
	}
	return mounts, err
}

// restrictMounts gives every host mount the safeOptions. They stay until the
// next start, when cloud-init writes fstab anew.
func (l *Lock) restrictMounts(ctx context.Context) error {
	fstabErr := l.restrictFstab()
	mounts, err := l.hostMounts()
	for _, m := range mounts {
		if missing := missingOptions(m.options); len(missing) > 0 {
			// A bind remount changes only the mount point's options, and works while it is in use.
			options := strings.Join(slices.Concat([]string{"remount", "bind"}, m.options, missing), ",")
			err = errors.Join(err, l.m.Run(ctx, "mount", "-o", options, "none", m.point))
		}
	}
	return errors.Join(fstabErr, err)
}

// restrictFstab covers what Lima's boot scripts mount on vz, while the user's
// jobs already run: they take the options from fstab. cloud-init separates its
// fields with tabs, and leaves the spaces in a mount point unescaped.
func (l *Lock) restrictFstab() error {
	old, err := l.m.Read(fstab)
	var text strings.Builder
	for line := range strings.Lines(old) {
		fields := strings.Split(line, "\t")
		if len(fields) == 6 && isHostType(fields[2]) {
			options := strings.Split(fields[3], ",")
			fields[3] = strings.Join(append(options, missingOptions(options)...), ",")
		}
		text.WriteString(strings.Join(fields, "\t"))
	}
	if err == nil && text.String() != old {
		_, err = l.m.Write(fstab, text.String(), 0o644)
	}
	return err
}

func (l *Lock) auditMountOptions() error {
	mounts, err := l.hostMounts()
	for _, m := range mounts {
		if missing := missingOptions(m.options); len(missing) > 0 {
			return fmt.Errorf("%s is mounted without %s", m.point, strings.Join(missing, " and "))
		}
	}
	return err
}

// onWritableHostMount reports whether path is in a folder that the host lets the guest change.
func (l *Lock) onWritableHostMount(path string) (writable bool) {
	mounts, _ := l.hostMounts() // auditMountOptions reports the error.
	for _, m := range mounts {
		if within(path, m.point) {
			writable = slices.Contains(m.options, "rw")
		}
	}
	return writable
}
