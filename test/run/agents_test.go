//go:build linux && agents

package run

import (
	"compress/gzip"
	"crypto/rand"
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/gobwas/ws"
	"github.com/gobwas/ws/wsutil"

	"github.com/limabean/limabean/policy"
	"github.com/limabean/limabean/test/internal/lab"
)

// These tests run real coding agents against stand-ins for their APIs, which
// refuse any request without the real key. `make test-agents` installs the agents.
var agents = flag.String("agents", "", "the `folder` that has claude and codex")

const answer = "The stand-in has answered."

// A standIn plays a model's API for one task. It asks for a tool call, and
// answers once it has the call's output. It notes what it was asked for.
type standIn struct {
	*computer
	mux   *http.ServeMux
	mu    sync.Mutex
	steps []string
}

// The tool's output is not in its command, so only a request after the call has it.
const toolCommand, toolOutput = "echo $((6*7))beans", "42beans"

// newStandIn's computer is root's, so that the agents' folder can be anywhere. Its file "rules" reads the preset.
func newStandIn(t *testing.T, preset, apiHost string) *standIn {
	c := newComputer(t, 0)
	c.write("rules", "read "+preset)
	api := c.Site(apiHost, netip.MustParseAddr("203.0.113.7"))
	api.Demand(token)
	return &standIn{computer: c, mux: api.Mux}
}

func (s *standIn) note(step string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.steps = append(s.steps, step)
}

// wantSteps also checks that no request for inference was refused.
func (s *standIn) wantSteps(r lab.Result, steps ...string) {
	s.t.Helper()
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, step := range steps {
		if !slices.Contains(s.steps, step) {
			s.t.Errorf("the API saw %q, and no %q", s.steps, step)
		}
	}
	for _, reason := range []policy.Reason{policy.Ambiguous, policy.ReachesOut, policy.UnknownTool, policy.NotOwnSecret, policy.CertificateRejected} {
		if strings.Contains(r.Stderr, string(reason)) {
			s.t.Errorf("something was blocked as %q:\n%s", reason, r.Stderr)
		}
	}
}

// sendEvents sends JSON objects, each of which starts with its type, as server-sent events.
func sendEvents(w http.ResponseWriter, events []string) {
	w.Header().Set("Content-Type", "text/event-stream")
	for _, event := range events {
		fmt.Fprintf(w, "event: %s\ndata: %s\n\n", strings.Split(event, `"`)[3], event)
		w.(http.Flusher).Flush()
	}
}

func (s *standIn) serveMessages(w http.ResponseWriter, r *http.Request) {
	reader := io.Reader(r.Body)
	if r.Header.Get("Content-Encoding") == "gzip" {
		reader, _ = gzip.NewReader(r.Body) // The gateway has decoded it once.
	}
	body, _ := io.ReadAll(reader)
	block, delta, stop := `{"type":"text","text":""}`, `{"type":"text_delta","text":"`+answer+`"}`, "end_turn"
	switch text := string(body); {
	case strings.Contains(text, "detailed summary"):
		s.note("compaction")
	case strings.Contains(text, toolOutput):
		s.note("tool output")
	case strings.Contains(text, `"name":"Bash"`):
		block, stop = `{"type":"tool_use","id":"toolu_1","name":"Bash","input":{}}`, "tool_use"
		delta = `{"type":"input_json_delta","partial_json":"{\"command\":\"` + toolCommand + `\"}"}`
	}
	sendEvents(w, []string{
		`{"type":"message_start","message":{"id":"msg_` + rand.Text() + `","type":"message","role":"assistant","model":"stand-in","content":[],"usage":{"input_tokens":1,"output_tokens":0}}}`,
		`{"type":"content_block_start","index":0,"content_block":` + block + `}`,
		`{"type":"content_block_delta","index":0,"delta":` + delta + `}`,
		`{"type":"content_block_stop","index":0}`,
		`{"type":"message_delta","delta":{"stop_reason":"` + stop + `"},"usage":{"output_tokens":1}}`,
		`{"type":"message_stop"}`,
	})
}

func TestAgentClaudeCode(t *testing.T) {
	for _, variable := range []string{"ANTHROPIC_API_KEY", "CLAUDE_CODE_OAUTH_TOKEN"} {
		t.Run(variable, func(t *testing.T) {
			s := newStandIn(t, "claude", "api.anthropic.com")
			s.mux.HandleFunc("POST /v1/messages", s.serveMessages)
			s.mux.HandleFunc("POST /v1/messages/count_tokens", func(w http.ResponseWriter, _ *http.Request) {
				s.note("count")
				w.Header().Set("Content-Type", "application/json")
				fmt.Fprint(w, `{"input_tokens":1}`)
			})
			r := s.runWith(variable, "--policy rules --secret "+variable, `set -e; PATH='`+*agents+`':$PATH
				claude -p 'Count the beans.' --allowedTools Bash; claude -cp /context >/dev/null; claude -cp /compact >&2`)
			want(t, r, 0, answer+"\n", variable+"  POST api.anthropic.com/v1/messages")
			s.wantSteps(r, "tool output", "count", "compaction")
			if strings.Contains(r.Stderr, "--allow") {
				t.Errorf("its telemetry ends in advice to widen the policy:\n%s", r.Stderr)
			}
		})
	}
}

