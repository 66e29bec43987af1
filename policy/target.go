package policy

import (
	"fmt"
	"net/netip"
	"strconv"
	"strings"
	"unicode/utf8"

	"golang.org/x/net/idna"
	"golang.org/x/net/publicsuffix"
)

// maxTarget bounds the text given to the punycode encoder, which is quadratic.
const maxTarget = 4 * maxName

// international maps names as browsers do, and lets underscores through.
var international = idna.New(idna.MapForLookup(), idna.BidiRule(), idna.StrictDomainName(false))

// ParseTarget reads one domain, address or range with an optional port or range
// of ports, as a rule spells it. It takes neither presets nor URLs; [ParseArgs] does.
func ParseTarget(s string) (Target, error) {
	t, err := parseHostPort(s)
	if err == nil && t.Name != "" {
		err = checkDomain(t)
	}
	if err != nil {
		return Target{}, err
	}
	return t, nil
}

// parseHostPort is ParseTarget without the refusal of names that are too wide.
func parseHostPort(s string) (t Target, err error) {
	if len(s) > maxTarget {
		return t, fmt.Errorf("%s is too long for a domain or an address", quote(s))
	}
	host, port, hasPort := splitPort(s)
	if hasPort {
		if t.Port, t.LastPort = parsePorts(port); t.Port == 0 {
			return t, fmt.Errorf("%s has a bad port: give a number from 1 to 65535, a range such as 8000-8099, or none for any port", quote(s))
		}
	}
	if looksLikeAddress(host) {
		t.Prefix, err = parsePrefix(host)
	} else {
		t.Name, err = parseDomain(host)
	}
	return t, err
}

// parsePorts reads "80" or "80-90". Bad text gives 0, and one port a last of 0.
func parsePorts(s string) (first, last uint16) {
	from, to, isRange := strings.Cut(s, "-")
	if !isRange {
		to = from
	}
	low, lowErr := strconv.ParseUint(from, 10, 16)
	high, highErr := strconv.ParseUint(to, 10, 16)
	switch {
	case lowErr != nil || highErr != nil || high < low:
		return 0, 0
	case high == low:
		return uint16(low), 0
	}
	return uint16(low), uint16(high)
}

// splitPort cuts off a port. An IPv6 address has one only after a bracket or a
// prefix length.
func splitPort(s string) (host, port string, ok bool) {
	i := strings.LastIndexByte(s, ':')
	if i < 0 {
		return s, "", false
	}
	host = s[:i]
	if !strings.Contains(host, ":") || strings.ContainsAny(host, "]/") {
		return host, s[i+1:], true
	}
	return s, "", false
}

func looksLikeAddress(host string) bool {
	return strings.ContainsAny(host, ":[") || host != "" && strings.Trim(host, "0123456789./") == ""
}

func parsePrefix(s string) (netip.Prefix, error) {
	text := s
	if strings.HasPrefix(s, "[") && strings.HasSuffix(s, "]") {
		text = s[1 : len(s)-1]
	}
	p, err := netip.ParsePrefix(text)
	if a, addrErr := netip.ParseAddr(text); addrErr == nil && a.Zone() == "" {
		p, err = netip.PrefixFrom(a, a.BitLen()), nil
	}
	switch {
	case err != nil:
		return p, fmt.Errorf("%s is not a valid address: write it like 203.0.113.9, 203.0.113.0/24 or [2001:db8::/32]:443", quote(s))
	case p != p.Masked():
		return p, fmt.Errorf("%s is ambiguous: write %s for the range or %s for the one address", quote(s), p.Masked(), p.Addr())
	case p.Addr().Is4In6():
		return netip.PrefixFrom(p.Addr().Unmap(), p.Bits()-96), nil
	}
	return p, nil
}

func parseDomain(s string) (Name, error) {
	// Other tools write these to include subdomains, which every rule does.
	for _, prefix := range []string{"*.", "**.", "."} {
		if rest, ok := strings.CutPrefix(s, prefix); ok && rest != "" {
			s = rest
			break
		}
	}
	if strings.Contains(s, "*") {
		return parsePattern(s)
	}
	return parsePlainDomain(s)
}

func parsePlainDomain(s string) (Name, error) {
	name := s
	if strings.ContainsFunc(name, func(r rune) bool { return r >= utf8.RuneSelf }) {
		if !utf8.ValidString(name) {
			return "", fmt.Errorf("%s is not UTF-8: save the text as UTF-8", quote(s))
		}
		ascii, err := international.ToASCII(name)
		if err != nil || strings.ContainsAny(name, "‘’“”") {
			return "", fmt.Errorf("%s is not a valid name: it has a character that domains can't have", quote(s))
		}
		name = ascii
	}
	return ParseName(name)
}

// checkDomain refuses a name that would cover a whole registry.
func checkDomain(t Target) error {
	n := t.Name
	switch {
	case n == "localhost":
		return loopbackError(t)
	case n.parent() == "":
		return singleLabelError(string(n))
	case t.IsPattern():
		return nil // Warning tells of one that strangers can match.
	}
	if suffix, icann := publicsuffix.PublicSuffix(string(n)); icann && suffix == string(n) {
		return fmt.Errorf("%q is a public suffix, not a site: name a domain under it, such as example.%s", n, n)
	}
	return nil
}

func singleLabelError(label string) error {
	if _, ok := presets[label]; ok {
		return fmt.Errorf("%q is a preset, which takes no port, dot or wildcard: write it alone, or name a domain", label)
	}
	if preset, ok := likely(label, Presets(), presetSynonyms); ok {
		return fmt.Errorf("%q is not a preset or a domain: did you mean %q?", label, preset)
	}
	return fmt.Errorf("%q is not a preset or a domain: write a full domain, such as example.com, or one of %s",
		label, strings.Join(Presets(), ", "))
}
