//go:build vm && linux

package vm

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"
)

// A day is the part of TestAgent that is about tasks. person runs a command line in the project's folder.
type day struct {
	t      *testing.T
	person func(line string) result
}

func (d day) awaitStatus(pattern string) result {
	d.t.Helper()
	return d.person(`for _ in $(seq 60); do limabean status 2>&1 | grep -qE '` + pattern + `' && break; sleep 2; done; limabean status`).exits(0)
}

// startTasks runs three tasks at once, the last from a commit that the person has just made.
func (d day) startTasks() {
	d.person(`limabean agent claude --task commits -d -- --run 'echo fixed >login; git add login; git commit -qm Fix; echo committed'`).exits(0)
	d.person(`limabean agent claude --task drafts -d -- --run 'echo "half done" >idea; echo drafted'`).exits(0)
	d.person(`echo new >news; git add news; git commit -qm News
		limabean agent claude --task ends -d -- --run 'git --no-pager log -1 --format="from %s"; until [ -e ~/go ]; do sleep 1; done; exit 3'`).exits(0)
	d.awaitStatus("commits .*1 commit")
	if r := d.awaitStatus("drafts .*1 file"); strings.Count(r.Stdout, "running, quiet") != 4 {
		d.t.Errorf("the main session and three tasks should be running:\n%s", r.Stdout)
	}
	d.person(`git commit -q --allow-empty -m Later; limabean sync; limabean ssh . 'git log -1 --format=%s host/main; touch ~/go'`).exits(0).says("Later")
	d.awaitStatus("ends +exit 3").says("exit 3")
	d.person("limabean stop .").exits(2).says("an agent is at work", "commits", "drafts")
}

// reviewTasks comes after a restart.
func (d day) reviewTasks() {
	if r := d.person("limabean status").exits(0).says("exit 3", "to resume"); strings.Count(r.Stdout, "interrupted") != 3 {
		d.t.Errorf("the main session and two tasks should be interrupted:\n%s", r.Stdout)
	}
	d.person("limabean task log ends").exits(0).says("from News")
	d.person("limabean task log drafts").exits(0).says("drafted")
	d.person("limabean task rm drafts").exits(2).says("idea")
	d.person("limabean fetch").exits(0)
	d.person("git diff ...limabean/app/agent/commits").exits(0).says("+fixed")
	d.person("git diff ...limabean/app+uncommitted/agent/drafts").exits(0).says("+half done")
	d.person("limabean task rm drafts && limabean task rm ends").exits(0)

	d.person("limabean agent claude --task commits -d").exits(0)
	d.person(`for _ in $(seq 60); do limabean task log commits | grep -e --continue && exit; sleep 2; done; exit 1`).exits(0)
	d.person("limabean task stop commits && limabean status").exits(0).says("stopped").omits("drafts")
	d.logSpeeds()
}

// gitAlone does a command's job with git's own commands in the guest, and prints the
// microseconds that they took.
const gitAlone = `set -e
cd ~/app
look() {
	git worktree list; git for-each-ref; git rev-list --branches --not --remotes
	for dir in ~/app ~/app.tasks/*; do git --no-optional-locks -C "$dir" status --porcelain -uall & done; wait
}
job_task() { git worktree add -q -b alone ../alone host/HEAD; }
job_sync() { git for-each-ref; git index-pack --stdin <~/pack; git update-ref refs/remotes/alone "$commit"; }
job_status() { look; }
job_fetch() { look; git pack-objects -q --revs --stdout <<<$'agent/commits\n^agent/commits~'; }
if [ "$1" = sync ]; then commit=$(git commit-tree -p HEAD -m "$RANDOM" 'HEAD^{tree}'); git pack-objects -q --stdout <<<"$commit" >~/pack; fi
start=${EPOCHREALTIME/[.,]}
"job_$1" >/dev/null
echo $((${EPOCHREALTIME/[.,]} - start))
if [ "$1" = task ]; then git worktree remove -f ../alone; git branch -qD alone; fi`

// logSpeeds logs each command's median time beside that of the shortest ssh command, with and
// without the time that git alone takes in the guest. It does so with few tasks, and with over ten.
func (d day) logSpeeds() {
	if *filesFlag > 0 {
		d.person(fmt.Sprintf(`mkdir -p $(seq -f src/%%g 0 99); for n in $(seq %d); do echo $n >src/$((n %% 100))/$n; done
			git add src; git commit -qm Files; limabean sync`, *filesFlag)).exits(0)
	}
	commands := []struct{ job, before, line string }{
		{"", "", "limabean ssh . true"},
		{"task", "", "limabean agent claude --task t$$ -d -- --run exit"},
		// The agent's start is its own time, and would slow the next command.
		{"sync", "while limabean status | grep -q 'running,'; do sleep 1; done 2>/dev/null; git commit -q --allow-empty -m More", "limabean sync"},
		{"status", "", "limabean status"},
		{"fetch", "limabean ssh . git -C ../app.tasks/commits commit -q --allow-empty -m More", "limabean fetch"},
	}
	median := func(times []time.Duration) float64 {
		return slices.Sorted(slices.Values(times))[len(times)/2].Seconds()
	}
	for _, tasks := range []string{"2 to 6", "7 to 11"} {
		whole, git := make([][]time.Duration, len(commands)), make([][]time.Duration, len(commands))
		for range 5 {
			for i, c := range commands {
				whole[i] = append(whole[i], d.microseconds(c.before+"\nstart=$(date +%s%6N); "+c.line+" >/dev/null 2>&1 && echo $(($(date +%s%6N) - start))"))
			}
			for i, c := range commands[1:] {
				git[i+1] = append(git[i+1], d.microseconds("limabean ssh . bash -s "+c.job+" <<'END'\n"+gitAlone+"\nEND"))
			}
		}
		ssh := median(whole[0])
		d.t.Logf("with %s tasks, %s takes %.2fs", tasks, commands[0].line, ssh)
		for i, c := range commands[1:] {
			all, own := median(whole[i+1]), median(git[i+1])
			d.t.Logf("%-6s %5.2fs %4.1fx; git alone %5.2fs; beyond git %4.1fx", c.job, all, all/ssh, own, (all-own)/ssh)
		}
	}
}

// microseconds runs a line that prints a time.
func (d day) microseconds(line string) time.Duration {
	d.t.Helper()
	n, err := strconv.Atoi(strings.TrimSpace(d.person(line).exits(0).Stdout))
	must(d.t, err)
	return time.Duration(n) * time.Microsecond
}
