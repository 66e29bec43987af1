package proxy

import (
	"bufio"
	"crypto/sha256"
	"crypto/tls"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"os"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/limabean/limabean/policy"
)

func TestPlaceholderIsSwappedInCredentialFields(t *testing.T) {
	const uuid = "123e4567-e89b-12d3-a456-426614174000"
	overBoth(t, nil, func(s *scene) {
		for _, c := range []struct{ field, given, want string }{
			{"Authorization", "Bearer " + placeholder, "Bearer " + value},
			{"Authorization", "token  " + placeholder, "token " + value},
			{"Authorization", placeholder, value},
			{"Authorization", basic("x-access-token:" + placeholder), basic("x-access-token:" + value)},
			{"Authorization", basic("some.body@mail.example.com:" + placeholder), basic("some.body@mail.example.com:" + value)},
			{"Authorization", basic(placeholder + ":x-oauth-basic"), basic(value + ":x-oauth-basic")},
			{"X-Api-Key", placeholder, value},
			{"X-Goog-Api-Key", placeholder, value},
			{"Authorization", basic(uuid + ":" + placeholder), basic(uuid + ":" + value)},
			{"X-Subscription-Token", placeholder, value},
			{"Ocp-Apim-Subscription-Key", placeholder, value},
			{"Idempotency-Key", placeholder, placeholder},
			{"X-Amz-Meta-Token", placeholder, placeholder},
			{"User-Agent", placeholder, placeholder},
			{"Authorization", "Bearer", "Bearer"},
		} {
			res := s.get("/", c.field+": "+c.given)
			r := s.onlyRequest()
			equal(s, c.given, r.Header.Get(c.field), c.want)
			equal(s, "HTTP/2", res.ProtoMajor == 2, strings.HasSuffix(s.Name(), "2"))
		}
	})
}

func TestBodyAndURLPassAsTheyAre(t *testing.T) {
	overBoth(t, func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		fmt.Fprintf(w, "%x", body)
	}, func(s *scene) {
		const target = "/a%2Fb//../" + placeholder + "?access_token=" + placeholder + ";odd=%zz"
		res := s.do(s.request(http.MethodPost, target, strings.NewReader("chat: "+placeholder), bearer))
		equal(s, "the body", res.text, fmt.Sprintf("%x", "chat: "+placeholder))
		equal(s, "the target", s.onlyRequest().RequestURI, target)
		s.get("/anonymous")
		equal(s, "the log", fmt.Sprint(s.uses), fmt.Sprint([]Use{{"TOKEN", "POST", host, "/a%2Fb//../" + placeholder}}))
	})
}

func TestPlaceholderIsSwappedInTheQueryOnlyAsTheOneCredential(t *testing.T) {
	s := newScene(t, options{otherCredentials: true}, nil)
	s.get("/?q=1&api_key=" + placeholder)
	equal(t, "the target", s.onlyRequest().RequestURI, "/?q=1&api_key="+value)
	// In each of these, the server could keep the value as data.
	for _, c := range [][]string{
		{"/?name=" + placeholder},
		{"/" + placeholder + "?token=" + placeholder},
		{"/hooks?private_token=" + placeholder + "&token=" + placeholder},
		{"/hooks?token=" + placeholder, bearer},
		{"/hooks?token=" + placeholder, "X-Subscription-Token: " + placeholder},
		{"/hooks?token=" + placeholder, "Authorization: Bearer strangers"},
	} {
		s.get(c[0], c[1:]...)
		equal(t, "the target", s.onlyRequest().RequestURI, c[0])
	}
}

func TestRequestInsideABody(t *testing.T) {
	overBoth(t, nil, func(s *scene) {
		res := s.do(s.request(http.MethodGet, "/", strings.NewReader("\r\nGET / HTTP/1.1\r\nHost: other.example.com\r\n\r\n"), bearer))
		s.wantRefused(res, http.StatusForbidden, "a request inside its body")
		s.wantLogged(policy.MalformedHTTP)
		s.do(s.request(http.MethodGet, "/_search", strings.NewReader(`{"query":1}`), bearer))
		equal(s, "the server is told to read no more", s.onlyRequest().Close, true)
	})
}

