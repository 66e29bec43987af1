// Package doctor checks that this computer can run VMs, and audits a running VM.
package doctor

import (
	"cmp"

	"github.com/limabean/limabean/hostctl/lima"
	"github.com/limabean/limabean/hostctl/ui"
)

// Result is the outcome of one check.
type Result struct {
	Name   string `json:"name"`
	OK     bool   `json:"ok"`
	Detail string `json:"detail"`
	// Fix says what to do, in one or more lines. With OK it is only advice.
	Fix string `json:"fix,omitempty"`
}

// result is a pass with detail if err is nil, and otherwise a fault with fix, or else with the error's hint.
func result(name, detail string, err error, fix string) Result {
	if err != nil {
		return Result{Name: name, Detail: ui.Printable(err.Error()), Fix: cmp.Or(fix, ui.HintOf(err))}
	}
	return Result{Name: name, OK: true, Detail: ui.Printable(detail)}
}

func checkSELinux(dirs []string) []Result {
	labels := lima.LabelCommands(dirs)
	if labels == "" {
		return nil
	}
	return []Result{{Name: "SELinux", OK: true, Detail: "enforcing", Fix: "label the mounted folders, if you haven't:\n" + labels}}
}
