//go:build linux

package system

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/limabean/limabean/cmd/limabean-network/internal/machine"
)

// repairMounts mounts the host's folders that have a space in their path.
// cloud-init writes them to fstab unescaped, and Lima mends that only on vz.
func (g *guest) repairMounts(ctx context.Context) error {
	old, err := g.Read("/etc/fstab")
	if err != nil {
		return err
	}
	var text strings.Builder
	for line := range strings.Lines(old) {
		fields := strings.Split(line, "\t")
		if len(fields) == 6 && fields[2] == "9p" && strings.Contains(fields[3], "comment=cloudconfig") {
			fields[1] = strings.ReplaceAll(fields[1], " ", `\040`)
		}
		text.WriteString(strings.Join(fields, "\t"))
	}
	if text.String() == old {
		return nil
	}
	if _, err := g.Write("/etc/fstab", text.String(), 0o644); err != nil {
		return err
	}
	return g.Run(ctx, "mount", "--all", "--types", "9p")
}

// ownMountParents gives the user the folders of their home that root made on the
// way to a mount point. It runs before anything of the user's has.
func (g *guest) ownMountParents(u machine.User) error {
	fstab, err := g.Read("/etc/fstab")
	for line := range strings.Lines(fstab) {
		fields := strings.Split(line, "\t")
		if len(fields) != 6 || !strings.Contains(fields[3], "comment=cloudconfig") {
			continue
		}
		// An adopted VM's user may have planted a link, which an os.Root doesn't follow out of the home.
		point, inHome := strings.CutPrefix(strings.ReplaceAll(fields[1], `\040`, " "), u.Home+"/")
		for dir := filepath.Dir(point); inHome && dir != "."; dir = filepath.Dir(dir) {
			home, openErr := os.OpenRoot(g.Path(u.Home))
			if openErr != nil {
				return openErr
			}
			if info, statErr := home.Lstat(dir); statErr == nil && info.IsDir() && info.Sys().(*syscall.Stat_t).Uid == 0 {
				err = errors.Join(err, home.Lchown(dir, u.UID, u.GID))
			}
			home.Close()
		}
	}
	return err
}
