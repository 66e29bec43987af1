package policy

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
)

const readRules = "read github\nread npm\nread claude\nread openai\nread gemini\nread docker\nread snap\nread forge.com\nallow free.com\n" +
	"push github.com/acme/app\npush github.com/acme/app:main-*"

type textBody struct{ *strings.Reader }

func (b textBody) All(limit int) ([]byte, error) {
	if b.Len() > limit {
		return nil, ErrBodyTooLarge
	}
	return io.ReadAll(b)
}

// requestOf makes a request from "METHOD host/path", a body, and fields as "Name: value".
func requestOf(line, body string, fields ...string) Request {
	method, address, _ := strings.Cut(line, " ")
	host, path, _ := strings.Cut(address, "/")
	r := Request{Name: Name(host), Port: 443, Method: method, URI: "/" + path, Header: http.Header{}, Secret: true}
	if body != "" {
		r.Body = textBody{strings.NewReader(body)}
		r.Header.Set("Content-Type", jsonType)
	}
	for _, field := range fields {
		name, value, _ := strings.Cut(field, ": ")
		r.Header.Set(name, value)
	}
	return r
}

func packet(text string) string { return fmt.Sprintf("%04x%s", len(text)+4, text) }

var oldID, newID, noID = strings.Repeat("1", 40), strings.Repeat("a", 40), strings.Repeat("0", 40)

func rawPush(repo, body string) Request {
	return requestOf("POST github.com/"+repo+"/git-receive-pack", body, "Content-Type: application/x-git-receive-pack-request")
}

func pushOf(repo string, refs ...string) Request {
	body, capabilities := "", "\x00 report-status side-band-64k"
	for _, ref := range refs {
		body, capabilities = body+packet(oldID+" "+newID+" "+ref+capabilities), ""
	}
	return rawPush(repo, body+"0000PACK")
}

