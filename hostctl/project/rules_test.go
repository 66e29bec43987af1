package project

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/limabean/limabean/hostctl/store"
)

func TestRecordingAppliedRulesWaitsForOtherWriters(t *testing.T) {
	t.Setenv("XDG_CONFIG_HOME", t.TempDir())
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	s, err := store.Open()
	must(err)
	p := mustParse(t, cleanFile)
	p.Dir = t.TempDir()
	path := s.VMApproval(p.Name)
	unlock, err := s.LockPolicy(t.Context(), p.Name)
	must(err)
	approval := store.Approval{Dir: p.Dir, Policy: "offline\n", AgentSettings: true}
	must(s.Commit(p.Name, append(s.DefinitionFiles(p.Name, store.Definition{}), store.ApprovalFile(path, approval))...))

	brief, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	if err := p.RulesApplied(brief, s, p.Name); !errors.Is(err, context.DeadlineExceeded) {
		t.Fatalf("while another writer has the lock: %v", err)
	}
	unlock()
	must(p.RulesApplied(t.Context(), s, p.Name))
	got, err := store.LoadApproval(path)
	must(err)
	if got.Policy != string(p.Policy.Bytes()) || !got.AgentSettings {
		t.Errorf("the approval is %+v", got)
	}
}
