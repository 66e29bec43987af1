package api

import (
	"net/netip"
	"regexp"
	"strings"
	"unicode"

	"github.com/limabean/limabean/policy"
)

// What the client keeps of a guest's texts and lists.
const (
	maxWord    = 128
	maxMessage = 4096
	maxFaults  = 32
	maxMethod  = 32
	maxPath    = 256
	maxList    = 1024
	maxName    = 1024 // a name of 255 bytes, all escaped
)

// clean makes text safe for a terminal: one line of printable characters.
func clean[S ~string](s S, limit int) S {
	if len(s) > limit {
		s = s[:limit] + "..."
	}
	return S(strings.Map(func(r rune) rune {
		switch {
		case unicode.IsSpace(r):
			return ' '
		case !unicode.IsPrint(r):
			return -1
		}
		return r
	}, string(s)))
}

func cleanList(list []string, limit int) []string {
	cleaned := list[:min(len(list), maxList)]
	for i := range cleaned {
		cleaned[i] = clean(list[i], limit)
	}
	return cleaned
}

var nameForm = regexp.MustCompile(`^([a-z0-9_-]|\\\d\d\d)+(\.([a-z0-9_-]|\\\d\d\d)+)*$`)

func cleanName(name string) string {
	if name == "." || name == Overflow || len(name) <= maxName && nameForm.MatchString(name) {
		return name
	}
	if dest, err := netip.ParseAddrPort(name); err == nil && dest.Addr().Zone() == "" {
		return dest.String()
	}
	return InvalidName
}

// CleanMethod returns a request's method as the log keeps it: short, and in printable ASCII.
func CleanMethod(method string) string { return cleanToken(method, maxMethod) }

// CleanPath is CleanMethod for a request's path.
func CleanPath(path string) string { return cleanToken(path, maxPath) }

func cleanToken(s string, limit int) string {
	if len(s) > limit {
		s = s[:limit-3] + "..."
	}
	return strings.Map(func(r rune) rune {
		if r <= ' ' || r > '~' {
			return '?'
		}
		return r
	}, s)
}

func (s *Status) clean() {
	s.Version, s.Digest = clean(s.Version, maxWord), clean(s.Digest, maxWord)
	s.Mode, s.Lock = clean(s.Mode, maxWord), clean(s.Lock, maxWord)
	s.Error, s.LockError, s.Table = clean(s.Error, maxMessage), clean(s.LockError, maxMessage), clean(s.Table, maxMessage)
	s.Upstreams, s.Listeners = cleanList(s.Upstreams, maxWord), cleanList(s.Listeners, maxWord)
	s.VM, s.Ended, s.EndedDigest = clean(s.VM, maxWord), cleanList(s.Ended, maxName), clean(s.EndedDigest, maxWord)
	s.Secrets = cleanSecrets(s.Secrets)
	s.Faults = s.Faults[:min(len(s.Faults), maxFaults)]
	for i, f := range s.Faults {
		s.Faults[i] = Fault{clean(f.Part, maxWord), clean(f.Message, maxMessage)}
	}
	s.Audit = s.Audit[:min(len(s.Audit), maxList)]
	for i, c := range s.Audit {
		s.Audit[i] = Check{Name: clean(c.Name, maxWord), OK: c.OK, Detail: clean(c.Detail, maxMessage)}
	}
}

// Cleaned returns e as a Client would, for an entry that a guest gave earlier.
func (e Entry) Cleaned() Entry {
	e.clean()
	return e
}

func (e *Entry) clean() {
	e.Advice.clean()
	e.PrivateAddress = e.PrivateAddress.WithZone("")
	e.Name, e.Kind, e.Reason = cleanName(e.Name), clean(e.Kind, maxWord), clean(e.Reason, maxWord)
	e.Protocol, e.Method, e.Path, e.Needs = clean(e.Protocol, maxWord), CleanMethod(e.Method), CleanPath(e.Path), clean(e.Needs, maxName)
}

func (a *Advice) clean() {
	a.Now, a.Reason = clean(a.Now, maxWord), clean(a.Reason, maxWord)
	if _, known := policy.Preset(a.Preset); !known {
		a.Preset = ""
	}
	if push, err := policy.ParsePush(a.Push); err != nil || push.Subject() != a.Push {
		a.Push = ""
	}
}

func (l *Learned) clean() {
	l.Name, l.Kind = cleanName(l.Name), clean(l.Kind, maxWord)
	l.Type, l.Protocol, l.Address = clean(l.Type, maxWord), clean(l.Protocol, maxWord), l.Address.WithZone("")
}

func (e *Event) clean() {
	e.Name, e.Kind, e.Reason = cleanName(e.Name), clean(e.Kind, maxWord), clean(e.Reason, maxWord)
	e.Type, e.Verdict = clean(e.Type, maxWord), clean(e.Verdict, maxWord)
	e.Protocol, e.Method, e.Path = clean(e.Protocol, maxWord), CleanMethod(e.Method), CleanPath(e.Path)
	// An IPv6 zone can hold any text.
	e.Client = e.Client.WithZone("")
	for i, a := range e.Addresses {
		e.Addresses[i] = a.WithZone("")
	}
}

func (r *Request) clean() {
	if rule, err := r.Ask().parse(); err != nil || rule.Target.String() != r.Target || r.Push != "" && rule.Subject() != r.Push {
		r.Target, r.Push = InvalidName, ""
	}
	r.PrivateAddress = r.PrivateAddress.WithZone("")
	r.Reason, r.Message, r.State = clean(r.Reason, MaxReason), clean(r.Message, MaxReason), clean(r.State, maxWord)
}

func cleanSecrets(list []SecretStatus) []SecretStatus {
	list = list[:min(len(list), MaxSecrets)]
	for i := range list {
		s := &list[i]
		s.Name, s.Source, s.Error = clean(s.Name, maxWord), clean(s.Source, maxMessage), clean(s.Error, maxMessage)
		s.Hosts = s.Hosts[:min(len(s.Hosts), MaxSecretHosts)]
		for j, host := range s.Hosts {
			s.Hosts[j] = clean(host, maxName)
		}
	}
	return list
}

// CleanText makes a guest's text safe for a terminal: one bounded line of printable characters.
func CleanText(s string) string { return clean(s, maxMessage) }
