package cli_test

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"
)

// screen is `limabean watch` in a terminal of 80x24, on an agent's computer.
type screen struct{ *mcpClient }

const lockedBox = "--allow github --locked"

func newScreen(t *testing.T, flags string) screen {
	s := screen{newAgent(t, "--vm", "box")}
	// A stand-in for the desktop keeps the notifications.
	s.person(`mkdir $HOME/bin && printf '#!/bin/sh\necho "$@" >>$HOME/notified\n' >$HOME/bin/notify-send && chmod +x $HOME/bin/notify-send
		ln -s notify-send $HOME/bin/osascript && limabean up box ` + flags)
	s.env["PATH"], s.env["LANG"] = s.env["HOME"]+"/bin:"+os.Getenv("PATH"), "C.UTF-8"
	return s
}

func (s screen) tmux(args ...string) string {
	s.Helper()
	out, err := s.command("tmux", append([]string{"-u", "-f", "/dev/null", "-S", s.env["HOME"] + "/tmux"}, args...)...).CombinedOutput()
	if err != nil {
		s.Fatalf("tmux %q: %v\n%s", args, err, out)
	}
	return string(out)
}

func (s screen) start(args string) {
	s.tmux("new-session", "-d", "-x", "80", "-y", "24", "limabean watch "+args+"; echo exit code $?; cat")
	s.Cleanup(func() { s.tmux("kill-server") })
	s.shows(" pending")
}

func (s screen) press(keys ...string) { s.tmux(append([]string{"send-keys"}, keys...)...) }

// shows waits until the screen has all the texts, and returns it.
func (s screen) shows(texts ...string) (shown string) {
	s.Helper()
	for deadline := time.Now().Add(30 * time.Second); len(texts) > 0; time.Sleep(30 * time.Millisecond) {
		if shown = s.tmux("capture-pane", "-p"); time.Now().After(deadline) {
			s.Fatalf("the screen lacks %q:\n%s", texts[0], shown)
		}
		for len(texts) > 0 && strings.Contains(shown, texts[0]) {
			texts = texts[1:]
		}
	}
	s.Logf("\n%s", shown)
	return shown
}

func (s screen) ask(target, reason string) {
	s.Helper()
	s.call("ask", object{"name": "box", "targets": []string{target}, "reason": reason})
}

// serve makes the guest answer a call with text of its own choice.
func (s screen) serve(call, text string) {
	s.env["TEXT"] = text
	s.person(`mkdir -p $LIMA_HOME/box/guest && printf %s "$TEXT" >$HOME/text && mv $HOME/text $LIMA_HOME/box/guest/` + call)
}

func (s screen) file(elem ...string) string {
	data, _ := os.ReadFile(filepath.Join(elem...))
	return string(data)
}

func (s screen) rules() string { return s.file(s.env["POLICIES"], "box", "network.conf") }

func TestWatchAnswersRequests(t *testing.T) {
	s := newScreen(t, lockedBox)
	s.start("box")
	s.ask("pypi.org", "the tests need pytest")
	s.shows("1 pending", "> pypi.org", "Rule for box: allow pypi.org", "The VM says: the tests need pytest")
	s.eventually("the bell", func() bool { return s.tmux("display", "-p", "#{window_bell_flag}") == "1\n" })
	s.eventually("a notification", func() bool { return strings.Contains(s.file(s.env["HOME"], "notified"), "box asks for pypi.org") })

	// Neither a new request nor an answer moves the selection, so a second press does nothing.
	s.ask("host.lima.internal:5432", "")
	s.ask("pastebin.com", "")
	s.shows("3 pending", "> pypi.org")
	s.press("a")
	s.shows("2 pending", "> pypi.org", "allowed pypi.org (in force)")
	s.press("a", "d", "Down")
	s.shows("Rule for box: allow host.lima.internal:5432", "Warning: it opens this computer's localhost")
	if got := s.rules(); !strings.HasSuffix(got, "allow pypi.org public\n") {
		t.Errorf("the policy is:\n%s", got)
	}

	s.press("h")
	s.shows("for an hour (in force)")
	if got := s.rules(); !strings.Contains(got, "allow host.lima.internal:5432 until ") {
		t.Errorf("the policy is:\n%s", got)
	}
	s.press("Down", "m", "ask a human", "Enter")
	s.shows("0 pending", "declined pastebin.com")
	if got := s.call("list_requests", object{"name": "box"}).Requests; got[2].State != "declined" || got[2].Message != "ask a human" || strings.Contains(s.rules(), "pastebin") {
		t.Errorf("the requests are %+v, and the policy:\n%s", got, s.rules())
	}
	s.press("q")
	s.shows("exit code 0")
}

