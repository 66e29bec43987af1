package policy

import (
	"errors"
	"fmt"
	"io"
	"mime"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
)

// The reasons for refusing a request to a read host.
const (
	NotARead        Reason = "not a read"
	Ambiguous       Reason = "ambiguous request"
	RequestTooLarge Reason = "request too large"
	PushNotAllowed  Reason = "push not allowed"
	NotOwnSecret    Reason = "inference without this VM's secret"
	ReachesOut      Reason = "asks the provider to contact another site"
	Telemetry       Reason = "telemetry"
	UnknownTool     Reason = "unknown tool type"
)

// The reasons that the gateway's HTTP proxy gives on its own account.
const (
	CertificateRejected Reason = "the client rejected the gateway's certificate"
	UntrustedServer     Reason = "the server's certificate is not trusted"
	WrongHost           Reason = "the request is for another host"
	OtherCredential     Reason = "another credential at a secret's host"
	UnreadableReply     Reason = "a reply that can't be checked"
	EchoedSecret        Reason = "a compressed reply held a secret"
	TooManyRequests     Reason = "too many requests"
	WaitedForRoom       Reason = "waited among too many requests"
)

// maxHead bounds the method, the URI and the fields of a request to a read host.
const maxHead = 16 << 10

// A Request is an HTTP request to judge.
type Request struct {
	Name Name
	Port uint16
	Addr netip.Addr // the server's, if it is known

	Method string
	URI    string // the path and the query, as they will be sent
	Header http.Header
	Body   Body // nil if there is none
	// Secret says that the request carries one of this VM's secrets, and no other credential.
	Secret bool
	// Message says that Body is a message on the WebSocket that the request opened.
	Message bool

	// unseen says that only the method and the URL are known.
	unseen bool
}

// A Body lets Judge see as much of a request's body as it needs, by one of two ways.
type Body interface {
	// Read gives the body from its start, as it was sent.
	io.Reader
	// All returns the whole body with any content coding undone. It returns
	// [ErrBodyTooLarge] if either form is longer than limit.
	All(limit int) ([]byte, error)
}

// ErrBodyTooLarge is the error of [Body.All] for a body past its limit.
var ErrBodyTooLarge = errors.New("the body is too large")

// A Ruling is the verdict on a Request.
type Ruling struct {
	Verdict
	// Detail explains a refusal, as a clause that can follow a colon. It is safe to print.
	Detail string
	// Needs is the narrowest rule that would let a refused request pass, if one would.
	Needs *Rule
	// If is set only by [Policy.JudgeURL]. It says what the rest of the request must be for it to pass.
	If string

	// WebSocket says that the request may open a WebSocket, each of whose
	// messages must be judged. Any other offer to upgrade must be dropped.
	WebSocket bool
	// Push is set for a push whose commands could be read. Its refusal belongs in git's own report.
	Push *PushRequest
	// TryGET says that the client will repeat the request as a GET if it is answered with a 405.
	TryGET bool
	// Routine says that the refusal is only a step of the client's protocol, and so is no block.
	Routine bool
}

// An objection is why a request is refused.
type objection struct {
	reason Reason
	detail string
}

func object(reason Reason, format string, args ...any) *objection {
	return &objection{reason, fmt.Sprintf(format, args...)}
}

// Judge gives the one verdict on an HTTP request. Where an allow rule covers the
// host, it passes everything and reads nothing. Where a read or push rule does,
// it passes a plain GET, HEAD or OPTIONS, and the rows of the table of calls.
func (p *Policy) Judge(r Request) Ruling {
	ruling := Ruling{Verdict: p.connectAt(r.Name, r.Addr, r.Port)}
	if a := p.Address(r.Addr, r.Port); r.Addr.IsValid() && a.Rule != nil {
		ruling.Verdict = a // An address rule comes before every name.
	}
	if !ruling.ReadOnly() {
		return ruling
	}
	o := p.judgeRead(&r, &ruling)
	if o == nil {
		return ruling
	}
	if ruling.Needs == nil && o.reason != Telemetry {
		ruling.Needs = &Rule{Target: r.target(ruling.Rule)}
	}
	ruling.Allowed, ruling.Reason, ruling.Detail = false, o.reason, o.detail
	return ruling
}

// JudgeURL is Judge for a request of which only the method and the URL are
// known. A URL without a scheme is taken for https.
func (p *Policy) JudgeURL(method, rawURL string) (Ruling, error) {
	if rawURL = strings.TrimSpace(rawURL); !strings.Contains(rawURL, "://") {
		rawURL = "https://" + rawURL
	}
	t, err := ParseDestination(rawURL)
	if err != nil {
		return Ruling{}, err
	}
	if method == "" || strings.Trim(strings.ToUpper(method), "ABCDEFGHIJKLMNOPQRSTUVWXYZ-") != "" {
		return Ruling{}, fmt.Errorf("%s is not an HTTP method, such as GET or POST", quote(method))
	}
	u, err := url.Parse(rawURL)
	if err != nil || u.Scheme != "http" && u.Scheme != "https" {
		return Ruling{}, errors.New("a method needs a valid http or https URL")
	}
	d := p.Decide(Flow{Name: t.Name, Addr: t.Prefix.Addr(), Port: t.Port, Gateway: p.file.gateway})
	if !d.ReadOnly() {
		return Ruling{Verdict: d.Verdict}, nil
	}
	return p.Judge(Request{Name: t.Name, Port: t.Port, Method: strings.ToUpper(method), URI: u.RequestURI(), unseen: true}), nil
}

