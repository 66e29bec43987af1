package mcp

import (
	"context"
	"slices"
	"time"

	"github.com/limabean/limabean/hostctl/network"
	"github.com/limabean/limabean/hostctl/vm"
	"github.com/limabean/limabean/learn"
	"github.com/limabean/limabean/learn/api"
)

const (
	// logWait bounds one reading of a guest's log.
	logWait = 15 * time.Second
	// rowsRead is how many of the latest blocks are read, and how many other rows.
	rowsRead = 2 * maxRows
)

type logInput struct {
	Name    string `json:"name" jsonschema:"the VM's name"`
	Blocked bool   `json:"blocked,omitempty" jsonschema:"list only what was blocked"`
}

type logEntry struct {
	Name    string `json:"name"`
	Kind    string `json:"kind" jsonschema:"lookup or connection"`
	Port    uint16 `json:"port,omitempty"`
	Lookups uint64 `json:"lookups"`
	Blocked uint64 `json:"blocked"`
	Allowed bool   `json:"allowed" jsonschema:"the latest verdict"`
	Reason  string `json:"reason"`
	Now     string `json:"now,omitempty" jsonschema:"allowed or blocked under the present rules"`
	Method  string `json:"method,omitempty" jsonschema:"of a refused HTTP request"`
	Path    string `json:"path,omitempty" jsonschema:"of a refused HTTP request"`
	Rule    string `json:"rule,omitempty" jsonschema:"the narrowest rule that would let it through"`
	Sent    uint64 `json:"sent,omitempty" jsonschema:"the bytes that requests have carried to a host that is only read"`
}

type logResult struct {
	Entries      []logEntry `json:"entries"`
	Omitted      int        `json:"omitted" jsonschema:"at least this many older entries were left out"`
	AllowCommand string     `json:"allow_command,omitempty" jsonschema:"what a person would run on the host to allow what was blocked"`
	WiderCommand string     `json:"wider_command,omitempty" jsonschema:"a second choice, which allows the whole domains"`
	Notes        []string   `json:"notes,omitempty"`
}

func (c *call) networkLog(ctx context.Context, in logInput) (logResult, error) {
	v, err := c.permit(ctx, in.Name)
	if err != nil {
		return logResult{}, err
	}
	entries, err := c.latestRows(ctx, v)
	if err != nil {
		return logResult{}, err
	}
	if in.Blocked {
		entries = learn.Blocked(entries)
	}
	result := logResult{Entries: latest(entries), Omitted: max(0, len(entries)-maxRows)}
	s, err := network.Suggest(c.Manager, in.Name, entries)
	if result.AllowCommand = s.Command(); len(s.Domains) > 0 {
		result.WiderCommand = s.CommandFor(s.Domains)
	}
	result.Notes = c.takeNotes()
	return result, err
}

func (c *call) latestRows(ctx context.Context, v *vm.VM) ([]api.Entry, error) {
	ctx, cancel := context.WithTimeout(ctx, logWait)
	defer cancel()
	return network.LatestOf(ctx, c.Manager, v, rowsRead)
}

// blockedSince returns what the VM blocked after its log read as before, and the
// command that would allow it.
func (c *call) blockedSince(ctx context.Context, v *vm.VM, before []api.Entry) ([]logEntry, string, error) {
	entries, err := c.latestRows(ctx, v)
	if err != nil {
		return nil, "", err
	}
	key := func(e api.Entry) api.Entry {
		return api.Entry{Name: e.Name, Kind: e.Kind, Port: e.Port, Protocol: e.Protocol, Method: e.Method, Path: e.Path}
	}
	earlier := make(map[api.Entry]uint64, len(before))
	for _, e := range before {
		earlier[key(e)] = e.Blocked
	}
	entries = slices.DeleteFunc(entries, func(e api.Entry) bool { return e.Blocked <= earlier[key(e)] })
	s, err := network.Suggest(c.Manager, v.Name, entries)
	return latest(entries), s.Command(), err
}

// latest returns up to maxRows entries, the latest first.
func latest(entries []api.Entry) []logEntry {
	entries = slices.SortedStableFunc(slices.Values(entries), func(a, b api.Entry) int { return b.Last.Compare(a.Last) })
	rows := make([]logEntry, min(len(entries), maxRows))
	for i := range rows {
		e := entries[i]
		rows[i] = logEntry{
			Name: e.Name, Kind: string(e.Kind), Port: e.Port, Lookups: e.Lookups, Blocked: e.Blocked, Allowed: e.Allowed,
			Reason: string(e.Reason), Now: string(e.Advice.Now), Method: e.Method, Path: e.Path, Sent: e.Sent,
		}
		if rule, ok := e.Advice.Rule(); ok {
			rows[i].Rule = rule.String()
		}
	}
	return rows
}
