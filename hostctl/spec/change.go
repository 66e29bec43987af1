package spec

import (
	"slices"
	"strings"

	"github.com/limabean/limabean/hostctl/ui"
	"github.com/limabean/limabean/policy"
)

// Need is what it takes for a change to reach a VM that exists.
type Need int

// The needs, from the least to the most.
const (
	// AtOnce changes reach a running VM at once, and a stopped one at its next start.
	AtOnce Need = iota
	// Install changes are made inside the guest, so a stopped VM is started.
	Install
	Restart
	NewDisk
)

// A Change is one thing that a patch would add or take away.
type Change struct {
	Removed    bool
	Key, Value string
	// Narrows is set only if the change can give nothing that wasn't there before.
	Narrows bool
	Needs   Need
	// Warnings are what a person should know before saying yes.
	Warnings []string
	// Flag is what makes the change, as flags of `limabean set`, if any does.
	Flag string
	// Rules are those that Value lists.
	Rules []policy.Rule
}

// Changes is the difference between two specs.
type Changes []Change

// NeedApproval reports whether any of the changes does more than narrow.
func (cs Changes) NeedApproval() bool {
	return slices.ContainsFunc(cs, func(c Change) bool { return !c.Narrows })
}

// Granted returns the allow, read and push rules that the changes add.
func (cs Changes) Granted() (rules []policy.Rule) {
	for _, c := range cs {
		if !c.Removed && Verb(c.Key) != Deny {
			rules = append(rules, c.Rules...)
		}
	}
	return rules
}

// Need returns the most that any of the changes needs.
func (cs Changes) Need() (most Need) {
	for _, c := range cs {
		most = max(most, c.Needs)
	}
	return most
}

// String lists the changes. Those with a warning come last, so that a long list
// can't push them off the screen.
func (cs Changes) String() string {
	var plain, calledOut []string
	for _, c := range cs {
		line := "+ " + c.Key
		if c.Removed {
			line = "- " + c.Key
		}
		if c.Value != "" {
			line += ": " + ui.OneLine(c.Value)
		}
		if len(c.Warnings) == 0 {
			plain = append(plain, line)
			continue
		}
		calledOut = append(calledOut, line)
		for _, warning := range c.Warnings {
			calledOut = append(calledOut, "  ! "+ui.OneLine(warning))
		}
	}
	return strings.Join(slices.Concat(plain, calledOut), "\n")
}
