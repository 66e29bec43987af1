package service

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/renameio/v2"
	"golang.org/x/sys/unix"

	"github.com/limabean/limabean/learn"
	"github.com/limabean/limabean/learn/api"
	"github.com/limabean/limabean/policy"
	"github.com/limabean/limabean/policy/setup"
)

func (f *fixture) ask(target string, want api.RequestState) api.Request {
	f.Helper()
	r, err := f.client.Request(f.Context(), api.Ask{Target: target, Reason: "because"})
	if err != nil || r.State != want {
		f.Fatalf("asking for %s gave %+v, %v; want %s", target, r, err, want)
	}
	return r
}

func (f *fixture) requests() []api.Request {
	f.Helper()
	list, err := f.client.Requests(f.Context())
	f.must(err)
	return list
}

func (f *fixture) declinesFile() string {
	return filepath.Join(filepath.Dir(f.cfg.PolicyFile), setup.DeclinesName)
}

func (f *fixture) decline(name policy.Name, message string) {
	var d setup.Declines
	f.must(d.Add(time.Now(), message, policy.Target{Name: name}))
	data, err := json.Marshal(d)
	f.must(errors.Join(err, renameio.WriteFile(f.declinesFile(), data, 0o644)))
}

func TestThePolicyAnswersARequest(t *testing.T) {
	t.Parallel()
	const rules = "allow a.test\nallow db.test:5432\ndeny x.a.test\n"
	f := start(t, rules)
	f.ask("www.a.test", api.RequestAllowed)
	f.ask("db.test:22", api.RequestPending)
	f.ask("203.0.113.1:22", api.RequestPending)
	f.ask("203.0.113.1:53", api.RequestDeclined)
	if r := f.ask("x.a.test", api.RequestDeclined); r.Message != "deny x.a.test" {
		t.Errorf("got %+v", r)
	}
	f.ask("new.test", api.RequestPending)
	f.pass(time.Minute, time.Minute)
	if r := f.ask("NEW.test.", api.RequestPending); r.Count != 2 || !r.First.Equal(noon) || r.Last.Sub(noon) != time.Minute || r.Reason != "because" {
		t.Errorf("the repeat is %+v", r)
	}
	if s := f.status(); s.Pending != 3 || s.Counters.Lookups != 0 {
		t.Errorf("status is %+v", s)
	}

	f.write(rules + until("allow new.test", noon.Add(time.Hour)))
	f.reload()
	f.pass(time.Hour, time.Hour)
	if r := f.requests()[5]; r.State != api.RequestAllowed || f.status().Pending != 2 {
		t.Errorf("once allowed, and after the rule's end, it is %+v", r)
	}
	f.ask("new.test", api.RequestPending)
}

func TestARequestIsNotAllowedBeforeTheEnforcerHasTheRule(t *testing.T) {
	t.Parallel()
	f := start(t, "offline\n")
	f.ask("a.test", api.RequestPending)
	f.enforcer.setFailure(errors.New("busy"))
	f.write("allow a.test\n")
	_, _ = f.client.Reload(t.Context())
	f.ask("a.test", api.RequestPending)
}

func TestAPrivateNameNeedsItsOwnRule(t *testing.T) {
	t.Parallel()
	f := start(t, "allow corp.test\n")
	f.service.recorder.Record(learn.Record{Name: "db.corp.test", Reason: policy.PrivateAddress, Private: netip.MustParseAddr("10.0.0.1")})
	for target, want := range map[string]string{"db.corp.test": "allow db.corp.test 10.0.0.1", "new.test": "allow new.test public invalid IP"} {
		r := f.ask(target, api.RequestPending)
		if rule, err := r.Rule(false); err != nil || fmt.Sprint(rule, " ", r.PrivateAddress) != want {
			t.Errorf("%+v needs %v, %v; want %s", r, rule, err, want)
		}
	}
	f.write("allow corp.test\nallow db.corp.test\n")
	f.reload()
	f.ask("db.corp.test", api.RequestAllowed)
}

func TestADeclineHoldsUntilThePersonAllows(t *testing.T) {
	t.Parallel()
	f := start(t, "offline\n")
	f.ask("a.test:443", api.RequestPending)
	f.decline("a.test", "use the \x1b[2Jmirror")
	f.eventually("the decline", func() bool { return f.status().Pending == 0 })
	f.restart()
	if r := f.ask("a.test:443", api.RequestDeclined); r.Message != "use the [2Jmirror" {
		t.Errorf("got %+v", r)
	}
	f.write("allow a.test\n")
	f.reload()
	f.write("offline\n")
	f.reload()
	f.ask("a.test:443", api.RequestPending)
	f.decline("a.test", "")
	if s := f.reload(); s.Pending != 0 {
		t.Errorf("after a second decline, status is %+v", s)
	}

	f.must(errors.Join(os.Remove(f.declinesFile()), unix.Mkfifo(f.declinesFile(), 0o644)))
	if s := f.reload(); len(s.Faults) != 1 || s.Faults[0].Part != "declines" {
		t.Errorf("with a damaged file, status is %+v", s)
	}
	f.ask("a.test:443", api.RequestDeclined)
}

func TestAFloodPushesOutNoPendingRequest(t *testing.T) {
	t.Parallel()
	f := start(t, "allow a.test\n")
	for n := range api.MaxPending {
		f.ask(fmt.Sprintf("n%d.test", n), api.RequestPending)
	}
	if _, err := f.client.Request(t.Context(), api.Ask{Target: "more.test"}); err == nil || !strings.Contains(err.Error(), "429: 100 requests") {
		t.Errorf("one more gave %v", err)
	}
	for n := range maxRequests {
		f.ask(fmt.Sprintf("n%d.a.test", n), api.RequestAllowed)
	}
	f.ask("n0.test", api.RequestPending)
	f.restart()
	if list := f.requests(); len(list) != maxRequests || f.status().Pending != api.MaxPending || list[0].Count != 2 {
		t.Errorf("%d rows, the first %+v", len(list), list[0])
	}
}

