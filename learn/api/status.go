package api

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/limabean/limabean/policy"
)

// A Fault is the error of one part of the service.
type Fault struct {
	Part    string `json:"part"`
	Message string `json:"message"`
}

// The parts whose faults bear on the policy. A fault of any other part leaves
// the policy in force.
const (
	// PartFile means that the policy file is not in force as it stands. It was
	// refused and the last good one holds, or else see [policy.File.After].
	PartFile = "file"
	// PartSave means that the policy is in force, but has no saved copy for the next boot.
	PartSave = "save"
	// PartEnforcer means that the latest policy may not be in force.
	PartEnforcer = "enforcer"
)

// DescribeEnded returns a Status's Ended and EndedDigest for the rules that have ended.
func DescribeEnded(ended []policy.Rule) (lines []string, digest string) {
	for _, r := range ended {
		lines = append(lines, r.String())
	}
	slices.Sort(lines)
	digest = fmt.Sprintf("%x", sha256.Sum256([]byte(strings.Join(lines, "\n"))))
	return slices.Clone(lines[:min(len(lines), maxList)]), digest
}

// CompareRules reports whether the service's live rules are those that f has at
// now, given that s.Digest is f's. If not, early are rules that the service has
// ended before their time, and late are rules that it has yet to end. The lists
// may be incomplete.
func (s Status) CompareRules(f *policy.File, now time.Time) (same bool, early, late []policy.Rule) {
	rules := f.Rules()
	var ended []policy.Rule
	for _, r := range rules {
		if r.Until.IsZero() {
			continue
		}
		_, listed := slices.BinarySearch(s.Ended, r.String())
		if r.Expired(now) {
			ended = append(ended, r)
		}
		if listed && !r.Expired(now) {
			early = append(early, r)
		} else if !listed && r.Expired(now) && len(s.Ended) < maxList {
			late = append(late, r)
		}
	}
	_, digest := DescribeEnded(ended)
	return digest == s.EndedDigest, early, late
}

// The limits on secrets.
const (
	MaxSecrets     = 64
	MaxSecretHosts = 64
)

// SecretStatus is what the gateway knows of a secret.
type SecretStatus struct {
	Name   string        `json:"name"`
	Hosts  []policy.Name `json:"hosts"`
	Source string        `json:"source"`
	Error  string        `json:"error,omitempty"` // names the secret and its source, if the last reading failed
}
