//go:build vm && linux

package vm

import (
	"crypto/sha512"
	"encoding/base64"
	"fmt"
	"net/http"
	"net/netip"
	"os"
	"strings"
	"testing"

	"github.com/limabean/limabean/test/internal/lab"
)

const agentKey = "sk-ant-api03-made-up-0123456789"

// standInAgent calls its API and a site that isn't allowed. Then it runs the
// script that follows --run, and each line that is typed.
const standInAgent = `#!/bin/bash
[ "$1" != --version ] || exit 0
talks=~/.claude/projects/${PWD//[^A-Za-z0-9]/-}
mkdir -p "$talks" && touch "$talks/1.jsonl"
echo "started with: $*"
curl -sS -H "X-Api-Key: $ANTHROPIC_API_KEY" https://api.anthropic.com
curl -s https://example.org
echo "$$" >~/agent.pid
echo "ready in ${PWD##*/}"
[ "$2" != --run ] || eval "$3"
while read -r line; do eval "$line"; done
`

// serveAgent publishes the stand-in as Claude Code in an npm registry, and starts
// its API. It returns the variables of a person who has a key, for the start of a command line.
func (c *computer) serveAgent(t *testing.T) string {
	c.write(t, "package/package.json", `{"name": "@anthropic-ai/claude-code", "version": "1.0.0", "bin": {"claude": "claude"}}`)
	c.write(t, "package/claude", standInAgent)
	tarball := []byte(c.run(t, "tar -cz package").Stdout)
	sum := sha512.Sum512(tarball)
	registry := c.Site("registry.npmjs.org", netip.MustParseAddr("198.51.100.41"))
	registry.Mux.HandleFunc("/agent.tgz", func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(tarball) })
	registry.Mux.HandleFunc("/{package}", func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, `{"name": %[1]q, "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": {"name": %[1]q, "version": "1.0.0",
			"bin": {"claude": "claude"}, "dist": {"tarball": "https://registry.npmjs.org/agent.tgz", "integrity": "sha512-%s"}}}}`,
			"@anthropic-ai/claude-code", base64.StdEncoding.EncodeToString(sum[:]))
	})
	c.Site("api.anthropic.com", netip.MustParseAddr("198.51.100.42")).Demand(agentKey)

	// The agent is installed before the test can reach into the VM, so the computer's settings bring the lab's roots.
	roots, err := os.ReadFile(lab.CAFile(t))
	must(t, err)
	c.write(t, "lab-roots.pem", string(roots))
	return "export SSL_CERT_FILE=~/lab-roots.pem ANTHROPIC_API_KEY=" + agentKey + "; "
}

// A window is a terminal of the person's, with a shell in the project's folder.
type window struct {
	*computer
	t *testing.T
}

func (c *computer) openWindow(t *testing.T, variables string) window {
	c.run(t, variables+"cd app; tmux -S ~/window new-session -d -x 120 -y 50 'bash --norc' >/dev/null 2>&1")
	t.Cleanup(func() { c.try(t, "tmux -S window kill-server") })
	return window{c, t}
}

func (w window) types(keys ...string) { w.run(w.t, `tmux -S window send-keys "$@"`, keys...) }

// shows waits for a text, and logs the screen.
func (w window) shows(text string) result {
	w.t.Helper()
	r := w.try(w.t, `until tmux -S window capture-pane -pJ | grep -qF -e "$1" -e 'limabean: ' -e 'Press Enter'; do sleep 1; done
		sleep 1; tmux -S window capture-pane -pJ | grep .`, text)
	w.t.Log("the screen:\n" + strings.TrimSpace(r.Stdout))
	if !r.has(text) {
		w.t.Fatalf("the screen lacks %q", text)
	}
	return r
}