var strangers = [][]string{
	{"/", "Authorization: Bearer strangers"},
	{"/", "Authorization: Bearer " + elsewhere},
	{"/", "Authorization: Bearer strangers, " + placeholder},
	{"/", "Authorization: strangers " + placeholder},
	{"/", "Authorization: Basic " + placeholder},
	{"/", "Authorization: " + basic("me:strangers")},
	{"/", "Authorization: " + basic("strangers:")},
	{"/", "Authorization: " + basic("ghp_strangers:"+placeholder)},
	{"/", "Authorization: " + basic(placeholder+":strangers")},
	{"/", bearer, "Authorization: Bearer strangers"},
	{"/", bearer, "X-Api-Key: strangers"},
	{"/", "X_api_key: strangers"},
	{"/", "Sec-WebSocket-Protocol: realtime, openai-insecure-api-key.strangers"},
	{"/?a=1;access%5Ftoken=strangers"},
}

func TestOtherCredentialsAreRefused(t *testing.T) {
	overBoth(t, nil, func(s *scene) {
		for _, c := range strangers {
			s.wantRefused(s.get(c[0], c[1:]...), http.StatusForbidden, "--other-credentials")
			s.wantLogged(policy.OtherCredential)
		}
	})
}

func TestOtherCredentialsCanBeAllowed(t *testing.T) {
	s := newScene(t, options{otherCredentials: true}, nil)
	for _, c := range strangers {
		s.get(c[0], c[1:]...)
		r := s.onlyRequest()
		if name, want, _ := strings.Cut(c[len(c)-1], ": "); want != "" {
			got := r.Header.Values(name)
			equal(t, name, got[len(got)-1], want)
		}
	}
}

func TestCookies(t *testing.T) {
	for allowed, want := range map[bool]string{false: "", true: "session=1"} {
		s := newScene(t, options{otherCredentials: allowed}, func(w http.ResponseWriter, _ *http.Request) { w.Header().Set("Set-Cookie", "session=1") })
		equal(t, "Set-Cookie", s.get("/", bearer, "Cookie: session=1").Header.Get("Set-Cookie"), want)
		equal(t, "Cookie", s.onlyRequest().Header.Get("Cookie"), want)
	}
}

func TestValueGoesNowhereElse(t *testing.T) {
	overBoth(t, http.RedirectHandler("https://other.example.com/", http.StatusFound).ServeHTTP, func(s *scene) {
		r := s.request(http.MethodGet, "/", nil, bearer)
		r.Host = "other.example.com"
		s.wantRefused(s.do(r), http.StatusMisdirectedRequest, "Host must be the same")

		r = s.request(http.MethodGet, "/", nil, bearer, "X-Forwarded-Host: other.example.com")
		r.Host = "API.example.com.:8443"
		equal(s, "a redirect's status", s.do(r).StatusCode, http.StatusFound)
		equal(s, "X-Forwarded-Host", s.onlyRequest().Header.Get("X-Forwarded-Host"), "")
	})
	t.Run("untrusted", func(t *testing.T) {
		s := newScene(t, options{untrusted: true}, nil)
		s.wantRefused(s.get("/", bearer), http.StatusBadGateway, "doesn't trust the certificate")
	})
	t.Run("cleartext", func(t *testing.T) {
		s := newScene(t, options{cleartext: true}, nil)
		s.get("/", bearer)
		equal(t, "Authorization", s.onlyRequest().Header.Get("Authorization"), "Bearer "+placeholder)
		s.wantRefused(s.get("/", "Authorization: Bearer strangers"), http.StatusForbidden, "no other credential")
	})
}