// target returns r's host, with its port if the rule that reads it names one.
func (r *Request) target(rule *Rule) Target {
	if rule.Port == 0 {
		return Target{Name: r.Name}
	}
	return Target{Name: r.Name, Port: r.Port}
}

func (p *Policy) judgeRead(r *Request, ruling *Ruling) *objection {
	rawPath, query, _ := strings.Cut(r.URI, "?")
	if o := r.checkHead(query); o != nil {
		return o
	}
	upgrades := r.Method == http.MethodGet && strings.EqualFold(r.Header.Get("Upgrade"), "websocket")
	reads := !r.Message && (r.Method == http.MethodGet || r.Method == http.MethodHead || r.Method == http.MethodOptions)
	switch {
	case reads && r.Body != nil:
		return object(NotARead, "a %s may have no body", r.Method)
	case reads && !upgrades:
		return nil
	}

	path, plain := plainPath(rawPath)
	c := findCall(r.Name, path)
	switch {
	case reads:
		ruling.WebSocket = plain && c != nil && c.webSocket && c.checkHead(r, query) == nil
		return nil
	case c == nil, r.Message && !c.webSocket, !r.Message && r.Method != http.MethodPost:
		return object(NotARead, "only downloads pass to %s", r.Name)
	case !plain:
		return object(Ambiguous, "servers differ in how they read its path")
	case c.telemetry:
		return object(Telemetry, "the program works without it")
	case c.tryGET:
		ruling.TryGET, ruling.Routine = true, c.hosts != nil
		return object(NotARead, "%s gives its tokens to a GET too", r.Name)
	}
	if o := c.checkHead(r, query); o != nil {
		return o
	}
	switch {
	case c.push:
		return p.judgePush(r, repoName(strings.TrimSuffix(path, "/git-receive-pack")), ruling)
	case r.unseen:
		ruling.If = c.condition
		return nil
	case r.Body == nil:
		return c.check(nil)
	}
	body, err := r.Body.All(c.limit)
	switch {
	case errors.Is(err, ErrBodyTooLarge):
		return object(RequestTooLarge, "its body is over the limit of %d MiB", c.limit>>20)
	case err != nil:
		return object(Ambiguous, "its body could not be read: %v", err)
	}
	return c.check(body)
}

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

// judgePush passes a push if rules for the repository grant every ref in it.
func (p *Policy) judgePush(r *Request, repo string, ruling *Ruling) *objection {
	var rules []*Rule
	for _, rule := range p.pushes {
		if rule.Push.Repo == repo && rule.Name == r.Name && contains([]PortRange{rule.PortRange()}, r.Port) && (!rule.Public || !IsPrivate(r.Addr)) {
			rules = append(rules, rule)
		}
	}
	suggest := func(branches string) {
		if needs := (Rule{Read: true, Target: r.target(ruling.Rule), Push: Push{repo, branches}}); ruling.Needs == nil && needs.check() == nil {
			ruling.Needs = &needs
		}
	}
	noRule := object(PushNotAllowed, "no push rule names this repository")
	switch {
	case r.unseen && rules == nil:
		suggest(DefaultBranches)
		return noRule
	case r.unseen:
		var branches []string
		for _, rule := range rules {
			branches = append(branches, rule.Push.Branches)
		}
		ruling.Rule, ruling.If = rules[0], "it deletes nothing, and every ref is a branch that matches "+strings.Join(branches, " or ")
		return nil
	case r.Body == nil, len(r.Header["Content-Encoding"]) > 0:
		return object(Ambiguous, "its body is missing or compressed, which git's never is")
	}

	push, err := readPush(r.Body)
	if err == nil || len(push.Refs) > 0 {
		ruling.Push = &push
	}
	switch {
	case err != nil:
		return object(PushNotAllowed, "%v", err)
	case len(push.Refs) == 0 && rules == nil:
		ruling.Routine = true // The push itself follows, and its refusal can be reported.
		return noRule
	}
	var first *objection
	needsAllow := false
	for i := range push.Refs {
		ref := &push.Refs[i]
		branch, isBranch := strings.CutPrefix(ref.Name, "refs/heads/")
		granting := slices.IndexFunc(rules, func(rule *Rule) bool { return matchStars(rule.Push.Branches, branch) })
		switch {
		case !isBranch:
			ref.Refused, needsAllow = "only branches may be pushed", true
		case ref.Delete:
			ref.Refused, needsAllow = "no branch may be deleted", true
		case granting >= 0:
			ruling.Rule = rules[granting]
			continue
		case matchStars(DefaultBranches, branch):
			ref.Refused = "no push rule names this repository and branch"
			suggest(DefaultBranches)
		default:
			ref.Refused = "no push rule names this repository and branch"
			suggest(branch)
		}
		if first == nil {
			first = object(PushNotAllowed, "%s: %s", quote(ref.Name), ref.Refused)
		}
	}
	if needsAllow {
		ruling.Needs = nil
	}
	return first
}
