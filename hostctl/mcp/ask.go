package mcp

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/limabean/limabean/hostctl/network"
	"github.com/limabean/limabean/hostctl/spec"
	"github.com/limabean/limabean/learn/api"
)

type askInput struct {
	Name    string   `json:"name" jsonschema:"the VM's name"`
	Targets []string `json:"targets" jsonschema:"domains, addresses, URLs or presets that the work needs"`
	Reason  string   `json:"reason,omitempty" jsonschema:"why, for the person who answers; at most 500 bytes"`
	Wait    int      `json:"wait_seconds,omitempty" jsonschema:"wait this long for the answers, at most 3600; 0 if left out"`
}

type requestRow struct {
	Target  string `json:"target"`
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
	list, err := spec.ParseList(spec.Allow, in.Targets)
	if err != nil {
		return requestsResult{}, err
	}
	if err := c.permit(ctx, in.Name); err != nil {
		return requestsResult{}, err
	}
	var asked []string
	for _, t := range spec.Targets(list.Rules) {
		asked = append(asked, t.String())
		if c.ceiling == nil {
			continue
		}
		if within, listed := c.ceiling.find(t); !within || !listed {
			c.note(fmt.Sprintf("%s is not in --max-allow: if the person allows it, this server may no longer use %s", t, in.Name))
		}
	}
	if err := network.Ask(ctx, c.Manager, in.Name, spec.Targets(list.Rules), in.Reason); err != nil {
		return requestsResult{}, err
	}
	c.progress("waiting for the person's answer")
	for deadline := time.Now().Add(time.Duration(in.Wait) * time.Second); ; {
		requests, err := network.Requests(ctx, c.Manager, in.Name)
		requests = slices.DeleteFunc(requests, func(r network.Request) bool { return !slices.Contains(asked, r.Target) })
		if err != nil || len(requests) == 0 || requests[0].State != api.RequestPending || !time.Now().Before(deadline) {
			return c.requestRows(requests), err
		}
		if err := c.Pause(ctx, 10); err != nil {
			return requestsResult{}, err
		}
	}
}

func (c *call) listRequests(ctx context.Context, in nameInput) (requestsResult, error) {
	if err := c.permit(ctx, in.Name); err != nil {
		return requestsResult{}, err
	}
	requests, err := network.Requests(ctx, c.Manager, in.Name)
	return c.requestRows(requests), err
}

func (c *call) requestRows(requests []network.Request) requestsResult {
	result := requestsResult{Requests: []requestRow{}, Notes: c.takeNotes()}
	for _, r := range requests[:min(len(requests), maxRows)] {
		result.Requests = append(result.Requests, requestRow{r.Target, string(r.State), r.Reason, r.Message})
	}
	return result
}
