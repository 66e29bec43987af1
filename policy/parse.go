package policy

import (
	"errors"
	"fmt"
	"iter"
	"strings"
	"time"
	"unicode"
)

// switches is a set of the lines that are a single word.
type switches uint8

const (
	locked switches = 1 << iota
	learn
	open
	offline
)

var (
	switchWords = map[string]switches{"locked": locked, "learn": learn, "open": open, "offline": offline}
	keywords    = []string{"allow", "read", "push", "deny", "locked", "learn", "open", "offline"}

	keywordSynonyms = map[string]string{
		"accept": "allow", "permit": "allow", "allowlist": "allow", "whitelist": "allow",
		"block": "deny", "blocked": "deny", "denied": "deny", "disallow": "deny", "reject": "deny",
		"download": "read", "readonly": "read", "read-only": "read",
		"learning": "learn", "lock": "locked",
	}

	// conflicts are the kinds of line that can't share a file.
	conflicts = [][2]string{
		{"open", "allow"}, {"open", "read"}, {"open", "push"},
		{"offline", "allow"}, {"offline", "read"}, {"offline", "push"}, {"offline", "learn"}, {"offline", "open"},
	}
)

// lines yields each line of text with its number. A lone CR ends a line too, or
// a comment could hide the rules after it and leave the network open.
func lines(text string) iter.Seq2[int, string] {
	return func(yield func(int, string) bool) {
		n := 0
		for chunk := range strings.Lines(text) {
			chunk = strings.TrimSuffix(strings.TrimSuffix(chunk, "\n"), "\r")
			for line := range strings.SplitSeq(chunk, "\r") {
				if n++; !yield(n, line) {
					return
				}
			}
		}
	}
}

// isSpace includes the byte order mark, which joining two files leaves inside.
func isSpace(r rune) bool {
	return unicode.IsSpace(r) || r == '\uFEFF'
}

func cutWord(s string) (word, rest string) {
	s = strings.TrimFunc(s, isSpace)
	if i := strings.IndexFunc(s, isSpace); i >= 0 {
		return s[:i], strings.TrimLeftFunc(s[i:], isSpace)
	}
	return s, ""
}

// parseLine returns a line's keyword, "" if it has none, and appends its rules.
func parseLine(line string, rules []Rule) (string, []Rule, error) {
	if strings.Contains(line, "\x00") {
		return "", nil, errors.New("this is not plain text: save the file as UTF-8")
	}
	code, _, _ := strings.Cut(line, "#")
	word, rest := cutWord(code)
	switch keyword := strings.ToLower(word); {
	case keyword == "":
		return "", rules, nil
	case keyword == "allow" || keyword == "read" || keyword == "push" || keyword == "deny":
		rules, err := parseRule(keyword, rest, rules)
		return keyword, rules, err
	case switchWords[keyword] == 0:
		return "", nil, keywordError(word)
	case rest != "":
		return "", nil, fmt.Errorf("%q stands alone on its line: remove %s, or the whole line to turn it off", keyword, quote(rest))
	default:
		return keyword, rules, nil
	}
}

func keywordError(word string) error {
	if strings.HasPrefix(word, "//") || strings.HasPrefix(word, ";") {
		return errors.New("a comment starts with #")
	}
	if keyword, ok := likely(strings.ToLower(word), keywords, keywordSynonyms); ok {
		return fmt.Errorf("unknown keyword %s: did you mean %q?", quote(word), keyword)
	}
	if args, err := ParseArgs(word); err == nil && len(args.Presets)+len(args.Targets) > 0 {
		meant := args.Targets[0].String()
		if len(args.Presets) > 0 {
			meant = args.Presets[0]
		}
		return fmt.Errorf("the keyword is missing: did you mean %q?", "allow "+meant)
	}
	return fmt.Errorf("unknown keyword %s: a line starts with one of %s, or with # for a comment", quote(word), strings.Join(keywords, ", "))
}

func parseRule(keyword, text string, rules []Rule) (_ []Rule, err error) {
	word, rest := cutWord(text)
	rule := Rule{Deny: keyword == "deny", Read: keyword == "read"}
	var domains []Name
	switch {
	case keyword == "push":
		if rule, err = ParsePush(word); err != nil {
			return nil, err
		}
	case word == "":
		return nil, fmt.Errorf("%q needs a domain, an address or a preset, as in %q", keyword, keyword+" example.com")
	default:
		if domains = presets[strings.ToLower(word)]; domains != nil {
			rule.Name = domains[0]
		} else if rule.Target, err = ParseTarget(word); err != nil {
			return nil, targetError(keyword, word, err)
		}
	}
	rest, rule.Public = cutPublic(rest)
	if rule.Until, err = parseUntil(keyword, rest); err != nil {
		return nil, err
	}
	if err := rule.checkKind(); err != nil {
		return nil, err
	}
	if domains == nil {
		return append(rules, rule), nil
	}
	for _, rule.Name = range domains {
		rules = append(rules, rule)
	}
	return rules, nil
}

// cutPublic removes the word "public" from before or after a time limit.
func cutPublic(text string) (rest string, found bool) {
	if word, rest := cutWord(text); strings.EqualFold(word, "public") {
		return rest, true
	}
	if words := strings.FieldsFunc(text, isSpace); len(words) == 3 && strings.EqualFold(words[2], "public") {
		return words[0] + " " + words[1], true
	}
	return text, false
}

