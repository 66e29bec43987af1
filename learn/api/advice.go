package api

import (
	"github.com/limabean/limabean/policy"
)

// Advice is what today's rules make of an [Entry], and what would let it through.
type Advice struct {
	// Now is Allowed or Blocked, or empty if the rules alone can't tell.
	Now    Verdict       `json:"now,omitempty"`
	Reason policy.Reason `json:"reason,omitempty"` // for Now
	// Allow is the target of the narrowest allow rule that would work. It is an
	// address only if no name would do, since an address rule skips the name check.
	Allow Target `json:"allow,omitzero"`
	// Domain is a second choice: the whole site that the name belongs to.
	Domain Target `json:"domain,omitzero"`
	// Preset is a third choice: the preset that has the name, and what is used with it.
	Preset string `json:"preset,omitempty"`
	// Read says that a read rule is enough, for any of those choices.
	Read bool `json:"read,omitempty"`
	// Push is the REPO:BRANCHES of a push rule that is enough.
	Push string `json:"push,omitempty"`
	// Remove is the target of a deny rule that has to go first.
	Remove Target `json:"remove,omitzero"`
	// Note says why a preset that is allowed leaves the name out.
	Note policy.PresetNote `json:"note,omitzero"`
}

// Rule returns the narrowest rule that would work, if there is one.
func (a Advice) Rule() (policy.Rule, bool) {
	if a.Push != "" {
		push, err := policy.ParsePush(a.Push)
		return push, err == nil
	}
	return policy.Rule{Read: a.Read, Target: a.Allow.Target}, !a.Allow.IsZero()
}

// Target is a rule's target, which JSON spells as a policy file does.
type Target struct{ policy.Target }

// IsZero reports whether there is no target.
func (t Target) IsZero() bool { return t == Target{} }

// Equal lets go-cmp compare entries, which it otherwise refuses for a prefix's private fields.
func (t Target) Equal(other Target) bool { return t == other }

// MarshalText implements encoding.TextMarshaler.
func (t Target) MarshalText() ([]byte, error) { return []byte(t.String()), nil }

// UnmarshalText reads what is no valid target as none, so that a guest can't
// put other text into a command that a person will paste.
func (t *Target) UnmarshalText(text []byte) error {
	t.Target, _ = policy.ParseTarget(string(text))
	return nil
}
