package setup

import (
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/limabean/limabean/learn/api"
	"github.com/limabean/limabean/policy"
)

const maxDeclines = 1000

// DeclinesName is the file, beside the policy, that holds the Declines as JSON.
// Only the host can write there. It replaces the file atomically, with mode 0644.
const DeclinesName = "declined.json"

// Declines are the person's refusals, oldest first.
type Declines struct {
	Version  int       `json:"version"`
	Declined []Decline `json:"declined"`
}

// A Decline answers every request for Target, on any port if it names none,
// until the policy has allowed that request.
type Decline struct {
	Target  string    `json:"target"`
	Message string    `json:"message,omitempty"`
	Time    time.Time `json:"time"`
}

// ParseDeclines reads the file of declines.
func ParseDeclines(data []byte) (d Declines, err error) {
	if err := json.Unmarshal(data, &d); err != nil {
		return Declines{}, fmt.Errorf("%s: %w", DeclinesName, err)
	}
	if d.Version != FormatVersion {
		return Declines{}, fmt.Errorf("%s has format %d, and this release reads %d", DeclinesName, d.Version, FormatVersion)
	}
	return d, nil
}

// Add declines targets, in place of any earlier answer to them. It keeps the
// latest 1,000 declines.
func (d *Declines) Add(now time.Time, message string, targets ...policy.Target) error {
	if len(message) > api.MaxReason {
		return fmt.Errorf("the message has %d bytes, and the limit is %d", len(message), api.MaxReason)
	}
	for _, t := range targets {
		target := t.String()
		d.Declined = slices.DeleteFunc(d.Declined, func(old Decline) bool { return old.Target == target })
		d.Declined = append(d.Declined[max(0, len(d.Declined)+1-maxDeclines):], Decline{target, message, now})
	}
	d.Version = FormatVersion
	return nil
}
