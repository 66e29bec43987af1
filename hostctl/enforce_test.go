package hostctl

import (
	"fmt"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/limabean/limabean/hostctl/network"
	"github.com/limabean/limabean/hostctl/spec"
	"github.com/limabean/limabean/learn/api"
	"github.com/limabean/limabean/policy"
)

func TestConcurrentEditsAllTakeEffect(t *testing.T) {
	c := newComputer(t)
	v := c.up("a", allowing("example.com"))
	var g errgroup.Group
	for i := range 20 {
		g.Go(func() error {
			_, err := c.EditPolicy(t.Context(), v, func(f *policy.File) error {
				return f.Add(policy.Rule{Target: policy.Target{Name: policy.Name(fmt.Sprintf("site%d.example", i))}})
			})
			if err == nil {
				_, err = c.Enforce(t.Context(), v)
			}
			return err
		})
	}
	must(t, g.Wait())
	wantEqual(t, "network", c.find("a").Network, "21 domains")
}

func TestEnforceNeedsTheDigestAndTheLock(t *testing.T) {
	c := newComputer(t)
	v := c.up("a", lockedTo("example.com"))
	f, err := c.Policy(v.Name)
	must(t, err)
	c.Waits.Policy = 100 * time.Millisecond
	for status, want := range map[string]string{
		`"lock":"held","table":"intact","digest":"00"`:                    "not confirmed the policy",
		`"lock":"pending","table":"intact","digest":"` + f.Digest() + `"`: "not confirmed the lock",
		`"lock":"held","table":"deleted","digest":"` + f.Digest() + `"`:   "not intact",
		`"lock":"held","ended_digest":"00","digest":"` + f.Digest() + `"`: "which temporary rules have ended",
		`"lock":"held","rules":0,"digest":"` + f.Digest() + `"`:           "which temporary rules have ended",
		`"lock":"held","digest":"00","error":"dns.log: disk full"`:        "not confirmed the policy\nthe guest reports: dns.log: disk full",
	} {
		c.write(".lima/a/guest/status", `{"mode":"allowlist","rules":1,`+status+"}")
		_, err := c.Enforce(t.Context(), v)
		wantError(t, err, nil, "may not be in force", want)
	}

	must(t, c.Stop(t.Context(), "a"))
	applied, err := c.Enforce(t.Context(), c.find("a"))
	must(t, err)
	wantEqual(t, "applied", applied, false)
}

func TestAPolicyThatWasNotSavedIsInForceWithAWarning(t *testing.T) {
	c := newComputer(t)
	f, err := c.Policy(c.up("a", allowing("example.com")).Name)
	must(t, err)
	_, noneEnded := api.DescribeEnded(nil)
	c.write(".lima/a/guest/status", `{"mode":"allowlist","lock":"off","ended_digest":"`+noneEnded+`","digest":"`+f.Digest()+`","error":"no space","faults":[{"part":"save","message":"no space"}]}`)
	change, err := network.Add(t.Context(), c.Manager, "a", spec.PolicyFlags{Allow: []string{"example.com"}}, 0)
	must(t, err)
	wantEqual(t, "applied", change.Applied, true)
	wantText(t, c.said(), "but reports: no space", "its next boot is closed")
}
