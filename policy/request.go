package policy

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"net/url"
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
