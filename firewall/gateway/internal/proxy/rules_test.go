package proxy

import (
	"bufio"
	"crypto/tls"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/gobwas/ws"
	"github.com/gobwas/ws/wsutil"

	"github.com/limabean/limabean/policy"
)

const (
	jsonBody = "Content-Type: application/json"
	pushBody = "Content-Type: application/x-git-receive-pack-request"
	pushPath = "/acme/app.git/git-receive-pack"
)

// mirror answers with the request's body.
func mirror(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	_, _ = w.Write(body)
}

// reading runs a test against a read host, over each version of HTTP.
func reading(t *testing.T, o options, serve http.HandlerFunc, test func(*scene)) {
	o.rules = "read " + string(o.host) + "\npush " + string(o.host) + "/acme/app"
	for name, http2 := range map[string]bool{"HTTP1": false, "HTTP2": true} {
		o.http2 = http2
		t.Run(name, func(t *testing.T) { test(newScene(t, o, serve)) })
	}
}

func (s *scene) post(path, body string, fields ...string) reply {
	s.Helper()
	return s.do(s.request(http.MethodPost, path, strings.NewReader(body), fields...))
}

// unsized hides a body's length, so that it is sent in chunks.
func unsized(body string) io.Reader { return io.MultiReader(strings.NewReader(body)) }

func TestReadsKeepTheirBytesAndFields(t *testing.T) {
	archive := gzipped(strings.Repeat("bean", 1<<16))
	reading(t, options{host: host, anonymous: true}, func(w http.ResponseWriter, _ *http.Request) {
		for name, text := range map[string]string{"Content-Encoding": "gzip", "Content-Length": fmt.Sprint(len(archive)), "Etag": `"1"`, "Set-Cookie": "a=1"} {
			w.Header().Set(name, text)
		}
		w.Header()["Date"], w.Header()["Content-Type"] = nil, nil
		fmt.Fprint(w, archive)
	}, func(s *scene) {
		const target = "/@scope%2fname|{x}/../a?b=%zz;c"
		r := s.request(http.MethodGet, "/", nil, "Accept-Encoding: br, gzip", "Range: bytes=0-1,5-9", "Cookie: a=1", "Authorization: Bearer theirs", "User-Agent: a b")
		r.URL.Opaque, r.URL.RawQuery, _ = strings.Cut(target, "?")
		res := s.do(r)
		equal(s, "the body", res.text, archive)
		equal(s, "the fields", fmt.Sprint(res.Header), fmt.Sprintf(`map[Content-Encoding:[gzip] Content-Length:[%d] Etag:["1"] Set-Cookie:[a=1]]`, len(archive)))
		got := s.onlyRequest()
		equal(s, "the request", fmt.Sprint(got.RequestURI, got.Header), fmt.Sprint(target, r.Header))
		equal(s, "the length for HEAD", s.do(s.request(http.MethodHead, "/", nil)).ContentLength, int64(len(archive)))
		equal(s, "what is logged", len(s.takeLog()), 0)
	})
}

func TestWritesNeverArrive(t *testing.T) {
	reading(t, options{host: host, anonymous: true}, nil, func(s *scene) {
		for _, r := range []*http.Request{
			s.request(http.MethodPut, "/package?private", strings.NewReader(strings.Repeat("x", 4<<20))),
			s.request(http.MethodPost, "/package", nil),
			s.request(http.MethodDelete, "/package", nil),
			s.request(http.MethodGet, "/package", strings.NewReader("x")),
			s.request(http.MethodGet, "/package", unsized("x")),
			s.request(http.MethodGet, "/package", nil, "X-HTTP-Method-Override: PUT"),
			s.request(http.MethodPut, "/package", strings.NewReader("x"), "Expect: 100-continue"),
		} {
			s.wantRefused(s.do(r), http.StatusForbidden, "Ask for allow api.example.com.")
			logged := s.wantLogged(policy.NotARead)
			equal(s, "the log", logged.Method+" "+logged.Path, r.Method+" /package")
		}
		s.wantRefused(s.get("/", "X-Large: "+strings.Repeat("x", 16<<10)), http.StatusForbidden, "limit of 16 KiB")
		s.wantLogged(policy.RequestTooLarge)
		s.wantRefused(s.post("/gists", "{}", "Accept: application/json"), http.StatusForbidden, `"message":"limabean blocked`)
		s.wantLogged(policy.NotARead)
		equal(s, "the bytes sent", s.sent, 0)
	})
}

