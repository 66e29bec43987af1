//go:build linux

package system

import (
	"context"
	"strings"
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
