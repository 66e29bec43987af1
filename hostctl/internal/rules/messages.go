package rules

import (
	"github.com/limabean/limabean/hostctl/internal/report"
	"github.com/limabean/limabean/policy"
)

// Notes on an edit, about a VM or a target.
const (
	WasOpen     report.Code = "was-open"
	RulesWait   report.Code = "rules-wait"
	EndsClosed  report.Code = "ends-closed"
	OwnLoopback report.Code = "own-loopback"
	TookHost    report.Code = "took-host"
	NoSuchRule  report.Code = "no-such-rule"
)

// Advice on a list or flags that are refused.
const (
	NotAFile      report.Code = "not-a-file"
	SeeRules      report.Code = "see-rules"
	OfflineAlone  report.Code = "offline-alone"
	OfflineOrFile report.Code = "offline-or-file"
)

// StillDenied notes a target that a deny rule blocks although it was allowed.
type StillDenied struct {
	VM     string
	Target policy.Target
	By     *policy.Rule
}

// StillAllowed notes a removed target that a rule allows, or the clock's exception if By is nil.
type StillAllowed StillDenied

// KeptForPreset notes a rule that stays because another preset needs it.
type KeptForPreset struct {
	Target policy.Target
	Preset string
}

// KeepOneRule is the advice for a removal that would empty an allowlist.
type KeepOneRule struct {
	VM      string
	Targets []policy.Target
}

// AlreadyLasting notes a temporary rule that a lasting one made needless.
type AlreadyLasting struct {
	Target policy.Target
	Deny   bool
}