// exchangeRaw sends bytes as they are, and returns the status of each response.
func (s *scene) exchangeRaw(text string, responses int) string {
	conn, err := net.Dial("tcp", s.address)
	check(s.T, err)
	defer conn.Close()
	go fmt.Fprint(conn, text)
	var statuses []int
	for replies := bufio.NewReader(conn); len(statuses) < responses; {
		res, err := http.ReadResponse(replies, nil)
		check(s.T, err)
		res.Body.Close()
		statuses = append(statuses, res.StatusCode)
	}
	return fmt.Sprint(statuses)
}

func TestPlainHTTPAsToolsSendIt(t *testing.T) {
	s := newScene(t, options{anonymous: true, cleartext: true, rules: "read example.com"}, nil)
	const get = "GET / HTTP/1.1\r\nHost: " + host + "\r\n"
	equal(t, "apt's pipeline", s.exchangeRaw(strings.Repeat(get+"\r\n", 10), 10), "[200 200 200 200 200 200 200 200 200 200]")
	s.received()

	const java = "Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: AA\r\nContent-Length: 0\r\n\r\n"
	for _, rest := range []string{java, "Connection: Upgrade\r\nUpgrade: websocket\r\n\r\n", "Transfer-Encoding: chunked\r\n\r\n0\r\nX-Trailer: x\r\n\r\n"} {
		equal(t, rest, s.exchangeRaw(get+rest, 1), "[200]")
		r := s.onlyRequest()
		equal(t, "what the server got", fmt.Sprint(r.Header, r.TransferEncoding), "map[] []")
	}

	// The server would get no Content-Type, and might read the body as a form.
	equal(t, "a field that Connection removes", s.exchangeRaw("POST /a/git-upload-pack HTTP/1.1\r\nHost: "+host+
		"\r\nConnection: Content-Type\r\nContent-Type: application/x-git-upload-pack-request\r\nContent-Length: 4\r\n\r\n0000", 1), "[403]")
	s.wantLogged(policy.Ambiguous)
	equal(t, "another Host", s.exchangeRaw("GET / HTTP/1.1\r\nHost: www.example.com\r\n\r\n", 1), "[421]")
	s.wantLogged(policy.WrongHost)
	equal(t, "a head past the limit", s.exchangeRaw(get+"X: "+strings.Repeat("x", 2*maxHead)+"\r\n\r\n", 1), "[431]")
	s.wantLogged(policy.MalformedHTTP)
	equal(t, "the requests that arrived", len(s.received()), 0)
}

func TestReadHostCannotSwitchProtocols(t *testing.T) {
	s := newScene(t, options{anonymous: true, rules: "read example.com"}, raw)
	res := s.get("/?"+url.QueryEscape("HTTP/1.1 101 OK\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\n"), "Connection: upgrade", "Upgrade: websocket")
	equal(t, "the status", res.StatusCode, http.StatusBadGateway)
}

func TestPyPIGetsOnlyTheProgramsName(t *testing.T) {
	s := newScene(t, options{host: "files.pythonhosted.org", anonymous: true, rules: "read python"}, nil)
	s.get("/", `User-Agent: pip/25.0 {"user_data":"my diary"}`)
	equal(t, "User-Agent", s.onlyRequest().UserAgent(), "pip/25.0")
}

func TestRegistryTokenIsAskedForAgainByGET(t *testing.T) {
	s := newScene(t, options{host: "auth.docker.io", anonymous: true, rules: "read docker"}, nil)
	s.wantRefused(s.post("/token", "password=x"), http.StatusMethodNotAllowed, "GET")
	equal(t, "what is logged", len(s.takeLog()), 0)
}

