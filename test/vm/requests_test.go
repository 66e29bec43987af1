//go:build vm && linux

package vm

import (
	"strings"
	"testing"
	"time"

	"github.com/limabean/limabean/learn/api"
	"github.com/limabean/limabean/policy/setup"
	"github.com/limabean/limabean/test/internal/lab"
)

// selfAnswers tries what a guest can call or write to answer its own request.
// Each call goes to the socket of a guest's service and to a gateway's address.
const selfAnswers = `call() {
	curl -sm 5 --unix-socket ` + setup.Socket + ` "${@:2}" http://limabean$1; curl -sm 5 "${@:2}" http://192.168.5.4$1
}
for method in POST PUT PATCH DELETE; do
	for path in requests requests/example.org reload; do call /v1/$path -X $method -d '{"target":"example.org","state":"allowed"}'; done
done
for as in '' 'sudo -n'; do
	echo allow example.org | $as tee -a ` + setup.SharedDir + `/` + setup.PolicyName + `
	echo {} | $as tee ` + setup.SharedDir + `/` + setup.DeclinesName + `
done`

// requests has the agent ask and the person answer in watch, under either
// enforcer. The VM must have an allowlist without example.org.
func (g guest) requests(t *testing.T) {
	tmux := func(args string) string { return g.run(t, "tmux -S $HOME/tmux "+args).Stdout }
	shows := func(text string) {
		lab.Eventually(t, "watch to show "+text, func() bool { return strings.Contains(tmux("capture-pane -p"), text) })
	}
	tmux("new-session -d -x 80 -y 24 'limabean watch " + g.name + "' >/dev/null 2>&1")
	defer tmux("kill-server")

	heardNothing := g.unheard(t, "example.org")
	g.user(t, "limabean ask example.org --reason 'the build needs it'").exits(3)
	shows(" example.org public")
	g.run(t, "limabean ls").says("1 pending")
	g.user(t, selfAnswers)
	g.user(t, "limabean ask example.org").exits(3)
	g.cannotReach(t, "example.org")
	heardNothing()

	before := g.asked(t, "example.org")
	// The host stamps the key and the end of the wait, so that one clock times both.
	g.run(t, `(limabean ssh "$1" 'limabean ask example.org --wait 5m; echo exit=$?' |
		while read -r line; do case $line in exit=*) echo "$line $(date +%s%N)" >answered; esac; done) >/dev/null 2>&1 &`, g.name)
	lab.Eventually(t, "the agent to wait", func() bool { return g.asked(t, "example.org") > before })
	g.run(t, "date +%s%N >pressed; tmux -S $HOME/tmux send-keys a")
	lab.Eventually(t, "ask to return", func() bool { return g.try(t, "test -s answered").Code == 0 })
	var took time.Duration
	g.run(t, "read code at <answered; rm answered; test $code = exit=0 && echo $((at - $(cat pressed)))").decode(&took)
	if t.Logf("ask returned %v after the key", took); took > 2*time.Second {
		t.Error("that is more than 2 s")
	}
	g.reaches(t, "example.org")
	g.run(t, "limabean network rm "+g.name+" example.org")

	g.user(t, "limabean ask unlisted.example.net").exits(3)
	g.run(t, "limabean network decline "+g.name+" unlisted.example.net --message 'use the mirror'")
	g.user(t, "limabean ask unlisted.example.net").exits(1).says("use the mirror")
	g.cannotReach(t, "unlisted.example.net")
}

// asked returns how often the VM has asked for target.
func (g guest) asked(t *testing.T, target string) (count uint64) {
	var requests []api.Request
	g.run(t, "limabean network requests "+g.name+" --json").decode(&requests)
	for _, r := range requests {
		if r.Target == target {
			count = r.Count
		}
	}
	return count
}
