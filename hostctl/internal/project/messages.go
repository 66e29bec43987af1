package project

import "github.com/limabean/limabean/hostctl/internal/report"

// Advice on a project.
const (
	NameOrInit   report.Code = "project-name-or-init"
	Create       report.Code = "project-create"
	Rename       report.Code = "project-rename" // about the VM
	Adopt        report.Code = "project-adopt"  // about the VM
	MoveOrMount  report.Code = "project-move-or-mount"
	UseImages    report.Code = "project-use-images"
	NeedsGateway report.Code = "project-needs-gateway"
	EditFile     report.Code = "project-edit-file"
)

// Warnings about what a file asks for.
const (
	TakesVM       report.Code = "project-takes-vm"
	SharesFolder  report.Code = "project-shares-folder" // about the folder
	TakesPort     report.Code = "project-takes-port"    // about the host's port
	UsesSecret    report.Code = "project-uses-secret"   // about its hosts
	RunsScripts   report.Code = "project-runs-scripts"  // about their number
	DropsGateway  report.Code = "project-drops-gateway"
	Unguarded     report.Code = "project-unguarded"
	NeedsNewDisk  report.Code = "project-needs-new-disk"
	KeepsTemplate report.Code = "project-keeps-template"
)

// TemplateWaits notes an approved template that only a rebuild can use.
type TemplateWaits struct{ VM, Path string }