// responseTo returns the events that answer one of Codex's requests. The tool call fills its context.
func (s *standIn) responseTo(request string) []string {
	item, tokens := `{"type":"message","role":"assistant","id":"msg_1","content":[{"type":"output_text","text":"`+answer+`"}]}`, 1
	if strings.Contains(request, toolOutput) {
		s.note("tool output")
	}
	switch {
	case strings.Contains(request, `"compaction_trigger"`):
		s.note("compaction")
		item = compaction
	case strings.Contains(request, `"generate":false`), strings.Contains(request, `"compaction"`), strings.Contains(request, toolOutput):
	case strings.Contains(request, `"name":"exec"`):
		code, _ := json.Marshal(`text((await tools.exec_command({cmd: "` + toolCommand + `"})).output)`)
		item, tokens = `{"type":"custom_tool_call","call_id":"call_1","name":"exec","input":`+string(code)+`}`, 50_000
	default:
		item, tokens = `{"type":"function_call","call_id":"call_1","name":"exec_command","arguments":"{\"cmd\":\"`+toolCommand+`\"}"}`, 50_000
	}
	return []string{
		`{"type":"response.created","response":{"id":"resp_1"}}`,
		`{"type":"response.output_item.done","item":` + item + `}`,
		fmt.Sprintf(`{"type":"response.completed","response":{"id":"","usage":{"input_tokens":%d,"output_tokens":0,"total_tokens":%[1]d}}}`, tokens),
	}
}

const compaction = `{"type":"compaction","encrypted_content":"AAAA"}`

// Codex gives a model that it doesn't know other tools. One is a hosted search,
// which without its own sandbox it lets open pages, even if it is set to cached.
func TestAgentCodex(t *testing.T) {
	t.Run("default", func(t *testing.T) { testCodex(t, "") })
	t.Run("other model", func(t *testing.T) { testCodex(t, "-m stand-in -c web_search=disabled") })
}

func testCodex(t *testing.T, flags string) {
	s := newStandIn(t, "openai", "api.openai.com")
	s.mux.HandleFunc("GET /v1/responses", func(w http.ResponseWriter, r *http.Request) {
		conn, _, _, err := ws.UpgradeHTTP(r, w)
		if err != nil {
			return
		}
		defer conn.Close()
		for text, err := wsutil.ReadClientText(conn); err == nil; text, err = wsutil.ReadClientText(conn) {
			s.note("WebSocket")
			for _, event := range s.responseTo(string(text)) {
				_ = wsutil.WriteServerText(conn, []byte(event)) // The next read fails too.
			}
		}
	})
	s.mux.HandleFunc("POST /v1/responses/compact", func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		s.responseTo(string(body))
		s.note("compaction")
		fmt.Fprint(w, `{"output":[`+compaction+`]}`)
	})
	r := s.runWith("OPENAI_API_KEY", "--policy rules --secret OPENAI_API_KEY", `PATH='`+*agents+`':$PATH
		printenv OPENAI_API_KEY | codex login --with-api-key && codex exec --skip-git-repo-check --dangerously-bypass-approvals-and-sandbox \
			-c model_auto_compact_token_limit=40000 `+flags+` 'Count the beans.'`)
	want(t, r, 0, answer+"\n", "OPENAI_API_KEY  GET api.openai.com/v1/responses")
	s.wantSteps(r, "WebSocket", "tool output", "compaction")
	want(t, s.sh(`grep -rl "$1" .`, token), 1, "")
}

// Root can't nest a sandbox under run, so this mounts the agents where an ordinary user can run them.
func TestAgentCodexInItsOwnSandbox(t *testing.T) {
	c := asUser(t)
	mounted := lab.Dir(t)
	c.MustRun("mount", "--bind", filepath.Join(*agents, "../.."), mounted)
	run := func(flags string) lab.Result {
		return c.sh(`limabean run --offline `+flags+` -- "$1"/node_modules/.bin/codex sandbox -- echo ran`, mounted)
	}
	want(t, run(""), 1, "", "add --nested-sandbox")
	want(t, run("--nested-sandbox"), 0, "ran\n")
}
