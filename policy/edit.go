package policy

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"
)

// Add appends the rules that the file lacks. A rule that is there with a time
// limit takes the new one's Until; one that is there for ever stays so. Of two
// rules that differ in Public, the public one goes if the other lasts as long.
// Any rule but a deny ends "open" and "offline". If a rule is invalid or the
// file would pass its limits, Add changes nothing.
//
// Every edit reads the whole file, so give all the rules in one call.
func (f *File) Add(rules ...Rule) error {
	wanted := make(map[Rule]Rule, len(rules))
	var off switches
	for _, r := range rules {
		if err := r.check(); err != nil {
			return err
		}
		if old, ok := wanted[r.Forever()]; !ok || r.outlasts(old) {
			wanted[r.Forever()] = r
		}
		if !r.Deny {
			off = open | offline
		}
	}
	present := make(map[Rule]bool, len(rules))
	text := f.rewrite(off, func(old Rule) (Rule, bool) {
		key := old.Forever()
		if r, ok := wanted[key]; ok {
			if present[key] = true; !old.Until.IsZero() {
				old = r
			}
		}
		key.Public = !key.Public
		twin, ok := wanted[key]
		if ok && twin.Public && old.Covers(twin) {
			present[key] = true
		}
		return old, !ok || twin.Public || !twin.Covers(old)
	})
	for _, r := range rules {
		if key := r.Forever(); !present[key] {
			present[key] = true
			text = append(wanted[key].appendTo(text), '\n')
		}
	}
	if len(text) > MaxSize {
		return errTooLarge
	}
	return f.setText(text)
}

// Narrow is Add, but each read rule also replaces any allow rule for the same target.
func (f *File) Narrow(rules ...Rule) error {
	if err := f.Add(rules...); err != nil {
		return err
	}
	read := map[Target]bool{}
	for _, r := range rules {
		read[r.Target] = read[r.Target] || r.Verb() == "read"
	}
	f.Remove(func(r Rule) bool { return r.Verb() == "allow" && read[r.Target] })
	return nil
}

// check makes sure that r's line reads back as r, and as nothing more.
func (r Rule) check() error {
	t, err := ParseTarget(r.Target.String())
	if err != nil {
		return err
	}
	if t != r.Target {
		return fmt.Errorf("%s is not in its normal form, %s", quote(r.Target.String()), t)
	}
	if r.Read && r.Deny {
		return fmt.Errorf("the rule for %s is both a read and a deny", t)
	}
	if r.Push != (Push{}) {
		again, err := ParsePush(r.Subject())
		if err != nil {
			return err
		}
		if again.Target != r.Target || again.Push != r.Push || !r.Read {
			return fmt.Errorf("%s is not in its normal form, %s", quote(r.Subject()), again.Subject())
		}
	}
	return r.checkKind()
}

// Remove takes out the rules that match and returns them. An allowlist that
// loses its last allow, read or push rule becomes offline, never open.
func (f *File) Remove(match func(Rule) bool) []Rule {
	var removed []Rule
	gone := map[Rule]bool{}
	allows := false
	for _, r := range f.rules {
		if match(r) {
			removed = append(removed, r)
			gone[r.Forever()] = true
		} else if !r.Deny {
			allows = true
		}
	}
	if len(removed) == 0 {
		return nil
	}
	text := f.rewrite(0, func(r Rule) (Rule, bool) { return r, !gone[r.Forever()] })
	if f.Mode() == Allowlist && !allows && !f.Offline() {
		text = append(text, "offline\n"...)
	}
	f.replace(text)
	return removed
}

// SetLocked adds or removes the "locked" line.
func (f *File) SetLocked(on bool) {
	switch {
	case on == f.Locked():
	case on:
		f.replace(append(f.rewrite(0, keepRule), "locked\n"...))
	default:
		f.replace(f.rewrite(locked, keepRule))
	}
}

