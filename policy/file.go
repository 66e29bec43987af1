package policy

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/limabean/limabean/policy/regular"
)

// The limits of a policy file. A preset counts as its domains.
const (
	MaxSize  = 16 << 20
	MaxRules = 200_000

	maxPatterns   = 1_000  // A lookup tries each pattern under the name's domains.
	maxPortRanges = 10_000 // A range takes up to 104 elements in the kernel.
	maxPushes     = 1_000  // A push tries each of them.
)

var errTooLarge = fmt.Errorf("the policy is larger than the limit of %d MiB", MaxSize>>20)

// Mode is how much of the network a policy leaves open.
type Mode string

// An offline policy is an Allowlist with nothing on it.
const (
	Open      Mode = "open"
	Learning  Mode = "learning"
	Allowlist Mode = "allowlist"
)

// File is a valid policy file. Its edits keep it valid and keep its comments.
// It is safe for concurrent use only while nobody edits it.
type File struct {
	text     string
	switches switches
	allows   bool   // it has an allow, read or push line, expired or not
	gateway  bool   // see BehindGateway
	rules    []Rule // never changed in place: each Policy points into it
	digest   string
}

// New returns the file of an open, unlocked VM.
func New() *File {
	f := &File{text: "# limabean network policy\nopen\n", switches: open}
	f.setRules(nil)
	return f
}

// Parse reads a policy file. One bad line refuses all of it, with an error that
// gives each bad line's number and likely fix, up to a limit, on a line of its
// own. A blank file is refused too.
func Parse(data []byte) (*File, error) {
	if len(data) > MaxSize {
		return nil, errTooLarge
	}
	data, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if err != nil {
		return nil, fmt.Errorf("decoding the policy: %w", err)
	}
	text := string(data)
	if strings.TrimFunc(text, isSpace) == "" {
		return nil, errors.New(`the policy is empty: write "open" for no allowlist, "offline" for no network, or "allow" lines`)
	}
	return parseText(text)
}

// Read parses the regular file at path. Its errors name the path, and wrap
// fs.ErrNotExist if the file is missing.
func Read(path string) (*File, error) {
	data, err := regular.Read(path, MaxSize)
	if err != nil {
		return nil, err
	}
	f, err := Parse(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return f, nil
}

// setRules keeps the first of each rule's repeats, with their latest Until, and
// works out the digest. The host compares its digest with the guest's, which
// may be of another release, so what is hashed must not change.
func (f *File) setRules(rules []Rule) {
	order := make([]int32, len(rules))
	for i := range order {
		order[i] = int32(i)
	}
	slices.SortFunc(order, func(a, b int32) int {
		return cmp.Or(compareRules(&rules[a], &rules[b]), cmp.Compare(a, b))
	})
	hash := sha256.New()
	fmt.Fprintf(hash, "%s locked=%t offline=%t\n", f.Mode(), f.Locked(), f.Offline())
	var line []byte
	for len(order) > 0 {
		first := &rules[order[0]]
		for order = order[1:]; len(order) > 0 && compareRules(first, &rules[order[0]]) == 0; order = order[1:] {
			repeat := &rules[order[0]]
			if repeat.outlasts(*first) {
				first.Until = repeat.Until
			}
			*repeat = Rule{}
		}
		line = append(first.appendTo(line[:0]), '\n')
		hash.Write(line)
	}
	f.rules = slices.DeleteFunc(rules, func(r Rule) bool { return r.Target == Target{} })
	f.digest = hex.EncodeToString(hash.Sum(nil))
}

// BehindGateway returns a copy of f for a gateway VM or for limabean run. Only
// the policies made from such a copy have read and push rules, since nothing
// else could enforce their limits. Its text and its digest are f's.
func (f *File) BehindGateway() *File {
	behind := *f
	behind.gateway = true
	return &behind
}

// Bytes returns the file's text, in UTF-8 and without a byte order mark.
func (f *File) Bytes() []byte { return []byte(f.text) }

// Digest identifies what the file means. Spelling, order, repeats, comments and
// the time of asking make no difference to it.
func (f *File) Digest() string { return f.digest }

// Mode returns the file's mode. Allow, read and push rules make an Allowlist,
// even once they have all expired.
func (f *File) Mode() Mode {
	switch {
	case f.switches&learn != 0:
		return Learning
	case f.allows || f.Offline():
		return Allowlist
	}
	return Open
}

// Offline reports whether the file is an allowlist of nothing.
func (f *File) Offline() bool { return f.switches&offline != 0 }

// Locked reports whether the file asks for the lock.
func (f *File) Locked() bool { return f.switches&locked != 0 }

// Rules returns the rules in the file's order: presets as their domains,
// repeats once, expired ones included.
func (f *File) Rules() []Rule { return slices.Clone(f.rules) }

// All is Rules without the copy, which is costly for a long policy.
func (f *File) All() iter.Seq[Rule] { return slices.Values(f.rules) }

// Warnings describes the rules that do more, or less, than they seem to.
func (f *File) Warnings() []string {
	var warnings []string
	if i := slices.IndexFunc(f.rules, func(r Rule) bool { return r.Read }); i >= 0 && !f.gateway {
		warnings = append(warnings, fmt.Sprintf("%q grants nothing, nor does any read or push rule: they need a VM behind the gateway, or limabean run", f.rules[i]))
	}
	for _, idle := range f.Idle() {
		warnings = append(warnings, idle.String())
	}
	for _, r := range f.rules {
		switch {
		case r.Read && !f.gateway, r.Push != Push{}:
		case !r.Deny:
			if w := r.Warning(); w != "" {
				warnings = append(warnings, w)
			}
		case r.CheckRemote() != nil && r.Name == "":
			warnings = append(warnings, fmt.Sprintf("%q blocks nothing: the VM's own loopback is always open, and the host's is %s", r, Host))
		case f.Mode() != Allowlist && !r.holdsWhileOpen():
			warnings = append(warnings, fmt.Sprintf("%q blocks nothing while the network is %s: closing one port of a name takes an allowlist", r, f.Mode()))
		}
	}
	return warnings
}
