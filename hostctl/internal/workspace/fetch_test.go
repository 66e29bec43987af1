package workspace

import (
	"context"
	"crypto/rand"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/limabean/limabean/hostctl/ui"
)

// cloned returns a repository, and the folder of its clone in the VM named vm.
// The script fill adds the files of its first commit.
func cloned(t testing.TB, fill string) (Repo, string) {
	t.Helper()
	home := inNewHome(t, `git init -q app; (cd app; `+fill+`); git -C app commit -q --allow-empty -m Start; mkdir bin guest
printf '#!/bin/sh\nshift 4; cd ~/guest; exec "$@"\n' >bin/limactl; chmod +x bin/limactl`)
	t.Setenv("PATH", filepath.Join(home, "bin")+":"+os.Getenv("PATH"))
	repo := Repo{filepath.Join(home, "app")}
	if err := repo.Clone(t.Context(), ui.Reporter{}, "vm"); err != nil {
		t.Fatal(err)
	}
	return repo, filepath.Join(home, "guest", "app")
}

// connected returns a session with the VM named vm.
func connected(t testing.TB) *Session {
	t.Helper()
	s, err := Connect(t.Context(), "vm", "")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(s.Close)
	return s
}

func TestFetchPastItsLimitLeavesNothingBehind(t *testing.T) {
	repo, clone := cloned(t, "true")
	defer func(old int64) { maxFetch = old }(maxFetch)
	maxFetch = 1 << 20
	noise := make([]byte, 2*maxFetch)
	_, _ = rand.Read(noise)
	if err := os.WriteFile(filepath.Join(clone, "large"), noise, 0o644); err != nil {
		t.Fatal(err)
	}
	if got, err := repo.Fetch(t.Context(), "vm"); !errors.Is(err, errTooMuch) || len(got.Updates) > 0 {
		t.Errorf("got %v, %v", got, err)
	}
	if left, _ := filepath.Glob(repo.Dir + "/.git/objects/*/pack*"); len(left) > 0 {
		t.Errorf("the fetch left %q", left)
	}
	maxFetch *= 3
	if got, err := repo.Fetch(t.Context(), "vm"); err != nil || len(got.Updates) != 1 {
		t.Errorf("within the limit: %v, %v", got, err)
	}
}

func TestASnapshotHasWhatGitWouldCommit(t *testing.T) {
	for name, change := range map[string]string{
		"a folder becomes a file": "rm -r dir; echo new >dir",
		"a folder becomes a link": "mv dir other; ln -s other dir",
		"a file becomes a folder": "rm file; mkdir file; echo new >file/inner",
		"no longer tracked":       "git rm -q --cached file; echo file >.gitignore",
		"only staged":             "echo more >>file; git add file",
		"added and deleted":       "touch new; git add new; rm new; echo more >>file",
		"names like patterns":     "echo a >'*'; echo b >':!file'; echo more >>file; git add -N ./'*'",
		"many files":              "seq 100 | split -l1",
	} {
		t.Run(name, func(t *testing.T) {
			repo, _ := cloned(t, "mkdir dir; echo old | tee file >dir/inner; git add .")
			shell(t, "cd ~/guest/app; "+change)
			if _, err := repo.Fetch(t.Context(), "vm"); err != nil {
				t.Fatal(err)
			}
			shell(t, `cd ~/guest/app; git add --all
git -C ~/app for-each-ref --format='%(tree)' 'refs/remotes/limabean/vm+uncommitted' | grep -x "$(git write-tree)"`)
		})
	}
}

func TestEachOfManyWorktreesGetsItsOwnAnswer(t *testing.T) {
	repo, _ := cloned(t, "true")
	shell(t, `cd ~/guest/app; for n in $(seq 10 29); do git worktree add -q ../$n; touch ../$n/$n; done; echo damaged >.git/worktrees/15/index`)
	a, err := repo.Account(t.Context(), connected(t))
	if err != nil || len(a.Worktrees) != 21 {
		t.Fatalf("got %+v, %v", a, err)
	}
	for _, w := range a.Worktrees[1:] {
		want := "1 uncommitted file (" + w.Branch + ")"
		if w.Branch == "15" {
			want = "files that limabean couldn't look at"
		}
		if w.Loss() != want {
			t.Errorf("%s has %q, want %q", w.Branch, w.Loss(), want)
		}
	}
}

func TestASubmoduleThatOnlyOneWorktreeHasIsFound(t *testing.T) {
	repo, _ := cloned(t, "true")
	shell(t, `cd ~/guest/app; for n in $(seq 10 21); do git worktree add -q ../$n; (cd ../$n; git init -q "lib $n"
git -C "lib $n" commit -q --allow-empty -m $n; git add . 2>/dev/null; git commit -qm $n; touch "lib $n/draft"); done`)
	worktrees, err := repo.Worktrees(t.Context(), connected(t))
	if err != nil || len(worktrees) != 13 {
		t.Fatalf("got %+v, %v", worktrees, err)
	}
	for _, w := range worktrees[1:] {
		if want := "2 commits never fetched or pushed, and 1 uncommitted file (lib " + w.Branch + "/draft)"; w.Loss() != want {
			t.Errorf("%s has %q, want %q", w.Branch, w.Loss(), want)
		}
	}
}

func TestAccountOfARepositoryThatIsGone(t *testing.T) {
	repo, clone := cloned(t, "true")
	if err := os.WriteFile(filepath.Join(clone, "draft"), nil, 0o644); err != nil {
		t.Fatal(err)
	}
	_, err := repo.Fetch(t.Context(), "vm")
	if a, accountErr := repo.Account(t.Context(), connected(t)); err != nil || accountErr != nil || len(a.Losses()) > 0 || !a.Worktrees[0].FilesFetched {
		t.Fatalf("after a fetch: %+v, %v, %v", a, err, accountErr)
	}
	if err := os.RemoveAll(repo.Dir); err != nil {
		t.Fatal(err)
	}
	if a, err := repo.Account(t.Context(), connected(t)); err != nil || a.Worktrees[0].Loss() != "1 uncommitted file (draft)" {
		t.Errorf("got %+v, %v", a, err)
	}
}

func TestACancelEndsACallThatTheGuestDoesNotRead(t *testing.T) {
	cloned(t, "true")
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	s, err := Connect(ctx, "vm", "head() { sleep 10; }")
	if err != nil {
		t.Fatal(err)
	}
	defer s.Close()
	if _, err := s.Call("", "true"); err != nil {
		t.Fatal(err)
	}
	defer time.AfterFunc(100*time.Millisecond, cancel).Stop()
	if _, err := s.Call(strings.Repeat("x", 1<<20), "cat"); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}
