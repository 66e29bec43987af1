package api

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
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
}

// ask is the body of POST /v1/requests.
type ask struct {
	Target string `json:"target"`
	Reason string `json:"reason"`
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
}

// Ask makes a request, or repeats one, and returns it as it stands.
func (c *Client) Ask(ctx context.Context, target, reason string) (r Request, err error) {
	err = c.object(ctx, http.MethodPost, "/v1/requests", ask{target, reason}, &r)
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
