package service

import (
	"iter"
	"os"
	"strings"

	"github.com/limabean/limabean/cmd/limabean-network/internal/namecheck"
	"github.com/limabean/limabean/firewall"
	"github.com/limabean/limabean/learn"
	"github.com/limabean/limabean/learn/api"
	"github.com/limabean/limabean/resolver"
)

// Record logs a lookup.
func (s *service) Record(l resolver.Lookup) {
	s.recorder.Record(learn.Record{
		Kind: learn.Lookup, Name: l.Name, Type: l.Type, Client: l.Client,
		Allowed: l.Allowed, Failed: l.Failed, Reason: l.Reason, Addrs: l.Addrs,
	})
}

func (s *service) recordPacket(c firewall.Connection) {
	s.recorder.Record(learn.Record{Kind: learn.Connection, Dest: c.Dest, Client: c.Client, Allowed: c.Allowed, Reason: c.Reason})
}

func (s *service) recordRefusal(c namecheck.Conn) {
	s.recorder.Record(learn.Record{Kind: learn.Connection, Name: c.Name, Dest: c.Dest, Client: c.Client, Reason: c.Reason})
}

// The record, as the status socket serves it.

func (s *service) Lookups() iter.Seq[api.Entry]   { return s.recorder.Lookups() }
func (s *service) Learned() iter.Seq[api.Learned] { return s.recorder.Learned() }
func (s *service) Subscribe() (<-chan api.Event, func(), error) {
	return s.recorder.Subscribe()
}

// vmName returns the name that the host knows this VM by, which Lima puts in the
// host name, or "" if there is no VM.
func (s *service) vmName() string {
	if s.opts.noVM {
		return ""
	}
	host, _ := os.Hostname()
	if name, ok := strings.CutPrefix(host, "lima-"); ok {
		return name
	}
	return "NAME"
}