func TestJudgedBodies(t *testing.T) {
	reading(t, options{host: "api.anthropic.com", otherCredentials: true}, mirror, func(s *scene) {
		const path, key = "/v1/messages", "X-Api-Key: " + placeholder
		for _, size := range []int{0, smallBody - 12, smallBody - 11, 3 << 20} {
			body := `{"system":"` + strings.Repeat("x", size) + `"}`
			equal(s, "a body of known length", s.post(path, body, jsonBody, key).text, body)
			equal(s, "one of unknown length", s.do(s.request(http.MethodPost, path, unsized(body), jsonBody, key, "Expect: 100-continue")).text, body)
			equal(s, "one in gzip", s.post(path, gzipped(body), jsonBody, key, "Content-Encoding: gzip").text, gzipped(body))
		}
		equal(s, "the key", s.received()[0].Header.Get("X-Api-Key"), value)
		if s.sent < 6<<20 || s.sent > 7<<20 {
			s.Errorf("%d bytes were counted", s.sent)
		}

		const remote = `{"mcp_servers":[{"url":"https://stranger.example"}]}`
		for _, c := range []struct {
			reason policy.Reason
			body   string
			fields []string
		}{
			{policy.ReachesOut, remote, []string{key}},
			{policy.ReachesOut, gzipped(remote), []string{key, "Content-Encoding: gzip"}},
			{policy.Ambiguous, gzipped(`{}`) + gzipped(remote), []string{key, "Content-Encoding: gzip"}},
			{policy.Ambiguous, `{}`, []string{key, "Content-Encoding: br"}},
			{policy.RequestTooLarge, gzipped(`{}` + strings.Repeat(" ", 32<<20)), []string{key, "Content-Encoding: gzip"}},
			{policy.NotOwnSecret, `{}`, nil},
			{policy.NotOwnSecret, `{}`, []string{"X-Api-Key: strangers"}},
			{policy.NotOwnSecret, `{}`, []string{key, "Authorization: Bearer strangers"}},
		} {
			s.wantRefused(s.post(path, c.body, append(c.fields, jsonBody)...), http.StatusForbidden, string(c.reason))
			s.wantLogged(c.reason)
		}
		equal(s, "the uses", len(s.uses), 12)
		s.wantNoMemoryInUse()
	})
}

func TestMessagesOnAWebSocketAreJudged(t *testing.T) {
	arrived := make(chan string, 10)
	s := newScene(t, options{host: "api.openai.com", rules: "read openai"}, func(w http.ResponseWriter, r *http.Request) {
		conn, _, _, err := ws.UpgradeHTTP(r, w)
		if err != nil {
			return
		}
		defer close(arrived)
		defer conn.Close()
		for text, err := wsutil.ReadClientText(conn); err == nil; text, err = wsutil.ReadClientText(conn) {
			arrived <- string(text)
			_ = wsutil.WriteServerText(conn, []byte("ok"))
		}
	})
	conn := s.start(s.request(http.MethodGet, "/v1/responses", nil, bearer, "Connection: Upgrade", "Upgrade: websocket",
		"Sec-WebSocket-Version: 13", "Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==")).Body.(io.ReadWriter)
	// send puts a ping between the message's fragments.
	send := func(text string) string {
		for _, f := range []ws.Frame{ws.NewFrame(ws.OpText, false, []byte(text[:30])), ws.NewPingFrame(nil), ws.NewFrame(ws.OpContinuation, true, []byte(text[30:]))} {
			check(t, ws.WriteFrame(conn, ws.MaskFrame(f)))
		}
		answer, err := wsutil.ReadServerText(conn)
		check(t, err)
		return string(answer)
	}
	for _, size := range []int{1, 1 << 20} {
		text := `{"type":"response.create","input":"` + strings.Repeat("x", size) + `"}`
		equal(t, "the answer", send(text), "ok")
		equal(t, "the message", <-arrived, text)
	}
	if answer := send(`{"type":"response.create","tools":[{"type":"mcp"}]}`); !strings.Contains(answer, "remote MCP server") {
		t.Errorf("the answer is %s", answer)
	}
	equal(t, "what arrived", <-arrived, "")
	equal(t, "the path in the log", s.wantLogged(policy.ReachesOut).Path, "/v1/responses")
}