// TestAgent is a day's work: from a fresh repository to an agent's commit, and on to
// three tasks at once and a restart as a larger VM.
func TestAgent(t *testing.T) {
	c := newComputer(t)
	withKey := c.serveAgent(t)
	person := func(line string) result {
		t.Helper()
		r := c.try(t, withKey+"cd app; "+line)
		t.Logf("$ %s\n%s%s", line, r.Stdout, r.Stderr)
		return r
	}
	c.write(t, "app/requirements.txt", "pytest\n")
	person(`git config --global user.name Person; git config --global user.email person@example.com
		git init -qb main; git remote add origin git@github.com:app.git; echo .env >.gitignore; echo key >.env
		limabean init; cat .limabean.yaml; git add .; git commit -qm Start; touch draft`).exits(0)

	w := c.openWindow(t, withKey)
	w.types("limabean agent claude -- --model 'a b;'", "Enter")
	w.shows("Keep ANTHROPIC_API_KEY")
	w.types("y", "Enter")
	w.shows("Create it?").says("ANTHROPIC_API_KEY, from file:", "gateway", "read: claude").omits("allow")
	c.run(t, "limactl list -q").prints("")
	w.types("y", "Enter")
	w.shows("ready in app").says("--dangerously-skip-permissions --model a b;", "hello from api.anthropic.com")
	g := guest{c, "app"}
	pid := g.user(t, "cat ~/agent.pid").Stdout
	g.user(t, "git remote get-url origin; ls -A; findmnt -nt 9p,virtiofs -o TARGET; env").
		says("https://github.com/app.git", "requirements.txt").omits(".env\n", "draft", home+"/app", agentKey)
	c.run(t, "limabean network ls app").omits("npmjs")

	// The terminal is closed, and the same command finds the agent as it was.
	c.run(t, "tmux -S window kill-server; sleep 2")
	w = c.openWindow(t, withKey)
	w.types("limabean agent claude", "Enter")
	w.shows("ready in app").says("--model a b;")
	w.types(`printf 'network:\n  allow: [example.org, host.lima.internal:8080]\n' >.limabean.yaml; echo work >done; git add .; git commit -qm Work; echo "saved by $$"`, "Enter")
	w.shows("saved by " + strings.TrimSpace(pid))
	w.types("C-b", "d")
	w.shows("limabean fetch app").says("example.org", "limabean network allow app", "still running")

	person("limabean rm .").exits(2).says("1 commit never fetched or pushed")
	person("limabean fetch .").exits(0).says("limabean/app/main")
	person("git log -1 --format='%an: %s' limabean/app/main; git log -1 --format=%s").prints("Person: Work\nStart")

	// The agent's project file, once merged, is only a proposal.
	before := c.run(t, "limabean network ls app").Stdout
	person("git merge -q limabean/app/main; limabean up").fails("--yes").says("example.org", "host.lima.internal:8080")
	person("limabean agent claude").fails("--yes")
	c.run(t, "limabean network ls app").prints(strings.TrimSuffix(before, "\n"))
	g.cannotReach(t, "example.org")
	person("git checkout -q HEAD~ .limabean.yaml").exits(0)

	person("limabean set . --package hello").fails("hello").says("network log app --blocked")
	g.useDebianArchive(t)
	person("limabean set . --package hello").exits(0)
	g.user(t, "hello; echo draft >notes").prints("Hello, world!")

	tasks := day{t, person}
	tasks.startTasks()
	person("limabean set . --memory 1.5").exits(2).says("--yes")
	c.write(t, "notes/plan", "read me\n")
	c.write(t, "second-key", agentKey+"\n")
	person(`limabean set . --memory 1.5 --disk 101 --git-identity 'Agent <agent@example.com>' --mount ../notes --port 3100:3000 \
		--secret SECOND@api.anthropic.com=file:~/second-key --yes && limabean ls`).exits(0).says("1.5GiB", "101GiB")
	g.user(t, `busybox httpd -p 3000 -h `+home+`/notes; lsblk -dno SIZE /dev/vda; printenv SECOND; curl -sS -H "X-Api-Key: $SECOND" https://api.anthropic.com`).
		says("101G", "limabean_", "hello from api.anthropic.com")
	c.run(t, "curl -fsS http://127.0.0.1:3100/plan").prints("read me")
	g.user(t, `git log -1 --format=%s; cat notes; git config user.name; awk '/MemTotal/ {print int($2 / 1e5)}' /proc/meminfo`).
		prints("Work\ndraft\nAgent\n14")
	person("echo 'exit 7' | limabean agent claude -- -p hi").exits(7).says("-p hi", "hello from api.anthropic.com")
	tasks.reviewTasks()
	g.user(t, "echo more >>notes").exits(0)
	person("limabean rm . --yes").exits(0).says("uncommitted file")
}
