package words

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/limabean/limabean/hostctl/internal/report"
	"github.com/limabean/limabean/hostctl/internal/settings"
)

var settingsCodes = codes{
	settings.MountOnce:           "give only one of them",
	settings.MountHere:           "for the current folder, writable: --mount .:w",
	settings.MountExisting:       "give an existing folder as DIR, or as DIR:w to make it writable",
	settings.MountParent:         "mount the folder that holds it",
	settings.MountLess:           "mount a narrower folder, or leave out :w",
	settings.MountElsewhere:      "mount it elsewhere, with a template's mountPoint",
	settings.RenameFolder:        "rename the folder",
	settings.RenameOrMountParent: "rename the folder, or mount one above it",
	settings.RestoreFolder:       "a guest can plant such a link through a writable mount; put the folder back",
	settings.DropMount:           "remove the other mount at {}",
	settings.DropMountType:       "remove the mountType setting",
	settings.DropPlain:           "remove `plain: true`",
	settings.DropOrUnlock:        "remove that, or leave the VM unlocked",
	settings.DropNetworks:        "take `networks` out of the template",
	settings.UsePortFlag:         "take those `portForwards` out of the template, and use --port",
	settings.RestoreGateway:      "put them back with: limabean rebuild {} --keep-disk",
	settings.UseLinux:            "use a Linux image with systemd",
	settings.OmitTemplate:        "for the default VM, leave --template out",
	settings.SELinuxEnforcing:    "SELinux is enforcing; QEMU can use the mounted folders once they are labelled:",

	settings.ForwardsAgent:    "ssh.forwardAgent lets the VM use your ssh keys",
	settings.ForwardsX11:      "ssh.forwardX11 lets the VM use your display",
	settings.SharesProxy:      "proxy settings go into the VM, and an allowed proxy reaches any site",
	settings.HasNetworks:      "networks lets other machines connect to the VM, and get replies",
	settings.HasDisks:         "additionalDisks can carry data to other VMs",
	settings.HasBlockDevice:   "blockDevices gives the VM this computer's {}",
	settings.UnknownField:     "limabean doesn't know the field {}, and can't tell what it lets the VM do",
	settings.SystemContainerd: "containerd.system runs a container service as root",
	settings.UserContainerd:   "containerd.user has root write into the user's home at every boot",
	settings.CopiesToHost:     "copyToHost lets the VM write {} on this computer",
	settings.AnsibleStep:      "an ansible provision step runs on this computer at every start",
	settings.RootStep:         "a {} provision step runs as root at every boot",
	settings.UserStep:         "a user provision step has root write into the user's home at every boot",
	settings.HoldsLimaHome:    "{} holds Lima's home, with the ssh key and the disk of every VM",
	settings.ReverseForward:   "a reverse port forward lets the VM use the socket {}",
	settings.SocketForward:    "the VM's socket {} is forwarded to this computer",
	settings.PublicForward:    "a port forward on {} lets other machines connect to the VM",
	settings.UsersMountPoint:  "the mount point {} is in a folder that the user can write",
	settings.UsersFile:        "root writes {} at every boot, in a folder that the user can write",
}

func settingsText(m report.Message) string {
	switch m := m.(type) {
	case settings.ExtraMount:
		return m.Location + " is mounted " + access(m.Writable)
	case settings.Weaknesses:
		return bullets(texts(m))
	case settings.Weakened:
		return "these settings weaken the sandbox of " + m.VM + when(len(m.Sources) > 0, " (see "+strings.Join(m.Sources, ", ")+")") + ":\n" + Text(m.Found)
	case settings.MountRenamed:
		return m.Folder + " appears in the VM as " + m.MountPoint + ": Lima can't use its name for a mount point"
	case settings.MountTypeDropped:
		return fmt.Sprintf("using the driver's default mount type in place of %s, because %v", m.Type, m.Why)
	case settings.AlsoFrom:
		return "Lima also takes settings from " + strings.Join(m, " and ")
	case settings.Labels:
		return labelCommands(m)
	}
	return ""
}

func access(writable bool) string {
	if writable {
		return "writable"
	}
	return "read-only"
}

func labelCommands(dirs []string) string {
	var lines []string
	for _, dir := range dirs {
		// semanage takes a regular expression, and refuses a space in it.
		pattern := strings.ReplaceAll(selinuxSpecial.ReplaceAllString(dir, `\$0`), " ", `\x20`)
		lines = append(lines,
			"  sudo semanage fcontext -a -t svirt_home_t "+Quote(pattern+"(/.*)?"),
			"  sudo restorecon -Rv "+Quote(dir))
	}
	return strings.Join(lines, "\n")
}

// A dot is left as it is: it matches itself, and the path stays readable.
var selinuxSpecial = regexp.MustCompile(`[\\+*?()|\[\]{}^$]`)
