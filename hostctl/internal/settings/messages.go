package settings

import (
	"github.com/limabean/limabean/hostctl/internal/lima"
	"github.com/limabean/limabean/hostctl/internal/report"
)

// Advice on settings that are refused.
const (
	MountOnce           report.Code = "mount-once"
	MountHere           report.Code = "mount-here"
	MountExisting       report.Code = "mount-existing"
	MountParent         report.Code = "mount-parent"
	MountLess           report.Code = "mount-less"
	CloneOrMount        report.Code = "clone-or-mount"
	MountElsewhere      report.Code = "mount-elsewhere"
	RenameFolder        report.Code = "rename-folder"
	RenameOrMountParent report.Code = "rename-or-mount-parent"
	RestoreFolder       report.Code = "restore-folder"
	DropMount           report.Code = "drop-mount"
	DropMountType       report.Code = "drop-mount-type"
	DropPlain           report.Code = "drop-plain"
	DropOrUnlock        report.Code = "drop-or-unlock"
	DropNetworks        report.Code = "drop-networks"
	UsePortFlag         report.Code = "use-port-flag"
	RestoreGateway      report.Code = "restore-gateway"
	UseLinux            report.Code = "use-linux"
	OmitTemplate        report.Code = "omit-template"
	SELinuxEnforcing    report.Code = "se-linux-enforcing"
)

// The settings that weaken a sandbox.
const (
	ForwardsAgent    report.Code = "forwards-agent"
	ForwardsX11      report.Code = "forwards-x11"
	SharesProxy      report.Code = "shares-proxy"
	HasNetworks      report.Code = "has-networks"
	HasDisks         report.Code = "has-disks"
	HasBlockDevice   report.Code = "has-block-device"
	UnknownField     report.Code = "unknown-field"
	SystemContainerd report.Code = "system-containerd"
	UserContainerd   report.Code = "user-containerd"
	CopiesToHost     report.Code = "copies-to-host"
	AnsibleStep      report.Code = "ansible-step"
	RootStep         report.Code = "root-step"
	UserStep         report.Code = "user-step"
	HoldsLimaHome    report.Code = "holds-lima-home"
	ReverseForward   report.Code = "reverse-forward"
	SocketForward    report.Code = "socket-forward"
	PublicForward    report.Code = "public-forward"
	UsersMountPoint  report.Code = "users-mount-point"
	UsersFile        report.Code = "users-file"
)

// ExtraMount is the weakness of a mount that no flag asked for.
type ExtraMount lima.Mount

// Weaknesses lists settings that weaken a sandbox.
type Weaknesses []report.Message

// Weakened notes a VM's weaknesses, and the files that they may come from.
type Weakened struct {
	VM      string
	Sources []string
	Found   Weaknesses
}

// MountRenamed notes a folder that the guest sees under another name.
type MountRenamed struct{ Folder, MountPoint string }

// MountTypeDropped notes a template's mount type that can't be used.
type MountTypeDropped struct {
	Type string
	Why  error
}

// AlsoFrom lists the files from which Lima takes more settings.
type AlsoFrom []string

// Labels lists the folders to label for SELinux.
type Labels []string