func TestRequests(t *testing.T) {
	const (
		fetch = "Content-Type: application/x-git-upload-pack-request"
		lfs   = "Content-Type: " + lfsType
		batch = "POST forge.com/a/b.git/info/lfs/objects/batch"
		graph = "POST api.github.com/graphql"
	)
	p := behindGateway(t, readRules)
	for want, requests := range map[Reason][]Request{
		Listed: {
			requestOf("GET registry.npmjs.org/@types%2fnode?write=true", ""),
			requestOf("HEAD forge.com/a/../b;c", "", "Range: bytes=0-1"),
			requestOf("OPTIONS forge.com/", ""),
			requestOf("DELETE free.com/a/../b?_method=put", "x"),
			requestOf("POST forge.com/a/b.git/git-upload-pack", packet("command=fetch\n")+"0001"+packet("want "+newID)+"0000", fetch),
			requestOf("POST forge.com/My%20Project/git-upload-pack", "0000", fetch),
			requestOf(batch, `{"operation":"download","objects":[{"oid":"a","size":1}]}`, lfs+"; charset=utf-8"),
			requestOf("POST forge.com/a/b.git/info/lfs/locks/verify", `{"ref":{"name":"refs/heads/x"}}`, lfs),
			requestOf("POST registry.yarnpkg.com/-/npm/v1/security/advisories/bulk", `{"a":["1.0.0"]}`),
			requestOf("POST api.snapcraft.io/v2/snaps/refresh", `{}`),
			requestOf(graph, `{"query":"query mutation($a:ID){node(id:$a){...F}} fragment F on X{id}\r\n","variables":{"a":"mutation{}"}}`),
			requestOf(graph, `{"query":"{viewer{login}}"}`),
		},
		NotListed: {requestOf("GET other.com/", "")},
		NotARead: {
			requestOf("POST api.github.com/gists", `{}`),
			requestOf("PUT registry.npmjs.org/pkg", `{}`),
			requestOf("get forge.com/", ""),
			requestOf("TRACE forge.com/", ""),
			requestOf("GET forge.com/", "x"),
			requestOf("GET forge.com/", "", "X-HTTP-Method-Override: POST"),
			requestOf("GET forge.com/", "", "X_Http_Method: POST"),
			requestOf("GET forge.com/?a=%;_METHOD=post", ""),
			requestOf("GET forge.com/?%24httpMethod=POST", ""),
			requestOf("GET forge.com/?.method=POST", ""),
			requestOf("PUT forge.com/a/git-upload-pack", "0000", fetch),
			requestOf("POST forge.com/-/npm/v1/security/advisories/bulk", `{}`),
			requestOf("POST forge.com/graphql", `{"query":"{a}"}`),
			requestOf("POST api.anthropic.com/v1/messages/batches", `{}`),
			requestOf("POST api.anthropic.com/v1/files", `{}`),
			requestOf("POST api.openai.com/v1/alpha/search", `{}`),
			requestOf(batch, `{"operation":"upload"}`, lfs),
			requestOf(graph, `{"query":"mutation{a}"}`),
			requestOf(graph, `{"query":"query A{a} mutation B{b}","operationName":"A"}`),
			requestOf(graph, `{"query":"subscription{a}"}`),
		},
		Ambiguous: {
			requestOf("POST forge.com/upload/../a/git-upload-pack", "0000", fetch),
			requestOf("POST forge.com/upload;/git-upload-pack", "0000", fetch),
			requestOf("POST forge.com/upload%3f/git-upload-pack", "0000", fetch),
			requestOf("POST forge.com/a/%252e%252e/git-upload-pack", "0000", fetch),
			requestOf("POST forge.com/a%2fgit-upload-pack", "0000", fetch),
			requestOf(`POST forge.com/a\b/git-upload-pack`, "0000", fetch),
			requestOf("POST forge.com/a/git-upload-pack?name=x", "0000", fetch),
			requestOf("POST forge.com/a/git-upload-pack", "0000", fetch, "X-Original-URL: /upload"),
			requestOf("POST forge.com/a/git-upload-pack", "0000"),
			requestOf("POST forge.com/a/git-upload-pack", "my diary", fetch),
			requestOf("POST forge.com/a/git-upload-pack", packet("my diary"), fetch),
			requestOf(batch, `{"operation":"upload","operation":"download"}`, lfs),
			requestOf(batch, `{"operation":"download","Operation":"upload"}`, lfs),
			requestOf(batch, `{"operation":"download","content":"x"}`, lfs),
			requestOf(batch, `{"operation":"download"}{"operation":"upload"}`, lfs),
			requestOf(graph+"?query=mutation", `{"query":"{a}"}`),
			requestOf(graph, `[{"query":"{a}"}]`),
			requestOf(graph, `{"query":"{a}","variables":"&query=mutation{a}&"}`, "Content-Type: application/x-www-form-urlencoded"),
			requestOf(graph, `{"query":"{a}"}`, "Content-Type: application/json; charset=utf-7"),
			requestOf(graph, `{"query":"{a} #\u2028mutation{b}"}`),
			requestOf(graph, `{"query":"`+strings.Repeat("{a", maxTokens)+`"}`),
		},
		RequestTooLarge: {
			requestOf("GET forge.com/?"+strings.Repeat("a", maxHead), ""),
			requestOf(graph, `{"query":"{a}"}`+strings.Repeat(" ", 1<<20)),
		},
	} {
		for _, r := range requests {
			if got := p.Judge(r); got.Reason != want || got.Allowed != (want == Listed) {
				t.Errorf("%s %s%.80s %v: got %s (%s), want %s", r.Method, r.Name, r.URI, r.Header, got.Reason, got.Detail, want)
			}
		}
	}
	if got := p.Judge(requestOf("POST api.anthropic.com/api/event_logging/v2/batch", "{}")); got.Allowed || got.Needs != nil {
		t.Errorf("telemetry: %+v", got)
	}
	if got := p.Judge(requestOf("POST auth.docker.io/token", "password=x")); got.Allowed || !got.TryGET || !got.Routine {
		t.Errorf("a registry's token: %+v", got)
	}
}

