package policy

import (
	"strconv"
	"strings"
)

// quote makes someone's text short and harmless enough for a message.
func quote(s string) string {
	const limit = 80
	if len(s) > limit {
		return strconv.Quote(strings.ToValidUTF8(s[:limit], "")) + "..."
	}
	return strconv.Quote(s)
}

// likely returns the word that was probably meant: the one that synonyms gives,
// or else the nearest of words, if a slip of the fingers explains the difference.
func likely(typed string, words []string, synonyms map[string]string) (string, bool) {
	if word, ok := synonyms[typed]; ok {
		return word, true
	}
	best, slips := "", 2
	if len(typed) > 4 {
		slips = 3
	}
	for _, word := range words {
		if len(typed) > len(word)+slips {
			continue
		}
		if d := distance(typed, word); d < slips {
			best, slips = word, d
		}
	}
	return best, best != ""
}

// distance counts the insertions, deletions, replacements and swaps of
// neighbours that turn a into b.
func distance(a, b string) int {
	d := make([][]int, len(a)+1)
	for i := range d {
		d[i] = make([]int, len(b)+1)
		for j := range d[i] {
			switch {
			case i == 0 || j == 0:
				d[i][j] = i + j
			case a[i-1] == b[j-1]:
				d[i][j] = d[i-1][j-1]
			default:
				d[i][j] = 1 + min(d[i-1][j], d[i][j-1], d[i-1][j-1])
				if i > 1 && j > 1 && a[i-1] == b[j-2] && a[i-2] == b[j-1] {
					d[i][j] = min(d[i][j], 1+d[i-2][j-2])
				}
			}
		}
	}
	return d[len(a)][len(b)]
}