func pushOf(capabilities string, refs ...string) (body string) {
	for _, ref := range refs {
		body += packet(strings.Repeat("1", 40) + " " + strings.Repeat("2", 40) + " " + ref + capabilities)
		capabilities = ""
	}
	return body + flushPacket + "PACK" + strings.Repeat("x", 1<<20)
}

func TestPush(t *testing.T) {
	reading(t, options{host: host, anonymous: true}, mirror, func(s *scene) {
		const report = "\x00report-status"
		push := pushOf(report, "refs/heads/agent/x")
		equal(s, "the push", s.do(s.request(http.MethodPost, pushPath, unsized(push), pushBody)).text, push)
		s.received()

		many := pushOf(report, slices.Repeat([]string{"refs/heads/agent/x"}, 1000)...)
		equal(s, "a push of many refs", s.post(pushPath, many, pushBody).text, many)
		s.received()
		s.wantNoMemoryInUse()

		s.wantRefused(s.post(pushPath, pushOf(report, "refs/heads/agent/x", "refs/heads/main"), pushBody), http.StatusOK, packet("unpack ok\n")+
			packet("ng refs/heads/agent/x limabean: the whole push was refused\n")+
			packet("ng refs/heads/main limabean: no push rule names this repository and branch\n")+flushPacket)
		equal(s, "the rule that is needed", s.wantLogged(policy.PushNotAllowed).Needs.String(), "push api.example.com/acme/app:main")
		s.wantRefused(s.post(pushPath, pushOf("", "refs/heads/main"), pushBody), http.StatusForbidden, "no push rule")
		s.wantLogged(policy.PushNotAllowed)
	})
}

func TestPushEndsWithItsRule(t *testing.T) {
	began, ended := make(chan struct{}), make(chan error, 1)
	s := newScene(t, options{anonymous: true, rules: "push api.example.com/acme/app"}, func(_ http.ResponseWriter, r *http.Request) {
		close(began)
		_, err := io.Copy(io.Discard, r.Body)
		ended <- err
	})
	r, w := io.Pipe()
	go func() {
		defer w.Close()
		fmt.Fprint(w, pushOf("", "refs/heads/agent/x"))
		<-began
		s.setRules("read example.com")
		fmt.Fprint(w, "the rest")
	}()
	if res, err := s.client.RoundTrip(s.request(http.MethodPost, pushPath, r, pushBody)); err == nil {
		res.Body.Close()
	}
	if err := <-ended; err == nil {
		t.Error("the server got the whole push")
	}
}