func TestSplitAndPipelinedRequests(t *testing.T) {
	s := newScene(t, options{}, nil)
	conn, err := tls.Dial("tcp", s.address, &tls.Config{ServerName: host, RootCAs: s.client.TLSClientConfig.RootCAs})
	check(t, err)
	defer conn.Close()
	const head = "GET / HTTP/1.1\r\nHost: " + host + "\r\n"
	for _, b := range []byte(head + bearer + "\r\n") {
		_, err = conn.Write([]byte{b})
		check(t, err)
	}
	fmt.Fprint(conn, "\r\n"+head+"Authorization: Bearer strangers\r\n\r\n",
		"GET https://other.example.com/ HTTP/1.1\r\nHost: "+host+"\r\n"+bearer+"\r\n\r\n",
		"CONNECT "+host+":443 HTTP/1.1\r\nHost: "+host+"\r\n\r\n")
	replies := bufio.NewReader(conn)
	for _, want := range []int{200, 403, 421, 403} {
		res, err := http.ReadResponse(replies, nil)
		check(t, err)
		res.Body.Close()
		equal(t, "the status", res.StatusCode, want)
	}
	equal(t, "Authorization", s.onlyRequest().Header.Get("Authorization"), "Bearer "+value)

	leaf := conn.ConnectionState().PeerCertificates[0]
	equal(t, "the leaf has an authority key ID", len(leaf.AuthorityKeyId) > 0, true)
	renewed, err := s.proxy.authority.certificate(host, leaf.NotAfter.Add(-time.Hour))
	check(t, err)
	equal(t, "an old leaf is kept", string(renewed.Certificate.Certificate[0]) == string(leaf.Raw), false)
}

func TestSourceRotatesAndFails(t *testing.T) {
	s := newScene(t, options{}, func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, value) })
	check(t, s.proxy.config.Secrets.Check(t.Context()))
	s.setValue("rotated-token\n")
	equal(t, "an echo of the earlier value", s.get("/", bearer).text, placeholder)
	equal(t, "Authorization", s.onlyRequest().Header.Get("Authorization"), "Bearer rotated-token")

	check(t, os.Remove(s.tokenFile))
	res := s.get("/", bearer)
	s.wantRefused(res, http.StatusBadGateway, "the source of the secret TOKEN has failed")
	equal(t, "the guest sees the path", strings.Contains(res.text, s.tokenFile), false)
	fault := "secret TOKEN, from file:" + s.tokenFile + ": no such file or directory"
	equal(t, "the faults", fmt.Sprint(s.proxy.config.Secrets.Faults()), "map[TOKEN:"+fault+"]")
	equal(t, "the check", fmt.Sprint(s.proxy.config.Secrets.Check(t.Context())), fault)
	equal(t, "an anonymous request's status", s.get("/").StatusCode, http.StatusOK)
}

func TestLargeUploadIsStreamed(t *testing.T) {
	const size = 48 << 20
	overBoth(t, func(w http.ResponseWriter, r *http.Request) {
		sum := sha256.New()
		_, _ = io.Copy(sum, r.Body)
		fmt.Fprintf(w, "%x", sum.Sum(nil))
	}, func(s *scene) {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		sum := sha256.New()
		body := io.TeeReader(io.LimitReader(rand.NewChaCha8([32]byte{}), size), sum)
		res := s.do(s.request(http.MethodPut, "/", body, bearer, "Expect: 100-continue"))
		equal(s, "the server's sum", res.text, fmt.Sprintf("%x", sum.Sum(nil)))
		if runtime.ReadMemStats(&after); after.HeapSys > before.HeapSys+size/2 {
			s.Errorf("the heap grew from %d to %d bytes", before.HeapSys, after.HeapSys)
		}
	})
}

func TestResponseMayStartBeforeTheUploadEnds(t *testing.T) {
	overBoth(t, func(w http.ResponseWriter, r *http.Request) {
		_ = http.NewResponseController(w).EnableFullDuplex()
		for lines := bufio.NewScanner(r.Body); lines.Scan(); {
			fmt.Fprintln(w, lines.Text())
			w.(http.Flusher).Flush()
		}
	}, func(s *scene) {
		r, w := io.Pipe()
		defer w.Close()
		go fmt.Fprintln(w, "one")
		lines := bufio.NewReader(s.start(s.request(http.MethodPost, "/", r, bearer)).Body)
		first, _ := lines.ReadString('\n')
		fmt.Fprintln(w, "two")
		second, _ := lines.ReadString('\n')
		equal(s, "the lines", first+second, "one\ntwo\n")
		equal(s, "the server got HTTP/2", s.onlyRequest().ProtoMajor == 2, strings.HasSuffix(s.Name(), "2"))
	})
}

func TestServerThatClosesIsDialledAgain(t *testing.T) {
	overBoth(t, func(w http.ResponseWriter, _ *http.Request) { w.Header().Set("Connection", "close") }, func(s *scene) {
		for range 5 {
			equal(s, "the status", s.get("/", bearer).StatusCode, http.StatusOK)
		}
	})
}
