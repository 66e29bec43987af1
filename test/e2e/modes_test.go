//go:build linux

package e2e

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/miekg/dns"

	"github.com/limabean/limabean/test/internal/lab"
)

// TestEveryChangeOfModeIsOneStep goes from each mode to each other one, under
// traffic that all of them allow.
func TestEveryChangeOfModeIsOneStep(t *testing.T) {
	s := newScene(t)
	s.Internet.Web(s.cdn...)
	s.Zone.Set("both.good.test", ip("198.51.100.11"), ip("10.99.0.1")) // An allowlist leaves out the second.
	var modes []string
	for _, lock := range []string{"", "locked\n"} {
		modes = append(modes, lock+"open\n", lock+"learn\nallow good.test\n", lock+"allow good.test\n", lock+"allow good.test\nallow other.test\n")
	}
	checksNames := func(mode string) bool {
		return (behindGateway(t) || strings.HasPrefix(mode, "locked")) && !strings.Contains(mode, "open") && !strings.Contains(mode, "learn")
	}
	service := s.Serve(modes[0])
	s.Guest.Resolve("good.test")

	// Nobody read the name on a connection from before the name check began, so it
	// is reset then. cutting is odd during such a change.
	var cutting atomic.Int64
	var rounds []*atomic.Int64
	traffic := func(what string, step func() error) {
		done := new(atomic.Int64)
		rounds = append(rounds, done)
		repeat(t, what, func(int) error { defer done.Add(1); return step() })
	}
	for _, from := range s.clients {
		server := from.Nameserver()
		traffic("a lookup", func() error {
			reply, err := from.Exchange("udp", server, lab.Question("both.good.test", dns.TypeA))
			if err == nil && len(reply.Answer) == 0 {
				err = fmt.Errorf("got %v", reply)
			}
			return err
		})
		traffic("a request", func() error {
			before := cutting.Load()
			err := s.fetch(from, "good.test")
			if lab.Refused(err) && (before%2 == 1 || cutting.Load() != before) {
				return nil
			}
			return err
		})
	}

	current := modes[0]
	change := func(to string) {
		if checksNames(to) && !checksNames(current) {
			cutting.Add(1)
			defer cutting.Add(1)
		}
		service.SetPolicy(to)
		if t.Failed() {
			t.Fatalf("that was at or just before the change from %q to %q", current, to)
		}
		current = to
	}
	for i, a := range modes {
		for _, b := range modes[i+1:] {
			for _, to := range []string{a, b, a} {
				change(to)
				for _, done := range rounds {
					before := done.Load()
					lab.Eventually(t, "more traffic", func() bool { return done.Load() > before || t.Failed() })
				}
			}
		}
	}
}

// fetch makes one request to a site at its first address.
func (s *scene) fetch(from *lab.Host, site string) error {
	c, err := from.Dial("tcp", at(s.cdn[0], 80))
	if err != nil {
		return err
	}
	defer c.Close()
	if err := c.SetDeadline(patiently()); err != nil {
		return err
	}
	status, body, err := s.get(c, site)
	if err == nil && status != http.StatusOK {
		return errors.New(body)
	}
	return err
}
