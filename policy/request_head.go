package policy

import (
	"mime"
	"net/http"
	"net/url"
	"slices"
	"strings"
)

// maxHead bounds the method, the URI and the fields of a request to a read host.
const maxHead = 16 << 10

var (
	methodOverrideFields     = []string{"x-http-method-override", "x-http-method", "x-method-override"}
	methodOverrideParameters = []string{"_method", "$httpmethod", "$httpheaders"}
	// pathOverrideFields make some servers route a request by another path than its own.
	pathOverrideFields = []string{"x-original-url", "x-original-uri", "x-rewrite-url", "x-forwarded-uri", "x-forwarded-prefix"}
)

// checkHead holds for every request to a read host.
func (r *Request) checkHead(query string) *objection {
	size := len(r.Method) + len(r.URI)
	for name, values := range r.Header {
		for _, value := range values {
			size += len(name) + len(": \r\n") + len(value)
		}
	}
	if size > maxHead {
		return object(RequestTooLarge, "its address and fields are over the limit of %d KiB", maxHead>>10)
	}
	if name := r.anyField(methodOverrideFields); name != "" {
		return object(NotARead, "its %s field could make it another method", name)
	}
	for _, name := range parameterNames(query) {
		// PHP reads a dot or a space in a name as an underscore.
		if slices.Contains(methodOverrideParameters, name) || name == ".method" || strings.TrimSpace(name) == "_method" || name == " method" {
			return object(NotARead, "its parameter %s could make it another method", quote(name))
		}
	}
	return nil
}

// anyField returns the first of names that r has. CGI and its descendants read _ in a name as -.
func (r *Request) anyField(names []string) string {
	for field := range r.Header {
		if field[0] != 'X' && field[0] != 'x' {
			continue
		}
		if name := strings.ReplaceAll(strings.ToLower(field), "_", "-"); slices.Contains(names, name) {
			return name
		}
	}
	return ""
}

// parameterNames returns a query's names in lower case, and without the
// brackets that make a list. url.ParseQuery skips pairs that servers accept.
func parameterNames(query string) (names []string) {
	for pair := range strings.FieldsFuncSeq(query, func(r rune) bool { return r == '&' || r == ';' }) {
		name, _, _ := strings.Cut(pair, "=")
		if decoded, err := url.QueryUnescape(name); err == nil {
			name = decoded
		}
		name, _, _ = strings.Cut(strings.TrimLeft(name, "[]"), "[")
		name, _, _ = strings.Cut(strings.TrimRight(name, "]"), "\x00")
		names = append(names, strings.ToLower(name))
	}
	return names
}

// plainPath decodes a path, and reports whether every server would read it so.
func plainPath(raw string) (path string, plain bool) {
	path, err := url.PathUnescape(raw)
	if err != nil {
		return raw, false
	}
	segments, rooted := strings.CutPrefix(path, "/")
	return path, rooted && strings.Count(path, "/") == strings.Count(raw, "/") &&
		!strings.ContainsFunc(path, func(r rune) bool { return r < ' ' || r > '~' || strings.ContainsRune(`%;\?#`, r) }) &&
		!slices.ContainsFunc(strings.Split(segments, "/"), func(s string) bool { return strings.Trim(s, ". ") == "" })
}

// checkHead makes sure that the server will take the request for this call, and
// will read its body as the call's check does.
func (c *call) checkHead(r *Request, query string) *objection {
	for _, name := range parameterNames(query) {
		if !slices.Contains(c.parameters, name) {
			return object(Ambiguous, "its parameter %s could change what it does", quote(name))
		}
	}
	if name := r.anyField(pathOverrideFields); name != "" {
		return object(Ambiguous, "its %s field could give it another path", name)
	}
	switch {
	case r.unseen:
		return nil
	case c.secret && !r.Secret:
		return object(NotOwnSecret, "inference passes only with one of this VM's secrets for %s, and no other credential", r.Name)
	case r.Method == http.MethodGet:
		return nil
	}
	// A body can be valid JSON and a valid form at once.
	kind, options, err := mime.ParseMediaType(strings.Join(r.Header["Content-Type"], ","))
	charset := strings.ToLower(options["charset"])
	if delete(options, "charset"); err != nil || kind != c.contentType || len(options) > 0 || charset != "" && charset != "utf-8" {
		return object(Ambiguous, "its Content-Type is not %s", c.contentType)
	}
	return nil
}
