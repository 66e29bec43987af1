package client

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/spf13/cobra"

	"github.com/limabean/limabean/learn"
	"github.com/limabean/limabean/learn/api"
	"github.com/limabean/limabean/policy"
)

// service is a real recorder behind a real socket, with a fixed status.
type service struct {
	*learn.Recorder
	dir     string
	status  api.Status
	refusal error
}

func (s *service) Status() api.Status           { return s.status }
func (s *service) Reload(context.Context) error { return s.refusal }

func (s *service) Ask(api.Ask) (api.Request, error) { return api.Request{}, errors.ErrUnsupported }
func (s *service) Requests() []api.Request          { return nil }
func (s *service) Check(policy.Target) api.Decision { return api.Decision{} }

func (s *service) Rules() iter.Seq[api.RuleLine] {
	return slices.Values([]api.RuleLine{{Rule: "read a.test"}, {Rule: "allow b.test until 2027-01-04T09:00:00Z", Ended: true}})
}

func (s *service) Lookups() iter.Seq[api.Entry] {
	file, _ := policy.Parse([]byte("allow github.com\nallow corp.com\ndeny gist.github.com\n"))
	return slices.Values(learn.NewAdvisor(file.At(time.Now()), false).Review(slices.Collect(s.Recorder.Lookups())))
}

func startService(t *testing.T, status api.Status, refusal error) *service {
	dir, err := os.MkdirTemp("", "client") // short enough for a socket on macOS
	if err != nil {
		t.Fatal(err)
	}
	recorder, err := learn.Open(learn.Config{RunDir: dir, StateDir: dir})
	if err != nil {
		t.Fatal(err)
	}
	l, err := net.Listen("unix", filepath.Join(dir, api.SocketName))
	if err != nil {
		t.Fatal(err)
	}
	s := &service{recorder, dir, status, refusal}
	var running sync.WaitGroup
	var runErr, serveErr error
	running.Go(func() { runErr = recorder.Run(t.Context()) })
	running.Go(func() { serveErr = api.Serve(t.Context(), l, s) })
	t.Cleanup(func() {
		running.Wait()
		if err := errors.Join(runErr, serveErr, os.RemoveAll(dir)); err != nil {
			t.Error(err)
		}
	})
	return s
}

func run(dir string, args ...string) (stdout, stderr string, err error) {
	var out, errOut strings.Builder
	root := &cobra.Command{Use: "limabean-network", SilenceErrors: true}
	root.AddCommand(Commands()...)
	root.SetArgs(append(args, "--run-dir", dir))
	root.SetOut(&out)
	root.SetErr(&errOut)
	err = root.Execute()
	return out.String(), errOut.String(), err
}

func TestStatusSucceedsEvenWithAnError(t *testing.T) {
	s := startService(t, api.Status{
		Version: "1.0", Mode: policy.Allowlist, Rules: 6, Locked: true, Lock: api.LockHeld, Digest: "abc", Saved: true,
		Table: "intact", Listeners: []string{"127.0.0.2:53", "[::1]:53"}, Error: "line 2: bad", Faults: []api.Fault{{Part: api.PartFile, Message: "line 2: bad"}},
		Counters: api.Counters{Lookups: 9, Blocked: 2, Addresses: 3},
	}, nil)
	const want = `Mode:         allowlist, 6 rules, locked
Policy:       the saved copy of the last good file
Error:        line 2: bad
Lock:         held
Digest:       abc
Table:        intact
Upstreams:    none
Listeners:    127.0.0.2:53, [::1]:53
Lookups:      9 (2 blocked, 0 failed)
Connections:  0 blocked
Addresses:    3 admitted
Version:      1.0
`
	if out, _, err := run(s.dir, "status"); out != want || err != nil {
		t.Errorf("got %v and\n%s", err, out)
	}
	var got api.Status
	out, _, err := run(s.dir, "status", "--json")
	if err := errors.Join(err, json.Unmarshal([]byte(out), &got)); err != nil || got.Error != "line 2: bad" || !strings.Contains(out, `"upstreams": []`) {
		t.Errorf("got %v and\n%s", err, out)
	}
}