func TestPushes(t *testing.T) {
	p := behindGateway(t, readRules)
	command := packet(oldID + " " + newID + " refs/heads/agent/x\x00report-status")
	for i, c := range []struct {
		request Request
		needs   string // empty if it passes
	}{
		{pushOf("acme/app.git", "refs/heads/agent/x", "refs/heads/agent/a/b", "refs/heads/main-2"), ""},
		{pushOf("ACME/App", "refs/heads/agent/x"), ""},
		{rawPush("acme/app", "0000"), ""},
		{rawPush("acme/app", packet("shallow "+oldID+"\n")+command+"0000"), ""},
		{pushOf("acme/app", "refs/heads/agent/x", "refs/heads/main"), "push github.com/acme/app:main"},
		{pushOf("acme/app", "refs/heads/Agent/x"), "push github.com/acme/app:Agent/x"},
		{pushOf("acme/app2", "refs/heads/agent/x"), "push github.com/acme/app2"},
		{pushOf("acme/app.wiki", "refs/heads/agent/x"), "push github.com/acme/app.wiki"},
		{pushOf("acme/app", "refs/tags/agent/x"), "allow github.com"},
		{pushOf("acme/app", "refs/heads/agent/../main"), "allow github.com"},
		{pushOf("acme/app", "refs/heads/agent/x", "refs/heads/main\x00refs/heads/agent/x"), "allow github.com"},
		{pushOf("acme/app/../other", "refs/heads/agent/x"), "allow github.com"},
		{rawPush("acme/app", packet(oldID+" "+noID+" refs/heads/agent/x")+"0000"), "allow github.com"},
		{rawPush("acme/app", packet(oldID+" "+newID+" refs/heads/agent/x\x00a push-options")+"0000"), "allow github.com"},
		{rawPush("acme/app", packet("push-cert\x00report-status")+command+"0000"), "allow github.com"},
		{rawPush("acme/app", "0000"+command+"0000"), "allow github.com"},
		{rawPush("acme/app", command+"0001"+command+"0000"), "allow github.com"},
		{rawPush("acme/app", command), "allow github.com"},
	} {
		if got := p.Judge(c.request); got.Allowed != (c.needs == "") || !got.Allowed && got.Needs.String() != c.needs {
			t.Errorf("%d: got %+v, needing %v, want %q", i, got, got.Needs, c.needs)
		}
	}
}

