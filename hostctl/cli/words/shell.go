package words

import (
	"regexp"
	"slices"
	"strings"

	"github.com/limabean/limabean/policy"
)

var plainWord = regexp.MustCompile(`^[A-Za-z0-9_@%+:,./-][A-Za-z0-9_@%+=:,./-]*$`)

// Quote returns s as one word of a POSIX shell command.
func Quote(s string) string {
	if plainWord.MatchString(s) {
		return s
	}
	return "'" + strings.ReplaceAll(s, "'", `'\''`) + "'"
}

// NetworkCommand returns the shell command "limabean network VERB VM TARGET...".
func NetworkCommand(verb, vm string, targets ...policy.Target) string {
	words := []string{"limabean network", verb, Quote(vm)}
	for _, t := range targets {
		if strings.HasPrefix(t.String(), "-") && !slices.Contains(words, "--") {
			words = append(words, "--")
		}
		words = append(words, Quote(t.String()))
	}
	return strings.Join(words, " ")
}
