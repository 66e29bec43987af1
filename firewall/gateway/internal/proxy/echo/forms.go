// Package echo finds a secret's value in what a server sends back, and puts the
// placeholder in its place.
//
// The guest can often choose what the server sends, and can see how the reply is
// delayed and divided. If either depended on how much of a guess was right, the
// guest could work out a value byte by byte. So only a form's first few bytes,
// its anchor, decide what is held back or compared, and the comparison takes
// constant time. In most tokens the anchor is a published prefix.
package echo

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"html"
	"net/url"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
)

const (
	maxAnchor = 4
	// These many of a secret's latest values, and of its latest Basic forms, are looked for.
	keptValues = 16
	keptBasic  = 4
	// The base64 of a shorter value could turn up by chance.
	minEncoded = 8
)

// A form is one spelling of a value, and the same spelling of its placeholder.
type form struct {
	text, replacement []byte
	anchor            int
	// inner marks a form from the middle of some longer base64 text.
	inner bool
}

// Forms is an immutable set of forms.
type Forms struct {
	byAnchor map[string][]*form
	longest  int
}

// Longest returns the length of the longest form.
func (fs *Forms) Longest() int { return fs.longest }

func (fs *Forms) add(f *form) {
	anchor := string(f.text[:f.anchor])
	if !slices.ContainsFunc(fs.byAnchor[anchor], func(g *form) bool { return bytes.Equal(f.text, g.text) }) {
		fs.byAnchor[anchor] = append(fs.byAnchor[anchor], f)
		fs.longest = max(fs.longest, len(f.text))
	}
}

func union(sets ...*Forms) *Forms {
	all := &Forms{byAnchor: map[string][]*form{}}
	for _, fs := range sets {
		for _, group := range fs.byAnchor {
			for _, f := range group {
				all.add(f)
			}
		}
	}
	return all
}

// escapes are the ways in which servers write text into JSON, URLs and pages.
var escapes = []func(string) string{
	func(s string) string { return s },
	func(s string) string {
		quoted, _ := json.Marshal(s) // A string always has a JSON form.
		return string(quoted[1 : len(quoted)-1])
	},
	strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace,
	strings.NewReplacer(`\`, `\\`, `"`, `\"`, `/`, `\/`).Replace,
	url.QueryEscape,
	url.PathEscape,
	html.EscapeString,
}

func (fs *Forms) addEscaped(text, replacement string, anchor int, inner bool) {
	for _, escape := range escapes {
		fs.add(&form{[]byte(escape(text)), []byte(escape(replacement)), anchor, inner})
	}
}

func anchorLength(value string) int { return min(maxAnchor, max(1, len(value)/8)) }

// valueForms includes the value inside any base64 text, so that a Basic form is
// found whatever its user name, and however long ago it was sent.
func valueForms(value, placeholder string) *Forms {
	fs := union()
	fs.addEscaped(value, placeholder, anchorLength(value), false)
	if len(value) < minEncoded {
		return fs
	}
	for _, encoding := range []*base64.Encoding{base64.StdEncoding, base64.URLEncoding} {
		for offset := range 3 {
			// The characters at each end also depend on the neighbouring bytes.
			inner := func(s string) string {
				return encoding.EncodeToString(append(make([]byte, offset), s...))[(offset*8+5)/6 : (offset+len(s))*8/6]
			}
			fs.addEscaped(inner(value), inner(placeholder), anchorLength(value), true)
		}
	}
	return fs
}

// A Watchlist holds the forms that one host may echo. It is safe for concurrent
// use, and its zero value is empty.
type Watchlist struct {
	mu     sync.Mutex
	recent map[listKey][]entry // oldest first
	forms  atomic.Pointer[Forms]
}

type listKey struct {
	placeholder string
	basic       bool
}

type entry struct {
	text  string
	forms *Forms
}

// AddValue adds a secret's value.
func (w *Watchlist) AddValue(value, placeholder string) {
	w.add(listKey{placeholder, false}, keptValues, value, func() *Forms { return valueForms(value, placeholder) })
}

// AddBasic adds the base64 text that a server is sent, and that which the guest gave.
func (w *Watchlist) AddBasic(sent, given, value, placeholder string) {
	w.add(listKey{placeholder, true}, keptBasic, sent, func() *Forms {
		fs := union()
		fs.addEscaped(sent, given, anchorLength(value), false)
		return fs
	})
}

func (w *Watchlist) add(key listKey, limit int, text string, forms func() *Forms) {
	w.mu.Lock()
	defer w.mu.Unlock()
	list := w.recent[key]
	if i := slices.IndexFunc(list, func(e entry) bool { return e.text == text }); i >= 0 {
		e := list[i]
		w.recent[key] = append(slices.Delete(list, i, i+1), e)
		return
	}
	if w.recent == nil {
		w.recent = map[listKey][]entry{}
	}
	w.recent[key] = append(list[max(0, len(list)+1-limit):], entry{text, forms()})
	var sets []*Forms
	for _, list := range w.recent {
		for _, e := range list {
			sets = append(sets, e.forms)
		}
	}
	w.forms.Store(union(sets...))
}

var noForms = union()

// Forms returns the forms that are on the list now.
func (w *Watchlist) Forms() *Forms {
	if fs := w.forms.Load(); fs != nil {
		return fs
	}
	return noForms
}