func TestABadRequestIsRefusedWithItsCause(t *testing.T) {
	t.Parallel()
	f := start(t, "offline\n")
	for _, bad := range []struct{ target, reason, cause string }{
		{"a.test", strings.Repeat("é", 251), "502 bytes"},
		{"a.test", strings.Repeat("x", 1<<14), "8 KiB"},
		{"0.0.0.0/1", "", "range"},
		{"a.test:1-65535", "", "range"},
		{"a*.b.test", "", "pattern"},
		{"a.test\nallow b.test", "", "400"},
		{"", "", "400"},
	} {
		if _, err := f.client.Request(t.Context(), api.Ask{Target: bad.target, Reason: bad.reason}); err == nil || !strings.Contains(err.Error(), bad.cause) {
			t.Errorf("%q gave %v", bad.target, err)
		}
	}
	if list := f.requests(); len(list) > 0 {
		t.Errorf("it kept %+v", list)
	}
}

func TestDamagedRequestsAreDropped(t *testing.T) {
	t.Parallel()
	f := start(t, "offline\n")
	const format1 = `{"version":1,"requests":[null,{"target":"a b"},{"target":"a.test","reason":"why","state":"pending","count":3}]}`
	for text, rows := range map[string]int{format1: 1, format1[:40]: 0, `{"version":2}`: 0} {
		f.stop()
		f.must(os.WriteFile(filepath.Join(f.cfg.StateDir, requestsName), []byte(text), 0o644))
		f.restart()
		if list := f.requests(); len(list) != rows {
			t.Errorf("%s gave %+v", text, list)
		}
	}
}

func TestAGatewaysGuestLearnsNothingOfTheHost(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.cfg.Gateway = true
	f.write("allow a.test\n")
	f.restart()
	f.must(os.Remove(f.cfg.PolicyFile))
	if _, err := f.client.Reload(t.Context()); err == nil || !strings.Contains(err.Error(), f.cfg.PolicyFile) {
		t.Fatalf("the host is told %v", err)
	}
	l, err := net.Listen("tcp", "127.0.0.1:0")
	f.must(err)
	ctx, stop := context.WithCancel(t.Context())
	done := make(chan error)
	go func() { done <- f.service.ServeGuest(ctx, l) }()
	for call, want := range map[string]int{
		"GET /v1/status": 200, "GET /v1/lookups": 200, "GET /v1/requests": 200, "POST /v1/requests": 200, "GET /v1/check?target=a.test": 200,
		"POST /v1/reload": 404, "GET /v1/events": 404, "GET /v1/learned": 404, "PUT /v1/requests": 405, "DELETE /v1/requests": 405,
	} {
		method, path, _ := strings.Cut(call, " ")
		req, err := http.NewRequest(method, "http://"+l.Addr().String()+path, strings.NewReader(`{"target":"b.test","state":"allowed"}`))
		f.must(err)
		resp, err := new(http.Transport).RoundTrip(req)
		f.must(err)
		body, err := io.ReadAll(resp.Body)
		f.must(errors.Join(err, resp.Body.Close()))
		if resp.StatusCode != want || strings.Contains(string(body), filepath.Dir(f.cfg.PolicyFile)) {
			t.Errorf("%s gave %d: %s", call, resp.StatusCode, body)
		}
	}
	stop()
	f.must(<-done)
	if list := f.requests(); len(list) != 1 || list[0].State != api.RequestPending {
		t.Errorf("the requests are %+v", list)
	}
}

func TestBehindAGatewayARequestIsToReadUnlessItSaysMore(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.cfg.Gateway = true
	f.write("read a.test\npush git.test/acme/app\n")
	f.restart()
	for ask, want := range map[api.Ask]string{
		{Target: "a.test"}:                  "allowed",
		{Push: "git.test/acme/app:agent/x"}: "allowed",
		{Target: "b.test"}:                  "pending read b.test public",
		{Target: "a.test", Write: true}:     "pending allow a.test public",
		{Target: "a.test:22"}:               "pending allow a.test:22 public",
		{Target: "203.0.113.9:443"}:         "pending allow 203.0.113.9:443",
		{Push: "git.test/acme/app:main"}:    "pending push git.test/acme/app:main public",
	} {
		r, err := f.client.Request(t.Context(), ask)
		rule, ruleErr := r.Rule(true)
		if got := fmt.Sprint(r.State, " ", rule); errors.Join(err, ruleErr) != nil || !strings.HasPrefix(got, want) {
			t.Errorf("%+v gave %q, %v, %v; want %q", ask, got, err, ruleErr, want)
		}
	}
	if _, err := f.client.Request(t.Context(), api.Ask{Push: "git.test/acme/app:*"}); err == nil {
		t.Error("every branch could be asked for at once")
	}
	if d, err := f.client.Check(t.Context(), "a.test"); err != nil || !d.ReadOnly {
		t.Errorf("check gave %+v, %v", d, err)
	}
	f.restart()
	var rules strings.Builder
	for _, r := range f.requests() {
		rule, err := r.Rule(true)
		f.must(err)
		fmt.Fprintln(&rules, rule)
	}
	f.write(rules.String())
	if s := f.reload(); s.Pending != 0 || len(f.requests()) != 7 {
		t.Errorf("with their rules, the requests are %+v", f.requests())
	}
}
