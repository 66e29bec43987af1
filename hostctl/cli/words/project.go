package words

import (
	"slices"
	"strings"

	"github.com/limabean/limabean/hostctl/internal/project"
	"github.com/limabean/limabean/hostctl/internal/report"
	"github.com/limabean/limabean/hostctl/internal/rules"
)

var projectCodes = codes{
	project.NameOrInit:   "give a VM's name, or write the file with: limabean init",
	project.Create:       "make it with: limabean up",
	project.Rename:       "give this project a VM of its own, with another `name:` in " + project.FileName + "; the other is still there as {}",
	project.Adopt:        "call it by its name, {}; or make it this project's VM with: limabean up",
	project.MoveOrMount:  "`workspace: clone` needs the file at the top of a git repository; elsewhere, use `workspace: mount`",
	project.UseImages:    "share the project with `workspace: mount`; Lima's template:_images/ bases mount nothing",
	project.NeedsGateway: "write `gateway: true` under `network:`, in place of `locked: true` if that is there",
	project.EditFile:     "to try again, after correcting the project's files if need be: limabean up",

	project.TakesVM:       "that VM exists, and was not made from this project; from now on this project changes it",
	project.SharesFolder:  "the VM can read and change all of {}, with its ignored files and git's hooks",
	project.TakesPort:     "the VM answers on port {} of this computer's localhost",
	project.UsesSecret:    "the VM can act with this secret at {}",
	project.RunsScripts:   "its scripts ({}) can run as root in the VM, with the network open",
	project.DropsGateway:  "the file drops the gateway; this VM keeps it, but one made from the file would have none",
	project.Unguarded:     "with neither, the VM's user can lift the rules with sudo",
	project.NeedsNewDisk:  "only a rebuild uses it",
	project.KeepsTemplate: "this VM keeps the template that it was made from",

	rules.OpensAll:  "every site can be reached",
	rules.DropsLock: "the lock goes: the VM's user gets sudo, and without a gateway can lift the rules",
}

func projectText(m report.Message) string {
	switch m := m.(type) {
	case project.TemplateWaits:
		return "to use the new template, which erases the disk: limabean rebuild " + m.VM + " --template " + Quote(m.Path)
	case rules.Changes:
		// What has a warning comes last, so that a long list can't push it off the screen.
		var plain, calledOut []string
		for _, c := range m {
			line := when(c.Removed, "- ") + when(!c.Removed, "+ ") + c.Key + when(c.Value != "", ": "+strings.Join(strings.Fields(c.Value), " "))
			if len(c.Warnings) == 0 {
				plain = append(plain, line)
				continue
			}
			calledOut = append(calledOut, line)
			for _, warning := range texts(c.Warnings) {
				calledOut = append(calledOut, "  ! "+strings.Join(strings.Fields(warning), " "))
			}
		}
		return strings.Join(slices.Concat(plain, calledOut), "\n")
	}
	return ""
}