func TestReload(t *testing.T) {
	s := startService(t, api.Status{Mode: policy.Allowlist, Offline: true}, nil)
	if out, messages, err := run(s.dir, "reload"); out != "" || messages != "in force: offline\n" || err != nil {
		t.Errorf("got %q, %q, %v", out, messages, err)
	}
	s = startService(t, api.Status{}, errors.New("line 2: bad"))
	if out, messages, err := run(s.dir, "reload"); out+messages != "" || fmt.Sprint(err) != "line 2: bad" {
		t.Errorf("got %q, %q, %v", out, messages, err)
	}
}

func TestLog(t *testing.T) {
	s := startService(t, api.Status{VM: "agent"}, nil)
	if out, messages, err := run(s.dir, "log", "--blocked"); out != "" || messages != "nothing has been blocked\n" || err != nil {
		t.Errorf("got %q, %q, %v", out, messages, err)
	}
	if out, _, err := run(s.dir, "log", "--json", "--blocked"); out != "[]\n" || err != nil {
		t.Errorf("got %q, %v", out, err)
	}
	s.Record(learn.Record{Name: "github.com", Allowed: true, Reason: policy.Listed})
	s.Record(learn.Record{Name: "www.example.org", Reason: policy.NotListed})
	s.Record(learn.Record{Name: "db.corp.com", Reason: policy.PrivateAddress, Private: netip.MustParseAddr("10.0.0.1")})
	s.Record(learn.Record{Name: "gist.github.com", Reason: policy.Denied})
	s.Record(learn.Record{Kind: learn.Connection, Dest: netip.MustParseAddrPort("203.0.113.9:443"), Reason: policy.NotListed})

	out, messages, err := run(s.dir, "log", "--blocked")
	if strings.Count(out, "\n") != 5 || strings.Contains(out, "\ngithub.com") || !strings.Contains(out, "203.0.113.9:443") || err != nil {
		t.Errorf("got %v and\n%s", err, out)
	}
	if !strings.Contains(messages, "limabean network allow agent db.corp.com www.example.org\n") || !strings.Contains(messages, "ask 203.0.113.9:443 ") {
		t.Errorf("suggested %q", messages)
	}
	var entries []api.Entry
	out, messages, err = run(s.dir, "log", "--json")
	if err := errors.Join(err, json.Unmarshal([]byte(out), &entries)); err != nil || len(entries) != 5 || messages != "" {
		t.Errorf("got %v, %q and\n%s", err, messages, out)
	}

	for i := range 100 {
		s.Record(learn.Record{Name: policy.Name(fmt.Sprintf("site%d.com", i)), Reason: policy.NotListed})
	}
	if _, messages, _ := run(s.dir, "log"); !strings.Contains(messages, "the first 20 of 102") {
		t.Errorf("suggested %q", messages)
	}
}

func TestRules(t *testing.T) {
	s := startService(t, api.Status{Mode: policy.Allowlist, Rules: 1, Gateway: true}, nil)
	out, messages, err := run(s.dir, "rules")
	if out != "read a.test\nallow b.test until 2027-01-04T09:00:00Z # ended\n" || messages != "in force: allowlist, 1 rule, gateway\n" || err != nil {
		t.Errorf("got %q, %q, %v", out, messages, err)
	}
}

func TestNoService(t *testing.T) {
	for _, command := range []string{"status", "log", "reload"} {
		if out, _, err := run(t.TempDir(), command); !errors.Is(err, api.ErrUnavailable) || !strings.Contains(err.Error(), "systemctl status") || out != "" {
			t.Errorf("%s: %q, %v", command, out, err)
		}
	}
}