// SetLearning starts or ends learning. Allow rules wait meanwhile; ending with
// none leaves the file offline.
func (f *File) SetLearning(on bool) {
	switch {
	case on == (f.Mode() == Learning):
	case on:
		f.replace(append(f.rewrite(open|offline, keepRule), "learn\n"...))
	case f.allows:
		f.replace(f.rewrite(learn, keepRule))
	default:
		f.replace(append(f.rewrite(learn|open, keepRule), "offline\n"...))
	}
}

// begunLine is a learn line whose comment says when a person began learning, and may end in a remark.
var begunLine = regexp.MustCompile(`(?m)^learn # begun ([^\s,]+)(?:, (.*))?`)

// BeginLearning starts learning, and writes now and any remark in the learn line's comment.
func (f *File) BeginLearning(now time.Time, remark string) {
	text := append(f.rewrite(learn|open|offline, keepRule), "learn # begun "+now.UTC().Format(time.RFC3339)...)
	if remark != "" {
		text = append(text, ", "+remark...)
	}
	f.replace(append(text, '\n'))
}

// LearningRemark returns the remark that BeginLearning was given, or "".
func (f *File) LearningRemark() string {
	if m := begunLine.FindStringSubmatch(f.text); m != nil {
		return m[2]
	}
	return ""
}

// LearningBegun returns the time in the learn line's comment as it is written, or "".
// It is all that tells one spell of learning from the next, if the VM was stopped between them.
func (f *File) LearningBegun() string {
	if f.Mode() != Learning {
		return ""
	}
	if m := begunLine.FindStringSubmatch(f.text); m != nil {
		return m[1]
	}
	return ""
}

// SetOpen drops the allowlist and ends learning. The lock and deny rules stay.
func (f *File) SetOpen() { f.dropAllowlist("open") }

// SetOffline empties the allowlist and ends learning. The lock and deny rules stay.
func (f *File) SetOffline() { f.dropAllowlist("offline") }

func (f *File) dropAllowlist(keyword string) {
	on := switchWords[keyword]
	text := f.rewrite((learn|open|offline)&^on, func(r Rule) (Rule, bool) { return r, r.Deny })
	if f.switches&on == 0 {
		text = append(text, keyword+"\n"...)
	}
	f.replace(text)
}

func keepRule(r Rule) (Rule, bool) { return r, true }

// rewrite returns the text without the switches in off, and with each rule
// changed or dropped as edit says. Other lines stay as they were typed, and so
// does the comment of a line that changes.
func (f *File) rewrite(off switches, edit func(Rule) (Rule, bool)) []byte {
	text := make([]byte, 0, len(f.text)+64)
	var before, after []Rule
	for _, line := range lines(f.text) {
		var keyword string
		keyword, before, _ = parseLine(line, before[:0]) // f.text is valid
		after = after[:0]
		for _, r := range before {
			if r, keep := edit(r); keep {
				after = append(after, r)
			}
		}
		if switchWords[keyword]&off == 0 && slices.Equal(before, after) {
			text = append(append(text, line...), '\n')
		} else if !begunLine.MatchString(line) { // That comment ends with the learning.
			text = appendInstead(text, line, after)
		}
	}
	return text
}

// appendInstead writes rules in place of line, and keeps line's comment.
func appendInstead(text []byte, line string, rules []Rule) []byte {
	_, comment, hasComment := strings.Cut(line, "#")
	if hasComment && len(rules) == 0 {
		return fmt.Appendf(text, "#%s\n", comment)
	}
	for i, r := range rules {
		text = r.appendTo(text)
		if hasComment && i == 0 {
			text = append(text, " #"+comment...)
		}
		text = append(text, '\n')
	}
	return text
}

// replace takes text made by an edit that adds no rule, and so can't be invalid.
func (f *File) replace(text []byte) {
	if strings.TrimFunc(string(text), isSpace) == "" {
		text = []byte("open\n")
	}
	if err := f.setText(text); err != nil {
		panic("policy: an edit made the file invalid: " + err.Error())
	}
}

func (f *File) setText(text []byte) error {
	edited, err := parseText(string(text))
	if err != nil {
		return err
	}
	edited.gateway = f.gateway
	*f = *edited
	return nil
}
