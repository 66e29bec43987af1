package policy

import (
	"fmt"
	"path"
	"strings"
)

// IsPattern reports whether t's name has stars in its first label. Each star
// matches any run of characters within that label.
func (t Target) IsPattern() bool { return t.Name.isPattern() }

func (n Name) isPattern() bool { return strings.Contains(string(n), "*") }

// parsePattern reads a name that has a star.
func parsePattern(s string) (Name, error) {
	label, domain, _ := strings.Cut(s, ".")
	if strings.Trim(label, "*") == "" || strings.Contains(domain, "*") || domain == "" {
		return "", fmt.Errorf("%s has a wildcard out of place: a star goes inside the first label, as in web*.example.com, and a plain domain covers all its subdomains", quote(s))
	}
	parent, err := parsePlainDomain(domain)
	if err != nil {
		return "", err
	}
	for strings.Contains(label, "**") {
		label = strings.ReplaceAll(label, "**", "*")
	}
	pattern := label + "." + string(parent)
	if err := checkHostName(strings.ReplaceAll(pattern, "*", "x")); err != nil {
		return "", fmt.Errorf("%s is not a valid name: %w", quote(s), err)
	}
	return Name(strings.ToLower(pattern)), nil
}

// matchedBy reports whether the pattern matches n itself.
func (n Name) matchedBy(pattern Name) bool {
	label, domain, _ := strings.Cut(string(n), ".")
	patternLabel, patternDomain, _ := strings.Cut(string(pattern), ".")
	matched, _ := path.Match(patternLabel, label) // The star is a valid pattern's only special character.
	return matched && domain == patternDomain
}

// Covers reports whether every name or address of other, on every port of
// other, is one of t's. It knows nothing of what lookups or the name check add.
func (t Target) Covers(other Target) bool {
	if mine, theirs := t.PortRange(), other.PortRange(); theirs.First < mine.First || theirs.Last > mine.Last {
		return false
	}
	if t.Name == "" || other.Name == "" {
		return t.Prefix.Contains(other.Prefix.Addr()) && t.Prefix.Bits() <= other.Prefix.Bits()
	}
	if other.Name == Host {
		return t.Name == Host
	}
	for n := other.Name; n != ""; n = n.parent() {
		if n.matchedBy(t.Name) {
			return true
		}
	}
	return false
}
