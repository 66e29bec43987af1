package policy

import (
	"bytes"
	"errors"
	"io"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"
)

// This file reads a request's JSON without copying it, and refuses what two
// parsers could read differently. Some match a key in any case or without its
// underscores, and of two equal keys some take the first and some the last. So
// keys are compared in a folded form, in which no two may be equal.

const (
	maxDepth   = 64   // of the objects and arrays that are looked into
	maxMembers = 256  // of an object that is looked into
	maxText    = 1024 // bytes of a key, and of the part of a string that is looked at
)

// A jsonObject is one object of a document. An array's objects count as being
// under the array's key.
type jsonObject struct {
	top     bool
	under   string // the folded key that it is the value of
	members []member
}

type member struct {
	name, key string // as written, and folded
	value     jsontext.Value
}

// fold returns a key's letters and digits, in lower case.
func fold(name string) string {
	return strings.Map(func(r rune) rune {
		if r = unicode.ToLower(unicode.ToUpper(r)); 'a' <= r && r <= 'z' || '0' <= r && r <= '9' {
			return r
		}
		return -1
	}, name)
}

// find returns the member that some parser would take for name, or the zero member.
func (o *jsonObject) find(name string) member {
	key := fold(name)
	if i := slices.IndexFunc(o.members, func(m member) bool { return m.key == key }); i >= 0 {
		return o.members[i]
	}
	return member{}
}

// text returns the start of the string that is the value of name, or "" if there is none.
func (o *jsonObject) text(name string) string { return o.find(name).text() }

func (o *jsonObject) wholeText(name string) string {
	text, _ := jsontext.AppendUnquote(nil, o.find(name).value) // The walk has validated it.
	return string(text)
}

func (m member) text() string {
	switch {
	case m.value.Kind() != '"':
		return ""
	case len(m.value) > maxText:
		return string(m.value[1:maxText]) // An escape in it makes it match less, never more.
	}
	text, _ := jsontext.AppendUnquote(nil, m.value) // The walk has validated it.
	return string(text)
}

// given reports whether the member exists, and is neither null nor an empty array.
func (m member) given() bool {
	kind := m.value.Kind()
	return m.value != nil && kind != 'n' && (kind != '[' || len(bytes.TrimSpace(m.value[1:])) > 1)
}

// A walk shows each object of a document to visit, the inner ones first.
type walk struct {
	// opaque reports whether a key's value is only data, such as a tool's arguments.
	opaque func(key string) bool
	// exact holds the names on which a request can pass. No other spelling of them is taken.
	exact []string
	visit func(*jsonObject) *objection

	body    []byte
	decoder *jsontext.Decoder
	members []member // of the objects that are open
	exactBy map[string]string
}

var errNotJSON = object(Ambiguous, "its body is not one JSON object in UTF-8")

// newDecoder lets a lone surrogate pass, which JavaScript leaves where it cuts
// a string. It would spend unbounded memory on finding equal keys.
func newDecoder(body []byte) *jsontext.Decoder {
	return jsontext.NewDecoder(bytes.NewBuffer(body), jsontext.AllowInvalidUTF8(true), jsontext.AllowDuplicateNames(true))
}

func validJSON(body []byte) bool {
	d := newDecoder(body)
	_, err := d.ReadValue()
	return err == nil && atEnd(d)
}

func atEnd(d *jsontext.Decoder) bool {
	_, err := d.ReadToken()
	return errors.Is(err, io.EOF)
}

func (w walk) run(body []byte) *objection {
	w.body, w.decoder, w.exactBy = body, newDecoder(body), map[string]string{}
	for _, name := range w.exact {
		w.exactBy[fold(name)] = name
	}
	if !utf8.Valid(body) || w.decoder.PeekKind() != '{' {
		return errNotJSON
	}
	if o := w.value(""); o != nil {
		return o
	}
	if !atEnd(w.decoder) {
		return errNotJSON
	}
	return nil
}

// value reads the next value, which is under the given key.
func (w *walk) value(under string) *objection {
	d := w.decoder
	kind, top := d.PeekKind(), d.StackDepth() == 0
	if kind != '{' && kind != '[' || !top && w.opaque(under) {
		if _, err := d.ReadValue(); err != nil {
			return errNotJSON
		}
		return nil
	}
	if _, err := d.ReadToken(); err != nil || d.StackDepth() > maxDepth {
		return object(Ambiguous, "its JSON is nested more than %d deep", maxDepth)
	}
	first := len(w.members)
	for next := d.PeekKind(); next != '}' && next != ']'; next = d.PeekKind() {
		var o *objection
		if kind == '[' {
			o = w.value(under)
		} else {
			o = w.member(first)
		}
		if o != nil {
			return o
		}
	}
	if _, err := d.ReadToken(); err != nil {
		return errNotJSON
	}
	if kind == '[' {
		return nil
	}
	o := w.visit(&jsonObject{top: top, under: under, members: w.members[first:]})
	w.members = w.members[:first]
	return o
}

// member reads one member of the object whose members start at w.members[first].
func (w *walk) member(first int) *objection {
	name, err := w.decoder.ReadValue()
	if err != nil {
		return errNotJSON
	}
	if len(name) > maxText || len(w.members)-first == maxMembers {
		return object(Ambiguous, "its JSON has a key of over %d bytes, or an object with over %d", maxText, maxMembers)
	}
	m := member{name: member{value: name}.text()}
	m.key = fold(m.name)
	if exact, ok := w.exactBy[m.key]; ok && exact != m.name {
		return object(Ambiguous, "its JSON has the key %s, which only some parsers take for %q", quote(m.name), exact)
	}
	if slices.ContainsFunc(w.members[first:], func(earlier member) bool { return earlier.key == m.key }) {
		return object(Ambiguous, "its JSON has the key %s twice", quote(m.name))
	}
	start := w.decoder.InputOffset()
	if o := w.value(m.key); o != nil {
		return o
	}
	m.value = bytes.TrimLeft(w.body[start:w.decoder.InputOffset()], ": \t\r\n")
	w.members = append(w.members, m)
	return nil
}

// readTop returns a document's outer object, which may have only the given keys.
func readTop(body []byte, names ...string) (top jsonObject, _ *objection) {
	o := walk{
		opaque: func(string) bool { return true },
		visit: func(o *jsonObject) *objection {
			top = *o
			for _, m := range o.members {
				if !slices.Contains(names, m.name) {
					return object(Ambiguous, "its JSON has the key %s, which this call doesn't take", quote(m.name))
				}
			}
			return nil
		},
	}.run(body)
	return top, o
}
