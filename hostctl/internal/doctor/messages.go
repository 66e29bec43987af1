package doctor

import "github.com/limabean/limabean/hostctl/internal/report"

// What a check found.
const (
	Version        report.Code = "version"
	InForce        report.Code = "in-force"
	Attached       report.Code = "attached"
	Intact         report.Code = "intact"
	Refused        report.Code = "refused"
	LockHeld       report.Code = "lock-held"
	LockOff        report.Code = "lock-off"
	NothingExposed report.Code = "nothing-exposed"
	Enforcing      report.Code = "enforcing"
	NoKVM          report.Code = "no-kvm"
)

// What the self-test is doing, and what it found.
const (
	Trying       report.Code = "trying"
	Reached      report.Code = "reached"
	NeverReached report.Code = "never-reached"
	Unchanged    report.Code = "unchanged-by-guest"
	WritesArrive report.Code = "writes-arrive"
	NoRoot       report.Code = "no-root"
	AtOnce       report.Code = "at-once"
)

// What to do about it.
const (
	Restart      report.Code = "restart"
	Relock       report.Code = "relock"
	RemoveByHand report.Code = "remove-by-hand"
	MakeRoom     report.Code = "make-room"
	Weakens      report.Code = "weakens"
	LabelFolders report.Code = "label-folders"
	EnableKVM    report.Code = "enable-kvm"
	JoinKVM      report.Code = "join-kvm"
	InstallSSH   report.Code = "install-ssh"
	InstallQEMU  report.Code = "install-qemu"
)

// Update advises the restart that brings a VM's service to limabean's version.
type Update struct{ VM, Version string }