func TestInference(t *testing.T) {
	p := behindGateway(t, readRules)
	const (
		claude = "POST api.anthropic.com/v1/messages?beta=true"
		codex  = "POST api.openai.com/v1/responses"
		gemini = "POST generativelanguage.googleapis.com/v1beta/models/gemini-3.1-pro:streamGenerateContent?alt=sse"
	)
	for _, c := range []struct {
		line, body string
		want       Reason
	}{
		{claude, `{"tools":[{"name":"Grep","input_schema":{"properties":{"-c":{},"-C":{},"source":{"type":"url"},"image_url":"x"}}}],"mcp_servers":[ ]}`, Listed},
		{claude, `{"messages":[{"content":[{"type":"tool_use","input":{"mcp_servers":[1],"Type":1}},{"type":"text","text":"\ud83d"}]}]}`, Listed},
		{claude, `{"tools":[{"type":"web_search_20250305"}],"messages":[{"content":[{"type":"web_search_result","url":"https://a.com"}]}]}`, Listed},
		{claude, `{"messages":[{"content":[{"type":"image","source":{"type":"base64","data":"AA=="}}]}]}`, Listed},
		{claude, `{"mcp_servers":[{"url":"https://a.com"}]}`, ReachesOut},
		{claude, `{"\u006dcp_server\u017f":[{}]}`, ReachesOut},
		{claude, `{"mcp_servers":[{}],"mcp_servers":[]}`, Ambiguous},
		{claude, `{"tools":[{"type":"web_fetch_20250910"}]}`, ReachesOut},
		{claude, `{"tools":[{"type":"teleport_20280101"}]}`, UnknownTool},
		{claude, `{"tools":[{"type":["custom"]}]}`, UnknownTool},
		{claude, `{"tools":[{"Type":"custom"}]}`, Ambiguous},
		{claude, `{"messages":[{"content":[{"type":"tool_result","content":[{"type":"document","source":{"type":"url","url":"https://a.com"}}]}]}]}`, ReachesOut},
		{claude, `{"a":` + strings.Repeat("[", 100) + strings.Repeat("]", 100) + `}`, Ambiguous},
		{claude, "\ufeff{}", Ambiguous},
		{claude, `{"a":1,}`, Ambiguous},

		{codex, `{"input":[{"type":"additional_tools","tools":[{"type":"namespace","tools":[{"type":"function","parameters":{"file_url":"x"}},{"type":"custom"}]}]}]}`, Listed},
		{codex, `{"tools":[{"type":"web_search","external_web_access":false},{"type":"shell","environment":{"type":"local"}}]}`, Listed},
		{codex, `{"input":[{"content":[{"type":"input_image","image_url":"data:image/png;base64,` + strings.Repeat("A", 4096) + `"}]}]}`, Listed},
		{codex, `{"input":[{"type":"additional_tools","tools":[{"type":"namespace","tools":[{"type":"mcp"}]}]}]}`, ReachesOut},
		{codex, `{"tools":[{"type":"web_search"}]}`, ReachesOut},
		{codex, `{"tools":[{"type":"web_search","externalWebAccess":false}]}`, Ambiguous},
		{codex, `{"tools":[{"type":"shell","environment":{"type":"container_auto"}}]}`, ReachesOut},
		{codex, `{"tools":[{"type":"code_interpreter"}]}`, UnknownTool},
		{codex, `{"prompt":{"id":"pmpt_1"}}`, UnknownTool},
		{codex, `{"input":[{"content":[{"type":"input_file","file_url":"https://a.com"}]}]}`, ReachesOut},
		{"POST api.openai.com/v1/chat/completions", `{"messages":[{"content":[{"image_url":{"url":"https://a.com"}}]}]}`, ReachesOut},

		{gemini, `{"tools":[{"functionDeclarations":[{"parameters":{"fileUri":"x"}}]},{"googleSearch":{}}]}`, Listed},
		{gemini, `{"contents":[{"parts":[{"fileData":{"fileUri":"https://generativelanguage.googleapis.com/v1beta/files/a1"}}]}]}`, Listed},
		{gemini, `{"contents":[{"parts":[{"file_data":{"file_uri":"https://a.com"}}]}]}`, ReachesOut},
		{gemini, `{"generateContentRequest":{"tools":{"url_context":{}}}}`, ReachesOut},
		{gemini, `{"tools":[{"googleMaps":{}}]}`, UnknownTool},
		{gemini + "&tools.urlContext=", `{}`, Ambiguous},
	} {
		r := requestOf(c.line, c.body)
		if got := p.Judge(r); got.Reason != c.want {
			t.Errorf("%s %.200s: got %s (%s), want %s", c.line, c.body, got.Reason, got.Detail, c.want)
		}
	}
	stranger := requestOf(claude, `{}`)
	stranger.Secret = false
	if got := p.Judge(stranger); got.Reason != NotOwnSecret {
		t.Errorf("without the secret: %+v", got)
	}
	for line, want := range map[string]bool{"GET api.openai.com/v1/responses": true, "GET api.openai.com/v1/realtime": false, "GET api.anthropic.com/v1/messages": false} {
		if got := p.Judge(requestOf(line, "", "Upgrade: websocket")); !got.Allowed || got.WebSocket != want {
			t.Errorf("a WebSocket by %s: %+v", line, got)
		}
	}
}

