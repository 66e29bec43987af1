//go:build vm && linux

package vm

import (
	"slices"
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

// logSpeeds logs each command's median time beside that of the shortest ssh command.
func (d day) logSpeeds() {
	lines := []string{
		"limabean ssh . true",
		"limabean agent claude --task t$$ -d -- --run exit",
		"git commit -q --allow-empty -m More; limabean sync",
		"limabean status",
		"limabean fetch",
	}
	times := make([][]time.Duration, len(lines))
	for range 3 {
		for i, line := range lines {
			start := time.Now()
			d.person(line + " >/dev/null 2>&1").exits(0)
			times[i] = append(times[i], time.Since(start))
		}
	}
	for i, line := range lines {
		slices.Sort(times[i])
		d.t.Logf("%5.2fs %4.1fx  %s", times[i][1].Seconds(), float64(times[i][1])/float64(times[0][1]), line)
	}
}
