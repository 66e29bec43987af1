//go:build linux && agents

package run

import (
	"flag"
	"fmt"
	"net/http"
	"net/netip"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/gobwas/ws"
	"github.com/gobwas/ws/wsutil"
)

// These tests run real coding agents against stand-ins for their APIs, which
// refuse any request without the real key. `make test-agents` installs the agents.
var agents = flag.String("agents", "", "the `folder` that has claude and codex")

const answer = "The stand-in has answered."

// newAgentComputer is root's, so that the agents' folder can be anywhere.
func newAgentComputer(t *testing.T, apiHost string) (*computer, *http.ServeMux) {
	c := newComputer(t, 0)
	api := c.Site(apiHost, netip.MustParseAddr("203.0.113.7"))
	api.Demand(token)
	return c, api.Mux
}

// sendEvents sends JSON objects, each of which starts with its type, as server-sent events.
func sendEvents(w http.ResponseWriter, events []string) {
	w.Header().Set("Content-Type", "text/event-stream")
	for _, event := range events {
		fmt.Fprintf(w, "event: %s\ndata: %s\n\n", strings.Split(event, `"`)[3], event)
		w.(http.Flusher).Flush()
	}
}

func TestAgentClaudeCode(t *testing.T) {
	for _, variable := range []string{"ANTHROPIC_API_KEY", "CLAUDE_CODE_OAUTH_TOKEN"} {
		t.Run(variable, func(t *testing.T) {
			c, api := newAgentComputer(t, "api.anthropic.com")
			api.HandleFunc("POST /v1/messages", func(w http.ResponseWriter, _ *http.Request) {
				sendEvents(w, []string{
					`{"type":"message_start","message":{"id":"msg_1","type":"message","role":"assistant","model":"stand-in","content":[],"usage":{"input_tokens":1,"output_tokens":0}}}`,
					`{"type":"content_block_start","index":0,"content_block":{"type":"text","text":""}}`,
					`{"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":"` + answer + `"}}`,
					`{"type":"content_block_stop","index":0}`,
					`{"type":"message_delta","delta":{"stop_reason":"end_turn"},"usage":{"output_tokens":1}}`,
					`{"type":"message_stop"}`,
				})
			})
			want(t, c.runWith(variable, "--allow claude --secret "+variable, `'`+*agents+`/claude' -p 'Say something.'`),
				0, answer+"\n", variable+"  POST api.anthropic.com/v1/messages")
		})
	}
}

func TestAgentCodex(t *testing.T) {
	c, api := newAgentComputer(t, "api.openai.com")
	events := []string{
		`{"type":"response.created","response":{"id":"resp_1"}}`,
		`{"type":"response.output_item.done","item":{"type":"message","role":"assistant","id":"msg_1","content":[{"type":"output_text","text":"` + answer + `"}]}}`,
		`{"type":"response.completed","response":{"id":"resp_1","usage":{"input_tokens":1,"output_tokens":1,"total_tokens":2}}}`,
	}
	var overWebSocket atomic.Bool
	api.HandleFunc("GET /v1/responses", func(w http.ResponseWriter, r *http.Request) {
		conn, _, _, err := ws.UpgradeHTTP(r, w)
		if err != nil {
			return
		}
		defer conn.Close()
		for _, err := wsutil.ReadClientText(conn); err == nil; _, err = wsutil.ReadClientText(conn) {
			overWebSocket.Store(true)
			for _, event := range events {
				_ = wsutil.WriteServerText(conn, []byte(event)) // The next read fails too.
			}
		}
	})
	want(t, c.runWith("OPENAI_API_KEY", "--allow openai --secret OPENAI_API_KEY", `PATH='`+*agents+`':$PATH
		printenv OPENAI_API_KEY | codex login --with-api-key && codex exec --skip-git-repo-check 'Say something.'`),
		0, answer+"\n", "OPENAI_API_KEY  GET api.openai.com/v1/responses")
	if !overWebSocket.Load() {
		t.Error("Codex sent nothing over WebSocket")
	}
	want(t, c.sh(`grep -rl "$1" .`, token), 1, "")
}
