package mcp

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/limabean/limabean/hostctl/network"
	"github.com/limabean/limabean/hostctl/spec"
	"github.com/limabean/limabean/hostctl/vm"
	"github.com/limabean/limabean/learn/api"
	"github.com/limabean/limabean/policy"
)

type askInput struct {
	Name    string   `json:"name" jsonschema:"the VM's name"`
	Targets []string `json:"targets,omitempty" jsonschema:"domains, addresses, URLs or presets that the work needs. Behind the gateway, this asks only to download from them"`
	Write   bool     `json:"write,omitempty" jsonschema:"behind the gateway: ask to upload to the targets too"`
	Push    []string `json:"push,omitempty" jsonschema:"behind the gateway: repositories to push to, as HOST/PATH[:BRANCH]"`
	Reason  string   `json:"reason,omitempty" jsonschema:"why, for the person who answers; at most 500 bytes"`
	Wait    int      `json:"wait_seconds,omitempty" jsonschema:"wait this long for the answers, at most 3600; 0 if left out"`
}

type requestRow struct {
	Target  string `json:"target"`
	Rule    string `json:"rule,omitempty" jsonschema:"the rule that grants it"`
	State   string `json:"state" jsonschema:"pending, allowed or declined"`
	Reason  string `json:"reason,omitempty"`
	Message string `json:"message,omitempty" jsonschema:"what came with a declined request"`
}

type requestsResult struct {
	Requests []requestRow `json:"requests"`
	Notes    []string     `json:"notes,omitempty"`
}

// ask files requests and reports their state. Only a person can answer them.
func (c *call) ask(ctx context.Context, in askInput) (requestsResult, error) {
	if in.Wait < 0 || in.Wait > maxSeconds {
		return requestsResult{}, fmt.Errorf("wait_seconds must be from 0 to %d", maxSeconds)
	}
	list, err := spec.PolicyFlags{Allow: in.Targets, Push: in.Push}.List()
	if err == nil && len(list.Rules) == 0 {
		err = errors.New("name a domain, an address, a preset or a repository")
	}
	if err != nil {
		return requestsResult{}, err
	}
	v, err := c.permit(ctx, in.Name)
	if err != nil {
		return requestsResult{}, err
	}
	asked, err := c.file(ctx, v, list.Rules, in)
	if err != nil {
		return requestsResult{}, err
	}
	c.progress("waiting for the person's answer")
	for deadline := time.Now().Add(time.Duration(in.Wait) * time.Second); ; {
		requests, err := network.RequestsOf(ctx, c.Manager, v)
		requests = slices.DeleteFunc(network.PendingFirst(requests), func(r network.Request) bool { return !slices.Contains(asked, r.Label()) })
		if err != nil || len(requests) == 0 || requests[0].State != api.RequestPending || !time.Now().Before(deadline) {
			return c.requestRows(requests), err
		}
		if err := c.Pause(ctx, 10); err != nil {
			return requestsResult{}, err
		}
	}
}

// file makes a request for each rule, as the VM's own agent could, and returns their labels.
func (c *call) file(ctx context.Context, v *vm.VM, rules []policy.Rule, in askInput) (labels []string, err error) {
	client, err := c.Client(v)
	if err != nil {
		return nil, err
	}
	for _, r := range rules {
		ask := api.Ask{Target: r.Target.String(), Reason: in.Reason, Write: in.Write}
		if spec.VerbOf(r) == spec.Push {
			ask.Push = r.Subject()
		}
		request, err := client.Request(ctx, ask)
		if err != nil {
			return nil, vm.GuestError(v.Name, err)
		}
		labels = append(labels, network.Request{Request: request}.Label())
		if grant, err := request.Rule(v.Gateway); err == nil && c.Ceiling != nil && !c.Ceiling.covers(grant) {
			c.note(fmt.Sprintf("%s is beyond --max-allow: if the person allows it, this server may no longer use %s", r.Subject(), v.Name))
		}
	}
	return labels, nil
}

func (c *call) listRequests(ctx context.Context, in nameInput) (requestsResult, error) {
	v, err := c.permit(ctx, in.Name)
	if err != nil {
		return requestsResult{}, err
	}
	requests, err := network.RequestsOf(ctx, c.Manager, v)
	return c.requestRows(network.PendingFirst(requests)), err
}

func (c *call) requestRows(requests []network.Request) requestsResult {
	result := requestsResult{Requests: []requestRow{}, Notes: c.takeNotes()}
	for _, r := range requests[:min(len(requests), maxRows)] {
		result.Requests = append(result.Requests, requestRow{r.Target, r.Grant, string(r.State), r.Reason, r.Message})
	}
	return result
}
