package mcp

import (
	"context"
	"slices"
	"time"

	"github.com/limabean/limabean/hostctl/network"
	"github.com/limabean/limabean/learn"
	"github.com/limabean/limabean/learn/api"
)

// logWait bounds one reading of a guest's log.
const logWait = 15 * time.Second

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
}

type logResult struct {
	Entries      []logEntry `json:"entries"`
	Omitted      int        `json:"omitted" jsonschema:"how many older entries were left out"`
	AllowCommand string     `json:"allow_command,omitempty" jsonschema:"what a person would run on the host to allow what was blocked"`
	WiderCommand string     `json:"wider_command,omitempty" jsonschema:"a second choice, which allows the whole domains"`
	Notes        []string   `json:"notes,omitempty"`
}

func (c *call) networkLog(ctx context.Context, in logInput) (logResult, error) {
	if err := c.permit(ctx, in.Name); err != nil {
		return logResult{}, err
	}
	entries, err := c.readLog(ctx, in.Name)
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

func (c *call) readLog(ctx context.Context, name string) ([]api.Entry, error) {
	ctx, cancel := context.WithTimeout(ctx, logWait)
	defer cancel()
	return network.Log(ctx, c.Manager, name)
}

// blockedSince returns what the VM blocked after its log read as before, and the
// command that would allow it.
func (c *call) blockedSince(ctx context.Context, name string, before []api.Entry) ([]logEntry, string, error) {
	entries, err := c.readLog(ctx, name)
	if err != nil {
		return nil, "", err
	}
	key := func(e api.Entry) api.Entry { return api.Entry{Name: e.Name, Kind: e.Kind, Port: e.Port} }
	earlier := make(map[api.Entry]uint64, len(before))
	for _, e := range before {
		earlier[key(e)] = e.Blocked
	}
	entries = slices.DeleteFunc(entries, func(e api.Entry) bool { return e.Blocked <= earlier[key(e)] })
	s, err := network.Suggest(c.Manager, name, entries)
	return latest(entries), s.Command(), err
}

// latest returns up to maxRows entries, the latest first.
func latest(entries []api.Entry) []logEntry {
	entries = slices.SortedStableFunc(slices.Values(entries), func(a, b api.Entry) int { return b.Last.Compare(a.Last) })
	rows := make([]logEntry, min(len(entries), maxRows))
	for i := range rows {
		e := entries[i]
		rows[i] = logEntry{e.Name, string(e.Kind), e.Port, e.Lookups, e.Blocked, e.Allowed, string(e.Reason), string(e.Advice.Now)}
	}
	return rows
}