func TestJudgeURL(t *testing.T) {
	p := behindGateway(t, readRules)
	for question, want := range map[string]string{
		"get forge.com/a":                                       "listed, ",
		"PUT https://free.com/a":                                "listed, ",
		"GET https://other.com":                                 "not listed, ",
		"POST https://api.github.com/gists":                     "not a read, ",
		"POST https://api.github.com/graphql":                   "listed, it is one query",
		"POST https://github.com/acme/lib.git/git-receive-pack": "push not allowed, ",
		"POST https://github.com/acme/app.git/git-receive-pack": "listed, it deletes nothing, and every ref is a branch that matches agent/* or main-*",
	} {
		method, address, _ := strings.Cut(question, " ")
		if got, err := p.JudgeURL(method, address); err != nil || string(got.Reason)+", "+got.If != want {
			t.Errorf("%s: got %+v, %v, want %s", question, got, err, want)
		}
	}
	if _, err := p.JudgeURL("GET", "ssh://forge.com/a"); err == nil {
		t.Error("ssh has no methods")
	}
}

// A push that passes must hold, for a reader as simple as git's, only what the rule grants.
func FuzzPush(f *testing.F) {
	f.Add(packet("shallow "+oldID) + packet(oldID+" "+newID+" refs/heads/agent/x\x00report-status") + packet(noID+" "+newID+" refs/heads/agent/y\n") + "0000PACK")
	p := behindGateway(f, "push github.com/acme/app")
	f.Fuzz(func(t *testing.T, body string) {
		if !p.Judge(rawPush("acme/app", body)).Allowed {
			return
		}
		for !strings.HasPrefix(body, "0000") {
			var n int
			if _, err := fmt.Sscanf(body[:4], "%x", &n); err != nil {
				t.Fatal(err)
			}
			words := strings.SplitN(body[4:n], " ", 3)
			if body = body[n:]; words[0] != "shallow" && (strings.Trim(words[1], "0") == "" || !strings.HasPrefix(words[2], "refs/heads/agent/")) {
				t.Fatalf("%q passed", words)
			}
		}
	})
}

// What passes must be harmless as encoding/json reads it too, with its loose keys.
func FuzzJSON(f *testing.F) {
	f.Add([]byte(`{"tools":[{"type":"custom","input_schema":{"a":[1,"\u0041"]}}],"mcp_servers":[],"messages":[{"content":[{"source":{"type":"text"}}]}]}`))
	f.Add([]byte(`{"operation":"download","objects":[]}`))
	f.Add([]byte(`{"query":"query A($b:ID){c(d:\"e\")} # f"}`))
	f.Add([]byte(packet("want "+newID) + "0000"))
	f.Fuzz(func(t *testing.T, body []byte) {
		original := bytes.Clone(body)
		var loose struct {
			Operation any
			Servers   any `json:"mcp_servers"`
			Tools     []struct{ Type string }
		}
		_ = json.Unmarshal(body, &loose) // It fills in what it can.
		if checkLFSBatch(body) == nil && loose.Operation != "download" {
			t.Fatalf("the operation %v passed", loose.Operation)
		}
		if anthropic.check(body) == nil {
			if servers := fmt.Sprint(loose.Servers); !json.Valid(body) || servers != "<nil>" && servers != "[]" {
				t.Fatalf("the servers %s passed", servers)
			}
			for _, tool := range loose.Tools {
				if tool.Type != "" && !anthropicTools.MatchString(tool.Type) {
					t.Fatalf("the tool %q passed", tool.Type)
				}
			}
		}
		for _, check := range []func([]byte) *objection{openAI.check, gemini.check, checkGraphQL, checkFetch} {
			check(body)
		}
		if !bytes.Equal(body, original) {
			t.Fatal("a check changed the body")
		}
	})
}
