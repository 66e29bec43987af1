package workspace

import (
	"fmt"
	"os/exec"
	"testing"
	"time"
)

// BenchmarkDay times each operation against git's own commands for the same job. The
// guest is a folder here, so a VM adds the time of one `limactl shell` to each.
func BenchmarkDay(b *testing.B) {
	const eachWorktree = `for dir in ~/guest/app ~/guest/task*; do [ ! -d $dir ] || (cd $dir; %s); done`
	for _, size := range []struct{ files, tasks int }{{100, 0}, {100, 10}, {50000, 10}} {
		b.Run(fmt.Sprintf("files=%d,tasks=%d", size.files, size.tasks), func(b *testing.B) {
			repo, _ := cloned(b, fmt.Sprintf(`for n in $(seq %d); do mkdir $n; (cd $n; seq ${n}00 ${n}99 | split -l1); done; git add .`, size.files/100))
			shell(b, fmt.Sprintf(`git init -q --bare ~/plain; git -C ~/app push -q ~/plain HEAD:refs/heads/start; cd ~/guest/app
for n in $(seq %d); do git worktree add -q -b task$n ../task$n; done; sleep 1; `+eachWorktree, size.tasks, "git status >/dev/null"))
			for _, op := range []struct {
				name, before, plain string
				run                 func() error
			}{
				{"send", `cd ~/app; echo >>1/xaa; git commit -qam More`, `git -C ~/app push -q ~/plain HEAD:refs/heads/start`, func() error {
					s := connected(b)
					defer s.Close()
					_, err := repo.Send(b.Context(), s)
					return err
				}},
				{"status", fmt.Sprintf(eachWorktree, "echo >>1/xaa"), fmt.Sprintf(eachWorktree, "git status --porcelain -uall; git rev-list HEAD --not --remotes"), func() error {
					s := connected(b)
					defer s.Close()
					_, err := repo.Worktrees(b.Context(), s)
					return err
				}},
				{"fetch", fmt.Sprintf(eachWorktree, "echo >>1/xaa; git commit -qam More; echo >>1/xab"),
					fmt.Sprintf(eachWorktree, "git status --porcelain -uall; git stash create") + `; git -C ~/plain fetch -q ~/guest/app '+refs/heads/*:refs/vm/*'`, func() error {
						_, err := repo.Fetch(b.Context(), "vm")
						return err
					}},
			} {
				b.Run(op.name, func(b *testing.B) {
					var plain time.Duration
					for b.Loop() {
						b.StopTimer()
						shell(b, op.before)
						plain += shell(b, op.plain)
						b.StartTimer()
						if err := op.run(); err != nil {
							b.Fatal(err)
						}
					}
					b.ReportMetric(float64(b.Elapsed())/float64(plain), "x-git")
					b.ReportMetric(float64((b.Elapsed()-plain).Milliseconds())/float64(b.N), "ms-beyond-git")
				})
			}
		})
	}
}

// shell runs a script, and returns how long that took.
func shell(t testing.TB, script string) time.Duration {
	t.Helper()
	began := time.Now()
	if out, err := exec.Command("sh", "-ec", script).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	return time.Since(began)
}
