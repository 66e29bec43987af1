package vm

import (
	"github.com/limabean/limabean/hostctl/internal/report"
	"github.com/limabean/limabean/policy"
)

// The steps of long operations.
const (
	Creating       report.Code = "creating"
	Starting       report.Code = "starting"
	Stopping       report.Code = "stopping"
	Deleting       report.Code = "deleting"
	DeletingOld    report.Code = "deleting-old"
	Downloading    report.Code = "downloading"
	Unpacking      report.Code = "unpacking"
	Booting        report.Code = "booting"
	SettingUp      report.Code = "setting-up"
	AwaitingPolicy report.Code = "awaiting-policy"
	Cloning        report.Code = "cloning" // about the folder
	Fetching       report.Code = "fetching"
	Installing     report.Code = "installing" // about what is installed
)

// Notes about a VM.
const (
	Remaking         report.Code = "remaking"
	BootsClosed      report.Code = "boots-closed"
	LockIgnored      report.Code = "lock-ignored"
	StoppingDetached report.Code = "stopping-detached"
	ScriptsRunOnce   report.Code = "scripts-run-once"
	PortTaken        report.Code = "port-taken" // about the host's port
	MaybeUnsaved     report.Code = "maybe-unsaved"
)

// Advice on what to do with a VM.
const (
	Start             report.Code = "start"
	Reattach          report.Code = "reattach"
	GatewayHolds      report.Code = "gateway-holds"
	PortOnce          report.Code = "port-once"
	Finish            report.Code = "finish"
	TryRestart        report.Code = "try-restart"
	ForceStop         report.Code = "force-stop"
	Adopt             report.Code = "adopt"
	Upgrade           report.Code = "upgrade"
	ReplaceDefinition report.Code = "replace-definition"
	CorrectWithLima   report.Code = "correct-with-lima"
	ChangeWithLima    report.Code = "change-with-lima"
	ExamineOrStop     report.Code = "examine-or-stop"
	CheckClock        report.Code = "check-clock"
	WaitOrInterrupt   report.Code = "wait-or-interrupt"
	SetWithUp         report.Code = "set-with-up"
	AddClone          report.Code = "add-clone"
	CheckPackages     report.Code = "check-packages"
)

// Advice on arguments, files and this computer.
const (
	TryName          report.Code = "try-name"
	OtherName        report.Code = "other-name"
	SameSpelling     report.Code = "same-spelling"
	CPUsExample      report.Code = "cpus-example"
	PackageExample   report.Code = "package-example"
	UnitIsGiB        report.Code = "unit-is-gi-b"
	IdentityExample  report.Code = "identity-example"
	TemplateIsYAML   report.Code = "template-is-yaml"
	CorrectPolicy    report.Code = "correct-policy"
	CorrectOldPolicy report.Code = "correct-old-policy"
	ExamineComputer  report.Code = "examine-computer"
	InstallLima      report.Code = "install-lima"
)

// Provisioning is the step that a first boot says it has reached.
type Provisioning string

// GuestReports notes an error of a guest that nonetheless enforces its policy.
type GuestReports struct{ VM, Error string }

// KeptPolicy notes that a new VM inherits the policy of a deleted one.
type KeptPolicy struct {
	VM     string
	Policy *policy.File
}

// Create advises making a VM that is missing, or using one of the Others.
type Create struct {
	VM     string
	Others []string
}

// Retry advises another up, with Template corrected if that may be at fault.
type Retry struct{ VM, Template string }
