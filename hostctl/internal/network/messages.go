package network

import (
	"github.com/limabean/limabean/hostctl/internal/report"
	"github.com/limabean/limabean/learn"
)

// Steps, notes and advice, about a VM or a target.
const (
	Confirming      report.Code = "confirming"
	RootLivesOn     report.Code = "root-lives-on"
	Unlocked        report.Code = "unlocked"
	LearnedTooMany  report.Code = "learned-too-many"
	DialledDirectly report.Code = "dialled-directly"
	WorkFirst       report.Code = "work-first"
	BeginLearning   report.Code = "begin-learning"
	Examine         report.Code = "examine"
	LogLost         report.Code = "log-lost"
	LogResumed      report.Code = "log-resumed"
	LookBack        report.Code = "look-back"
)

// MoreAddresses counts the addresses that got no DialledDirectly note of their own.
type MoreAddresses int

// Suggestion is the rules that would allow what a VM was refused.
type Suggestion struct {
	VM string
	learn.Plan
}

// SuggestionCut notes that a Suggestion leaves some rules out.
type SuggestionCut struct{ Kept, Total int }