func TestWatchShowsBlocksAndOutlastsARestart(t *testing.T) {
	s := newScreen(t, lockedBox)
	s.person("limabean network deny box gist.github.com")
	entry := func(name string, blocked, second int) string {
		return fmt.Sprintf(`{"name":%q,"kind":"lookup","lookups":9,"blocked":%d,"reason":"not listed","last":"2026-01-01T00:00:%02dZ"}`, name, blocked, second)
	}
	old := entry("github.com", 0, 0) + "," + entry("gist.github.com", 1, 1) + "," + entry("cdn.example.net", 7, 2)
	s.serve("lookups", "["+old+"]")
	s.start("")
	if shown := s.shows("cdn.example.net", "x7"); strings.Contains(shown, "> ") || strings.Contains(shown, " github.com") {
		t.Errorf("a block is selected unasked, or the lookups are shown:\n%s", shown)
	}
	s.press("a", "l", "Down", "Down")
	s.shows("LOOKUPS", " github.com", "network rm box gist.github.com")
	s.press("a", "Up")
	s.shows("Rule for box: allow cdn.example.net")

	s.person("limabean stop box")
	s.shows("box is stopped")
	s.serve("lookups", "["+old+","+entry("evil.example", 1, 3)+"]")
	s.person("limabean up box")
	s.shows("evil.example", "Rule for box: allow cdn.example.net")
	s.press("a")
	s.shows("(in force)", "allowed now")
	if got := s.rules(); !strings.HasSuffix(got, "deny gist.github.com\nallow cdn.example.net public\n") {
		t.Errorf("the policy is:\n%s", got)
	}
}

func TestWatchTakesOneAnswerForARow(t *testing.T) {
	s := newScreen(t, lockedBox)
	s.start("box")
	s.ask("a.example", "")
	s.shows("Rule for box: allow a.example")
	s.press("h")
	s.shows("for an hour (in force)")
	s.ask("b.example", "")
	s.shows("b.example", "1 pending")
	s.press("a", "Down")
	s.shows("Rule for box: allow b.example")

	// An answer that comes from elsewhere counts too.
	s.person("limabean network allow box b.example --for 1h")
	s.shows("0 pending", "This row has its answer")
	s.press("a", "q")
	s.shows("exit code 0")
	if got := s.rules(); !regexp.MustCompile(`\nallow a.example until \S+ public\nallow b.example until \S+ public\n$`).MatchString(got) {
		t.Errorf("the policy is:\n%s", got)
	}
}

func TestWatchOpensOnlyAPrivateAddressThatItShows(t *testing.T) {
	s := newScreen(t, lockedBox)
	s.serve("requests", `[{"target":"old.example","state":"pending","private":true},
		{"target":"db.example","state":"pending","private":true,"private_address":"10.77.0.5"}]`)
	s.start("box")
	s.shows("> old.example", "It leads to a private address")
	s.press("a", "Down")
	s.shows("Rule for box: allow db.example  (", "Warning: it opens 10.77.0.5, on a private network")
	s.press("a")
	s.shows("(in force)")
	if got := s.rules(); !strings.HasSuffix(got, "\nallow db.example\n") || strings.Contains(got, "old.example") {
		t.Errorf("the policy is:\n%s", got)
	}
}

func TestWatchOffersTheNarrowestRuleBehindTheGateway(t *testing.T) {
	s := newScreen(t, "--gateway --read github")
	s.serve("requests", `[{"target":"a.example","state":"pending"},{"target":"a.example","state":"pending","write":true}]`)
	s.serve("lookups", `[{"name":"github.com","kind":"connection","protocol":"tcp","port":443,"lookups":1,"blocked":1,"reason":"push not allowed",
		"method":"POST","path":"/acme/app.git/git-receive-pack","needs":"push github.com/acme/app:main"},
		{"name":"api.github.com","kind":"lookup","lookups":1,"allowed":true,"reason":"listed","sent":4321}]`)
	s.start("box")
	s.shows("Rule for box: read a.example public")
	s.press("a")
	s.shows("allowed to read a.example (in force)")
	s.press("Down")
	s.shows("> --write a.example", "Rule for box: allow a.example public", "the VM can upload there")
	s.press("Down", "l")
	s.shows("> POST github.com/acme/", "Rule for box: push github.com/acme/app:main", "Warning: a push may be forced",
		"POST github.com/acme/app.git/git-receive-pack", "4321 bytes sent")
	s.press("a")
	s.shows("allowed to push", "allowed now")
	if got := s.rules(); !strings.HasSuffix(got, "\nread a.example public\npush github.com/acme/app:main public\n") {
		t.Errorf("the policy is:\n%s", got)
	}
}

