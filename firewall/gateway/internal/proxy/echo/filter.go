package echo

import (
	"bytes"
	"cmp"
	"crypto/subtle"
	"errors"
	"io"
	"net/http"
	"slices"
)

// A Filter replaces the echoes in one response. It looks for what was on its
// list when it was made, and for what is on it now. It is for one goroutine at a time.
type Filter struct {
	list          *Watchlist
	first, latest *Forms
	forms         *Forms // the union of those two

	// KeepLength cuts or pads each placeholder to the length of what it replaces.
	KeepLength bool

	tail  []byte // The stream's last bytes, which may be the start of a form.
	sent  int    // How many of those have been passed on.
	found bool   // A form has been replaced.
}

// Filter returns a filter for the response to a request that is about to be sent.
func (w *Watchlist) Filter() *Filter {
	fs := w.Forms()
	return &Filter{list: w, first: fs, latest: fs, forms: fs}
}

// fork returns a filter for text that is no part of f's stream.
func (f *Filter) fork() *Filter {
	return &Filter{list: f.list, first: f.first, latest: f.first, forms: f.first}
}

func (f *Filter) current() *Forms {
	if fs := f.list.Forms(); fs != f.latest {
		f.latest, f.forms = fs, union(f.first, fs)
	}
	return f.forms
}

// SameLength reports whether no replacement would change a body's length.
func (f *Filter) SameLength() bool {
	for _, group := range f.current().byAnchor {
		if slices.ContainsFunc(group, func(m *form) bool { return len(m.text) != len(m.replacement) }) {
			return false
		}
	}
	return true
}

// String filters a whole text. It leaves the stream alone.
func (f *Filter) String(s string) string { return string(f.fork().Next([]byte(s), true)) }

// Header filters the fields in place. It drops a field whose name holds a form,
// in any case, since net/http has changed the name's case.
func (f *Filter) Header(h http.Header) {
	whole := f.fork()
	for name, values := range h {
		if whole.current().inName(name) {
			delete(h, name)
			continue
		}
		for i, value := range values {
			values[i] = string(whole.Next([]byte(value), true))
		}
	}
}

func (fs *Forms) inName(name string) bool {
	for _, group := range fs.byAnchor {
		for _, m := range group {
			if len(name) >= len(m.text) && bytes.Contains(bytes.ToLower([]byte(name)), bytes.ToLower(m.text)) {
				return true
			}
		}
	}
	return false
}

// Next takes the stream's next bytes, and returns those that may be passed on,
// which may share memory with data. With last, nothing is held back.
func (f *Filter) Next(data []byte, last bool) []byte {
	if len(f.tail) > 0 {
		data = append(f.tail, data...)
	}
	fs := f.current()
	unfinished := func(from int) (keep, hold int) {
		if last {
			return len(data), len(data)
		}
		return fs.unfinished(data, from)
	}

	var out []byte
	done, matchEnd := f.sent, 0 // data[:done] is in out, or was passed on before.
	keep, hold := unfinished(0)
	for _, m := range fs.find(data) {
		if m.at >= hold {
			break
		}
		if m.at < matchEnd {
			continue
		}
		replacement := m.replacement
		f.found = true
		if f.KeepLength {
			replacement = slices.Concat(replacement, bytes.Repeat([]byte{'*'}, len(m.text)))[:len(m.text)]
		}
		out = append(out, data[done:max(done, m.at)]...)
		out = append(out, replacement[min(len(replacement), max(0, done-m.at)):]...)
		matchEnd = m.at + len(m.text)
		if done = max(done, matchEnd); done > keep {
			keep, hold = unfinished(matchEnd)
		}
	}
	hold = max(hold, done)
	f.tail, f.sent = bytes.Clone(data[keep:]), hold-keep
	if out == nil {
		return data[done:hold]
	}
	return append(out, data[done:hold]...)
}

type match struct {
	at int
	*form
}

// find returns the whole forms in data, in order, with the longer first.
func (fs *Forms) find(data []byte) []match {
	var matches []match
	for anchor, group := range fs.byAnchor {
		for at := 0; ; at++ {
			i := bytes.Index(data[at:], group[0].text[:len(anchor)])
			if i < 0 {
				break
			}
			at += i
			for _, f := range group {
				if end := at + len(f.text); end <= len(data) && subtle.ConstantTimeCompare(data[at:end], f.text) == 1 {
					matches = append(matches, match{at, f})
				}
			}
		}
	}
	slices.SortFunc(matches, func(a, b match) int { return cmp.Or(a.at-b.at, len(b.text)-len(a.text)) })
	return matches
}

// unfinished looks for forms that may start in data[from:] and end in later
// bytes. The first starts at keep, and the bytes from hold on must wait.
//
// No form has a control character, so a line or an event that is complete never
// waits. Nor does part of an anchor, unless that would spoil the placeholder.
func (fs *Forms) unfinished(data []byte, from int) (keep, hold int) {
	start := len(data)
	for start > max(from, len(data)-fs.longest) && ' ' <= data[start-1] && data[start-1] <= '~' {
		start--
	}
	keep, hold = len(data), len(data)
	for anchor, group := range fs.byAnchor {
		for at := start; at < hold; at++ {
			rest := data[at:]
			if n := min(len(rest), len(anchor)); rest[0] != anchor[0] || string(rest[:n]) != anchor[:n] {
				continue
			}
			for _, f := range group {
				if len(rest) >= len(f.text) {
					continue
				}
				keep = min(keep, at)
				if len(rest) >= len(anchor) || !f.inner && !bytes.HasPrefix(f.replacement, rest) {
					hold = at
				}
			}
		}
	}
	return keep, hold
}

// Reader returns the filtered stream. If r fails, what was held back is dropped.
func (f *Filter) Reader(r io.Reader) io.Reader { return &reader{filter: f, src: r} }

type reader struct {
	filter *Filter
	src    io.Reader
	out    []byte
	err    error
}

func (r *reader) Read(p []byte) (n int, err error) {
	for len(r.out) == 0 && r.err == nil && len(p) > 0 {
		n, r.err = r.src.Read(p)
		// A result that is part of p fits in p, so none of it outlives this call.
		r.out = r.filter.Next(p[:n], errors.Is(r.err, io.EOF))
	}
	n = copy(p, r.out)
	if r.out = r.out[n:]; len(r.out) > 0 {
		return n, nil
	}
	return n, r.err
}
