package api

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"os"
	"regexp"
	"strings"
	"sync"
	"testing"
	"unicode"

	"github.com/google/go-cmp/cmp"
)

// lyingGuest answers one call with those bytes.
func lyingGuest(t *testing.T, response string) *Client {
	l, c := listen(t)
	var running sync.WaitGroup
	running.Go(func() {
		conn, err := l.Accept()
		if err != nil {
			return
		}
		defer conn.Close()
		_, _ = conn.Read(make([]byte, 4096))
		_, _ = io.WriteString(conn, response)
		_ = conn.(*net.UnixConn).CloseWrite()
		_, _ = io.Copy(io.Discard, conn)
	})
	t.Cleanup(func() {
		l.Close()
		running.Wait()
	})
	return c
}

const ok = "HTTP/1.0 200 OK\r\n\r\n"

// calls gives all that each call returns, as text.
var calls = map[string]func(context.Context, *Client) (string, error){
	"status":  func(ctx context.Context, c *Client) (string, error) { return printed(c.Status(ctx)) },
	"reload":  func(ctx context.Context, c *Client) (string, error) { return printed(c.Reload(ctx)) },
	"lookups": func(ctx context.Context, c *Client) (string, error) { return printed(c.Lookups(ctx)) },
	"learned": func(ctx context.Context, c *Client) (string, error) { return printed(c.Learned(ctx)) },
	"events": func(ctx context.Context, c *Client) (string, error) {
		var events []Event
		err := c.Events(ctx, func(e Event) error { events = append(events, e); return nil })
		return printed(events, err)
	},
}

func printed(v any, err error) (string, error) { return fmt.Sprint(v, err), err }

func unprintable(r rune) bool { return !unicode.IsPrint(r) }

// hostile has a terminal escape in every text field of every type.
var hostile = strings.ReplaceAll(`{"version":"X","mode":"X","lock":"X","lock_error":"X","digest":"X","table":"X","error":"X",`+
	`"upstreams":["X"],"listeners":["X"],"audit":[{"name":"X","detail":"X"}],`+
	`"name":"X","kind":"X","reason":"X","type":"X","verdict":"X","client":"fe80::1%X","addresses":["fe80::1%X"]}`,
	"X", `\u001b[2J\r\n\u009b\u202emark`)

func TestNoControlCharacterGetsThrough(t *testing.T) {
	for name, call := range calls {
		body := hostile + "\n"
		if name == "lookups" || name == "learned" {
			body = "[" + body + "]"
		}
		for _, response := range []string{ok + body, "HTTP/1.0 500 \x1b[2J\r\n\r\n\x1b[2Jmark", "\x1b[2Jmark\r\n\r\n"} {
			if got, _ := call(t.Context(), lyingGuest(t, response)); strings.ContainsFunc(got, unprintable) || !strings.Contains(got, "mark") {
				t.Errorf("%s: got %q", name, got)
			}
		}
	}
}

func TestWhatIsNoNameIsReplaced(t *testing.T) {
	for _, name := range []string{"", "A.com", "a.com\n", "a..com", "$(id).com", "a b", `a\1.com`, "[::1%x]:1", strings.Repeat("a", 2000)} {
		if got := cleanName(name); got != InvalidName {
			t.Errorf("%q became %q", name, got)
		}
	}
}

func TestBadRepliesAreErrors(t *testing.T) {
	for _, c := range []struct{ call, response, want string }{
		{"status", ok + `{"error":"` + strings.Repeat("x", maxStatusSize) + `"}`, "too large"},
		{"status", "HTTP/1.0 200 OK\r\nX: " + strings.Repeat("x", 2*maxHeaderSize) + "\r\n\r\n{}", "header"},
		{"status", "HTTP/1.0 302 Found\r\nLocation: /v1/reload\r\n\r\n{}", "302"},
		{"reload", "HTTP/1.0 422 No\r\n\r\n{}", "refused"},
		{"lookups", ok + "[" + strings.Repeat("{},", maxDumpRows) + "{}]", "more than 100000 rows"},
		{"lookups", ok + `[{"name":"a.com"}`, "bad reply"},
		{"learned", ok + "null", "not a list"},
		{"events", ok + strings.Repeat("x", 2*maxEventSize), "too long"},
		{"events", ok + "no JSON\n", "bad reply"},
		{"events", "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n20\r\n{\"name\":", "doesn't answer"},
	} {
		if _, err := calls[c.call](t.Context(), lyingGuest(t, c.response)); !strings.Contains(fmt.Sprint(err), c.want) {
			t.Errorf("%s, given %.60q: %v; want %q", c.call, c.response, err, c.want)
		}
	}
}

func FuzzReply(f *testing.F) {
	f.Add(ok + hostile)
	f.Add(ok + "[" + hostile + "]")
	f.Add(ok + `{"time":"\u001b","audit_time":"\u001b"}`)
	f.Fuzz(func(t *testing.T, response string) {
		for name, call := range calls {
			if got, _ := call(t.Context(), lyingGuest(t, response)); strings.ContainsFunc(got, unprintable) {
				t.Fatalf("%s: got %q", name, got)
			}
		}
	})
}

// Each example must have exactly the fields that the service would write.
func TestManualExamples(t *testing.T) {
	manual, err := os.ReadFile("../../docs/dev/service.md")
	if err != nil {
		t.Fatal(err)
	}
	for name, value := range map[string]func() any{
		"Status": func() any { return new(Status) }, "Entry": func() any { return new(Entry) },
		"Event": func() any { return new(Event) }, "Learned": func() any { return new(Learned) },
		"Request": func() any { return new(Request) },
	} {
		block := regexp.MustCompile("(?s)```json " + name + "\n(.*?)```").FindSubmatch(manual)
		if block == nil {
			t.Fatalf("docs/dev/service.md has no %s", name)
		}
		for examples := json.NewDecoder(strings.NewReader(string(block[1]))); examples.More(); {
			var example json.RawMessage
			if err := examples.Decode(&example); err != nil {
				t.Fatal(err)
			}
			var want, got any
			convert(t, example, &want)
			convert(t, convert(t, example, value()), &got)
			if diff := cmp.Diff(want, got); diff != "" {
				t.Errorf("%s:\n%s", name, diff)
			}
		}
	}
}

// convert passes from through JSON into to, and returns to.
func convert(t *testing.T, from, to any) any {
	t.Helper()
	data, err := json.Marshal(from)
	if err == nil {
		err = json.Unmarshal(data, to)
	}
	if err != nil {
		t.Fatal(err)
	}
	return to
}