func TestWatchKeepsGuestTextInItsPlace(t *testing.T) {
	s := newScreen(t, lockedBox)
	long := strings.Repeat("github.com.", 20) + "evil.example"
	rows := []string{fmt.Sprintf(`{"target":%q,"state":"pending","reason":"\u001b[2J\u001b]0;title\u0007\r\nRule for box: allow pypi.org\n%s"}`, long, strings.Repeat("界", 140))}
	for i := range 99 {
		rows = append(rows, fmt.Sprintf(`{"target":"n%d.example","state":"pending"}`, i))
	}
	s.serve("requests", "["+strings.Join(rows, ",")+"]")
	s.start("box")
	shown := s.shows("100 pending", "com.evil.example ", "more lines", "q quit")
	if !strings.Contains(strings.ReplaceAll(shown, "\n", ""), "allow "+long) || strings.Contains(shown, "\nRule for box: allow pypi.org") ||
		s.tmux("display", "-p", "#{pane_title}") == "title\n" {
		t.Errorf("the rule is cut, or the guest has drawn on the screen:\n%s", shown)
	}

	// A rule that doesn't fit on the screen is not applied.
	s.tmux("resize-window", "-x", "30", "-y", "10")
	s.shows("─\nRule for box: allow github.com\n.github.com")
	s.press("a", "Down")
	s.shows("allow n0.example")
	s.tmux("resize-window", "-x", "80", "-y", "24")
	s.shows("q quit")
	s.press("NPage", "NPage")
	s.shows("> n24.example")
	if strings.Contains(s.rules(), "evil") {
		t.Errorf("the policy is:\n%s", s.rules())
	}
}

func TestMCPCanAskButNotAnswer(t *testing.T) {
	a := newAgent(t, "--max-allow", "github", "python")
	a.call("create_vm", object{"name": "box", "allow": []string{"github"}})
	r := a.call("ask", object{"name": "box", "targets": []string{"python", "example.org"}, "reason": "tests"})
	if len(r.Requests) != 3 || r.Requests[0].State != "pending" || len(r.Notes) != 1 {
		t.Errorf("got %+v", r)
	}
	for _, field := range []string{"state", "message"} {
		a.refused("ask", object{"name": "box", "targets": []string{"pypi.org"}, field: "allowed"}, field)
	}
	a.person("! limabean network check box pypi.org && limabean network decline box example.org --message no")
	a.person("(sleep 1; limabean network allow box python) >/dev/null 2>&1 &")
	if r := a.call("ask", object{"name": "box", "targets": []string{"pypi.org"}, "wait_seconds": 60}); len(r.Requests) != 1 || r.Requests[0].State != "allowed" {
		t.Errorf("got %+v", r)
	}
	if r := a.call("list_requests", object{"name": "box"}); r.Requests[2].State != "declined" || r.Requests[2].Message != "no" {
		t.Errorf("got %+v", r)
	}
	a.person("limabean network unlock box")
	a.refused("ask", object{"name": "box", "targets": []string{"pypi.org"}}, "--max-allow")
	a.refused("list_requests", object{"name": "box"}, "--max-allow")
}

func TestFollowersPrintLinesAcrossARestart(t *testing.T) {
	s := newScreen(t, lockedBox)
	s.ask("pypi.org", "two\nlines")
	s.serve("lookups", `[{"name":"cdn.example.net","kind":"lookup","lookups":2,"blocked":2,"reason":"open","allowed":true}]`)
	for file, args := range map[string]string{"json": "network requests --follow --json", "text": "watch box"} {
		cmd := s.command("sh", "-c", "exec limabean "+args+" >$HOME/"+file+" 2>>$HOME/errors")
		if err := cmd.Start(); err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() {
			if _ = cmd.Process.Signal(os.Interrupt); cmd.Wait() != nil {
				t.Errorf("%s didn't end cleanly", args)
			}
		})
	}
	has := func(file, text string, count int) {
		t.Helper()
		s.eventually(text+" in "+file, func() bool { return strings.Count(s.file(s.env["HOME"], file), text) == count })
	}
	has("json", `{"vm":"box","target":"pypi.org"`, 1)
	has("text", "box  blocked  cdn.example.net  not listed  x2\n", 1)
	s.person("limabean stop box")
	has("errors", "waiting for box", 2)
	s.person("limabean up box && limabean network allow box pypi.org")
	has("json", `"state":"allowed"`, 1)
	has("json", "\n", 2)
	has("text", "box  allowed  pypi.org", 1)
	has("text", "\n", 3)
}