// checkKind refuses a verb, or "public", that has no meaning for r's target.
func (r Rule) checkKind() error {
	switch {
	case r.Public && r.Deny:
		return errors.New(`"public" limits what a rule opens, and "deny" opens nothing: remove it`)
	case r.Read && r.isAddress():
		return fmt.Errorf("%q needs a domain, by which the gateway verifies the server: name one, or write %q", r.Verb(), "allow "+r.Target.String())
	case r.Public && r.isAddress():
		return fmt.Errorf(`"public" limits the addresses that a name leads to, and %s is an address already: remove it`, r.Target)
	}
	return nil
}

// targetError explains forms that people bring from the command line.
func targetError(keyword, word string, err error) error {
	if host, _, urlErr := hostOfURL(word); urlErr == nil && host != word {
		if t, err := ParseTarget(host); err == nil {
			return fmt.Errorf("a rule takes a host, not a URL: write %q", keyword+" "+t.String())
		}
	}
	if strings.ContainsAny(word, ",;") {
		return fmt.Errorf("%s has a separator: give each domain its own %q line, with nothing after it", quote(word), keyword)
	}
	if strings.ContainsAny(word, `"'‘’“”`) {
		return fmt.Errorf("%s has quotation marks: remove them", quote(word))
	}
	return err
}

// parseUntil reads what follows a rule's target: nothing, or "until TIME".
func parseUntil(keyword, text string) (time.Time, error) {
	const example = "until 2027-01-05T10:00:00Z"
	word, rest := cutWord(text)
	if word == "" {
		return time.Time{}, nil
	}
	if word = strings.ToLower(word); word != "until" {
		if _, ok := likely(word, []string{"until"}, map[string]string{"for": "until"}); ok {
			return time.Time{}, fmt.Errorf("unexpected %s: a time limit is written %q", quote(word), example)
		}
		if _, ok := likely(word, []string{"public"}, nil); ok {
			return time.Time{}, fmt.Errorf(`unexpected %s: did you mean "public", once?`, quote(word))
		}
		return time.Time{}, fmt.Errorf("unexpected %s: give each domain its own %q line, a port after a colon, and a comment after #", quote(text), keyword)
	}
	t, err := time.Parse(time.RFC3339, strings.ToUpper(rest))
	// Year 1 would be the zero Time, which means for ever.
	if t = t.UTC().Truncate(time.Second); err != nil || t.Year() < 1970 || t.Year() > 9999 {
		return time.Time{}, fmt.Errorf("bad time %s: give the date, the time and the zone, as in %q", quote(rest), example)
	}
	return t, nil
}

// parseText reads a whole decoded file.
func parseText(text string) (*File, error) {
	f := &File{text: text}
	rules := make([]Rule, 0, min(strings.Count(text, "\n")+1, MaxRules))
	firstLine := map[string]int{}
	var bad faults
	for n, line := range lines(text) {
		keyword, more, err := parseLine(line, rules)
		if err == nil {
			rules = more
		}
		if len(rules) > MaxRules {
			err = fmt.Errorf("more than %d rules: a domain covers its subdomains, so list fewer and wider ones", MaxRules)
		}
		if err == nil && keyword != "" && firstLine[keyword] == 0 {
			firstLine[keyword] = n
			f.switches |= switchWords[keyword]
			err = conflict(keyword, firstLine)
		}
		if err != nil {
			bad = append(bad, fmt.Errorf("line %d: %w", n, err))
		}
		if bad.full() || len(rules) > MaxRules {
			break
		}
	}
	if err := append(bad, costlyRules(rules)...).err(); err != nil {
		return nil, err
	}
	f.allows = firstLine["allow"]+firstLine["read"]+firstLine["push"] != 0
	f.setRules(rules)
	return f, nil
}

// costlyRules checks the limits of the kinds of rule that cost more than others.
func costlyRules(rules []Rule) (bad faults) {
	patterns, ranges, pushes := 0, 0, 0
	for _, r := range rules {
		if r.Push != (Push{}) {
			pushes++
		}
		if r.IsPattern() {
			patterns++
		}
		if r.LastPort != 0 {
			ranges++
		}
	}
	if patterns > maxPatterns {
		bad = append(bad, fmt.Errorf("more than %d rules have a wildcard inside a label", maxPatterns))
	}
	if pushes > maxPushes {
		bad = append(bad, fmt.Errorf("more than %d rules are push rules", maxPushes))
	}
	if ranges > maxPortRanges {
		bad = append(bad, fmt.Errorf("more than %d rules have a range of ports", maxPortRanges))
	}
	return bad
}

func conflict(keyword string, firstLine map[string]int) error {
	for _, pair := range conflicts {
		if pair[0] != keyword && pair[1] != keyword || firstLine[pair[0]] == 0 || firstLine[pair[1]] == 0 {
			continue
		}
		other := pair[0]
		if other == keyword {
			other = pair[1]
		}
		return fmt.Errorf("%q contradicts %q on line %d: remove one of them", keyword, other, firstLine[other])
	}
	return nil
}

// ParseRule reads one line that makes exactly one rule, as [Rule.String] writes it.
func ParseRule(line string) (Rule, error) {
	_, rules, err := parseLine(line, nil)
	if err != nil {
		return Rule{}, err
	}
	if len(rules) != 1 || strings.ContainsAny(line, "\r\n") {
		return Rule{}, fmt.Errorf("%s is not one rule", quote(line))
	}
	return rules[0], nil
}
