package api

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
	"time"

	"github.com/limabean/limabean/policy"
)

// The limits on requests.
const (
	MaxPending = 100
	// MaxReason is the most bytes in a request's reason, and in a decline's message.
	MaxReason = 500
)

// RequestState is the answer to a Request, if it has one.
type RequestState string

// The states of a request.
const (
	RequestPending  RequestState = "pending"
	RequestAllowed  RequestState = "allowed"
	RequestDeclined RequestState = "declined"
)

// Request is the guest's wish to reach one host or address. Repeats share one.
type Request struct {
	// Target is spelled as a rule would have it. The Client replaces any other
	// text with InvalidName.
	Target string `json:"target"`
	// Reason is the guest's own text, and proves nothing.
	Reason  string       `json:"reason"`
	State   RequestState `json:"state"`
	Message string       `json:"message"` // the person's, or the rule that decided
	Count   uint64       `json:"count"`
	First   time.Time    `json:"first"`
	Last    time.Time    `json:"last"`

	// Write and Push are as in [Ask]. Only a gateway's requests have them.
	Write bool   `json:"write,omitempty"`
	Push  string `json:"push,omitempty"`
	// Private says that the name is known to lead to a private address, which a
	// public rule would leave shut. PrivateAddress is that address, if it is known.
	Private        bool       `json:"private,omitempty"`
	PrivateAddress netip.Addr `json:"private_address,omitzero"`
}

// Ask returns the call that repeats r.
func (r Request) Ask() Ask { return Ask{r.Target, r.Reason, r.Write, r.Push} }

// Rule returns the narrowest rule that grants r. It is a public rule unless r
// is Private, so show the person that before adding it.
func (r Request) Rule(gateway bool) (policy.Rule, error) {
	rule, err := r.Ask().parse()
	if rule.Push == (policy.Push{}) {
		rule.Read = gateway && !r.Write && CanRead(rule.Target)
	} else if !gateway {
		return policy.Rule{}, errors.New("a push rule needs a VM behind the gateway")
	}
	if !r.Private {
		rule = rule.OnlyPublic()
	}
	return rule, err
}

// CanRead reports whether a read rule is likely to do for t: it is a name, on the web's ports.
func CanRead(t policy.Target) bool {
	return t.Name != "" && t.Name != policy.Host && (t.Port == 0 || t.Port == 80 || t.Port == 443)
}

// Ask is the body of POST /v1/requests.
type Ask struct {
	Target string `json:"target"`
	Reason string `json:"reason"`
	// Write asks a gateway for more than reading: for an allow rule.
	Write bool `json:"write,omitempty"`
	// Push asks a gateway for a push rule, as REPO[:BRANCH]. Target is then ignored.
	Push string `json:"push,omitempty"`
}

// parse returns the allow rule for a's target, or its push rule.
func (a Ask) parse() (policy.Rule, error) {
	if a.Push == "" {
		t, err := ParseRequestTarget(a.Target)
		return policy.Rule{Target: t}, err
	}
	rule, err := policy.ParsePush(a.Push)
	if branches := rule.Push.Branches; err == nil && branches != policy.DefaultBranches && strings.Contains(branches, "*") {
		err = fmt.Errorf("%s is a pattern: ask for one branch, or name none to ask for %s", branches, policy.DefaultBranches)
	}
	return rule, err
}

// ParseRequestTarget reads what may be asked for: one domain or address, with
// one port or none. The guest can't ask for a range or a pattern, so that one
// key of the person's never opens more than it seems to.
func ParseRequestTarget(text string) (policy.Target, error) {
	t, err := policy.ParseTarget(text)
	if err != nil {
		return t, err
	}
	if one, err := policy.ParseDestination(t.String()); err != nil || one != t {
		return t, fmt.Errorf("%s is a range or a pattern: ask for one host or address, with one port or none", t)
	}
	return t, nil
}

// Decision is the service's verdict on a destination, under the policy in force.
type Decision struct {
	Target  string        `json:"target"`
	Allowed bool          `json:"allowed"`
	Reason  policy.Reason `json:"reason"`
	Rule    string        `json:"rule,omitempty"` // the line that decided
	// ReadOnly says that only downloads, and the pushes that have a rule, are allowed.
	ReadOnly bool `json:"read_only,omitempty"`
}

// Request makes a request, or repeats one, and returns it as it stands.
func (c *Client) Request(ctx context.Context, ask Ask) (r Request, err error) {
	err = c.object(ctx, http.MethodPost, "/v1/requests", ask, &r)
	if err != nil {
		return Request{}, err
	}
	r.clean()
	return r, nil
}

// Requests returns the requests, in the order that they were first made.
func (c *Client) Requests(ctx context.Context) ([]Request, error) {
	return fetch(ctx, c, "/v1/requests", (*Request).clean)
}

// Check returns the verdict on a host, an address or a URL. Nothing is looked up.
func (c *Client) Check(ctx context.Context, destination string) (d Decision, err error) {
	err = c.object(ctx, http.MethodGet, "/v1/check?target="+url.QueryEscape(destination), nil, &d)
	d.Target, d.Reason, d.Rule = clean(d.Target, maxName), clean(d.Reason, maxWord), clean(d.Rule, maxName)
	return d, err
}

// A RuleLine is one rule of the policy in force.
type RuleLine struct {
	Rule  string `json:"rule"`
	Ended bool   `json:"ended,omitempty"`
}

// Rules returns the rules of the policy in force, in the order of its file.
func (c *Client) Rules(ctx context.Context) ([]RuleLine, error) {
	return fetch(ctx, c, "/v1/rules", func(r *RuleLine) { r.Rule = clean(r.Rule, maxName) })
}
