// Package doctor checks that this computer can run VMs, and audits a running VM.
package doctor

import (
	"github.com/limabean/limabean/hostctl/internal/report"
	"github.com/limabean/limabean/hostctl/internal/settings"
)

// Result is the outcome of one check.
type Result struct {
	Name string
	OK   bool
	// Fix says what to do. With OK it is only advice. Either may be nil.
	Detail, Fix report.Message
}

// Finding is a Result in words, as JSON shows it.
type Finding struct {
	Name   string `json:"name"`
	OK     bool   `json:"ok"`
	Detail string `json:"detail"`
	// Fix says what to do, in one or more lines. With OK it is only advice.
	Fix string `json:"fix,omitempty"`
}

// result is a pass with detail if err is nil, and otherwise a fault with fix.
func result(name string, detail report.Message, err error, fix report.Message) Result {
	if err != nil {
		return Result{Name: name, Detail: err.Error(), Fix: fix}
	}
	return Result{Name: name, OK: true, Detail: detail}
}

func checkSELinux(dirs []string) []Result {
	labels := settings.ToLabel(dirs)
	if labels == nil {
		return nil
	}
	return []Result{{Name: "SELinux", OK: true, Detail: Enforcing, Fix: []report.Message{LabelFolders, labels}}}
}