// The server gets a request exactly if the policy allows it, and then gets what was judged.
func TestProxyFollowsTheVerdict(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	pick := func(options ...string) string { return options[random.IntN(len(options))] }
	mostly := func(usual string, others ...string) string { return pick(usual, usual, usual, pick(others...)) }
	valid := [][3]string{
		{"/package", "", ""},
		{"/graphql", jsonBody, `{"query":"{a}"}`},
		{"/a/git-upload-pack", "Content-Type: application/x-git-upload-pack-request", "0000"},
		{"/a/info/lfs/objects/batch", "Content-Type: application/vnd.git-lfs+json", `{"operation":"download"}`},
		{pushPath, pushBody, pushOf("", "refs/heads/agent/x")[:200]},
	}
	reading(t, options{host: "api.github.com", anonymous: true}, mirror, func(s *scene) {
		counts := map[bool]int{}
		for range 600 {
			s.setRules(mostly("read github\npush api.github.com/acme/app", "read github", "allow github", "push api.github.com/acme/app:main", "read github\ndeny api.github.com"))
			c := valid[random.IntN(len(valid))]
			method := mostly(map[bool]string{true: "GET", false: "POST"}[c[2] == ""], "GET", "PUT", "OPTIONS", "POST", "post")
			uri := mostly("", "/.", "/x/..", "/x;", "/%2e") + c[0] + mostly("", "?_method=PUT", "?a=b", "/", "%2f")
			body := mostly(c[2], "", "x", `{"query":"mutation{a}"}`, `{"operation":"upload"}`, pushOf("", "refs/heads/main")[:200])
			fields := []string{mostly("Accept: */*", "X-Method-Override: PUT", "X-Original-Url: /gists", jsonBody)}
			if c[1] != "" {
				fields = append(fields, c[1])
			}
			r := s.request(method, uri, strings.NewReader(body), fields...)
			question := policy.Request{Name: s.host, Port: 443, Method: method, URI: uri, Header: r.Header}
			if body != "" {
				question.Body = known([]byte(body))
				if random.IntN(2) == 0 {
					r = s.request(method, uri, unsized(body), fields...)
				}
			}
			want := s.policy.Load().Judge(question)
			res, got := s.do(r), s.received()
			counts[want.Allowed]++
			switch logged := s.takeLog(); {
			case !want.Allowed && (len(got) > 0 || len(logged) != 1 || logged[0].Reason != want.Reason):
				s.Fatalf("%s %s %q %q is refused as %s, yet %d arrived, and the log has %v", method, uri, fields, body, want.Reason, len(got), logged)
			case want.Allowed && (len(got) != 1 || len(logged) > 0 || got[0].Method != method || got[0].RequestURI != uri || res.text != body):
				s.Fatalf("%s %s %q %q is allowed, yet the server got %v and the client %q", method, uri, fields, body, got, res.text)
			}
		}
		if counts[true] < 100 || counts[false] < 100 {
			s.Errorf("too few of one verdict: %v", counts)
		}
	})
}

func TestRejectedCertificateIsLogged(t *testing.T) {
	s := newScene(t, options{anonymous: true, rules: "read example.com"}, nil)
	if _, err := tls.Dial("tcp", s.address, &tls.Config{ServerName: host}); err == nil {
		t.Fatal("the system trusts the test's authority")
	}
	s.wantLogged(policy.CertificateRejected)

	unused, err := tls.Dial("tcp", s.address, &tls.Config{ServerName: host, RootCAs: s.client.TLSClientConfig.RootCAs})
	check(t, err)
	s.get("/")
	check(t, unused.CloseWrite())
	_, _ = io.Copy(io.Discard, unused)
	unused.Close()
	equal(t, "what is logged for a spare connection", len(s.takeLog()), 0)
}

func TestPlainRequestGoesThroughACompanysProxyByName(t *testing.T) {
	company := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		head, _ := httputil.DumpRequest(r, false)
		_, _ = w.Write(head)
	}))
	defer company.Close()
	via, err := url.Parse(company.URL)
	check(t, err)
	s := newScene(t, options{anonymous: true, cleartext: true, rules: "read example.com", via: func(*url.URL) *url.URL { return via }}, nil)
	r := s.request(http.MethodGet, "/a?b", nil)
	r.Host += ":25" // The guest must not choose a port that the policy never saw.
	if got := s.do(r).text; !strings.HasPrefix(got, "GET http://api.example.com:443/a?b ") {
		t.Errorf("the proxy got %q", got)
	}
}

func TestCompanysProxyIsNeverAskedToEchoItsLogin(t *testing.T) {
	company := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Max-Forwards") == "0" {
			fmt.Fprint(w, r.Header)
		} else {
			fmt.Fprint(w, "passed on")
		}
	}))
	defer company.Close()
	via := &url.URL{Scheme: "http", Host: company.Listener.Addr().String(), User: url.UserPassword("me", "made-up")}
	s := newScene(t, options{cleartext: true, rules: "allow example.com", via: func(*url.URL) *url.URL { return via }}, nil)
	r := s.request(http.MethodTrace, "/", nil)
	r.Header.Set("Max-Forwards", "0")
	if got := s.do(r).text; got != "passed on" {
		t.Errorf("the guest got %q", got)
	}
}
