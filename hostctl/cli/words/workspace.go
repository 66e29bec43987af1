package words

import (
	"fmt"

	"github.com/limabean/limabean/hostctl/internal/report"
	"github.com/limabean/limabean/hostctl/internal/settings"
	"github.com/limabean/limabean/hostctl/internal/vm"
	"github.com/limabean/limabean/hostctl/internal/workspace"
)

var workspaceCodes = codes{
	vm.Cloning:  "Cloning {}",
	vm.Fetching: "Fetching from {}",

	workspace.Uncommitted:      "{} has uncommitted changes, which stay behind: the VM has only the commits",
	workspace.SubmoduleMissing: "the submodule {} is not checked out here, so it is empty in the VM",
	vm.MaybeUnsaved:            "{} may have commits that were never fetched or pushed; to get them: limabean up {} && limabean fetch {}",

	workspace.NeedsRepo:   "a clone needs a git repository; any other folder can be mounted",
	settings.CloneOrMount: "fetch runs git there, whose settings the VM could change; mount it read-only, or go without the clone",
	vm.AddClone:           "give it one with: limabean set {} --clone DIR",
}

func workspaceText(m report.Message) string {
	switch m := m.(type) {
	case workspace.Unsaved:
		if m.Commits == 0 {
			return m.VM + " has uncommitted changes in its clone"
		}
		return fmt.Sprintf("%s has %d commit%s never fetched or pushed%s; to get its branches: limabean fetch %[1]s",
			m.VM, m.Commits, when(m.Commits > 1, "s"), when(m.Changes, ", and uncommitted changes"))
	case workspace.Update:
		return fmt.Sprintf("%.10s  %s", m.New, m.Ref) + when(m.Submodule != "", ", in "+m.Submodule) +
			when(m.Rewritten, fmt.Sprintf(" (rewritten: it was %.10s)", m.Old))
	}
	return ""
}
