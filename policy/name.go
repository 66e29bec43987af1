// Package policy reads and edits limabean's policy file, and gives the verdict
// for a name or an address.
//
// A [File] is the document, comments included. [File.At] compiles it into the
// immutable [Policy] that is in force at a given time. docs/reference/policy.md describes
// the format.
package policy

import (
	"errors"
	"fmt"
	"strings"
)

// Name is a DNS name in lower case, without a trailing dot. Within a label, any
// byte outside [a-z0-9_-] is written \DDD, so a dot only ever separates labels
// and a Name is safe to print. The root is "".
type Name string

// Host is the guest's name for its router, which leads to the host's loopback.
const Host Name = "host.lima.internal"

// RFC 1035 section 2.3.4.
const (
	maxLabel = 63
	maxName  = 253
)

// ParseName accepts an ASCII host name of one or more labels, in any case, with
// or without a trailing dot. It refuses addresses, and names that a command
// line would take for a flag, so it is fit for untrusted text.
func ParseName(s string) (Name, error) {
	name := strings.TrimSuffix(s, ".")
	if err := checkHostName(name); err != nil {
		return "", fmt.Errorf("%s is not a valid name: %w", quote(s), err)
	}
	return Name(strings.ToLower(name)), nil
}

func checkHostName(name string) error {
	switch {
	case name == "":
		return errors.New("it is empty")
	case len(name) > maxName:
		return fmt.Errorf("it is longer than %d characters", maxName)
	case name[0] == '-':
		return errors.New("it starts with a hyphen")
	}
	var last string
	for label := range strings.SplitSeq(name, ".") {
		if label == "" {
			return errors.New("it has a dot too many")
		}
		if len(label) > maxLabel {
			return fmt.Errorf("a part between dots is longer than %d characters", maxLabel)
		}
		for _, r := range label {
			if r >= 0x80 || !isPlain(toLower(byte(r))) {
				return fmt.Errorf("it contains %+q", r)
			}
		}
		last = label
	}
	if strings.Trim(last, "0123456789") == "" {
		return errors.New("it ends in a number")
	}
	return nil
}

// AppendLabel appends one label, given as on the wire, to the Name being built
// in dst. It allocates only if dst is too small.
func AppendLabel(dst, label []byte) []byte {
	if len(dst) > 0 {
		dst = append(dst, '.')
	}
	for _, c := range label {
		if c = toLower(c); isPlain(c) {
			dst = append(dst, c)
		} else {
			dst = append(dst, '\\', '0'+c/100, '0'+c/10%10, '0'+c%10)
		}
	}
	return dst
}

// Under reports whether n is domain or one of its subdomains. Nothing but the
// root is under the root, so an empty domain can't match by accident.
func (n Name) Under(domain Name) bool {
	rest, ok := strings.CutSuffix(string(n), string(domain))
	return ok && (rest == "" || rest[len(rest)-1] == '.')
}

// parent returns n without its first label.
func (n Name) parent() Name {
	if i := strings.IndexByte(string(n), '.'); i >= 0 {
		return n[i+1:]
	}
	return ""
}

func toLower(c byte) byte {
	if 'A' <= c && c <= 'Z' {
		return c + 'a' - 'A'
	}
	return c
}

func isPlain(c byte) bool {
	return 'a' <= c && c <= 'z' || '0' <= c && c <= '9' || c == '-' || c == '_'
}
