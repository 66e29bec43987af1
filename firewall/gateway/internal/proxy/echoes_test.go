package proxy

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"compress/zlib"
	"encoding/hex"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptrace"
	"net/textproto"
	"net/url"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/gobwas/ws"
	"github.com/gobwas/ws/wsutil"

	"github.com/limabean/limabean/policy"
)

func TestEchoesAreReplaced(t *testing.T) {
	overBoth(t, func(w http.ResponseWriter, r *http.Request) {
		echo := r.Header.Get("Authorization")
		w.Header().Set("Link", echo)
		w.WriteHeader(http.StatusEarlyHints)
		w.Header().Set("X-"+value, "1")
		w.Header().Set("Alt-Svc", `h3=":443"`)
		w.Header().Set("Trailer", "X-Announced")
		for i := range echo {
			fmt.Fprint(w, echo[i:i+1])
			w.(http.Flusher).Flush()
		}
		w.Header().Set("X-Announced", echo)
		w.Header().Set(http.TrailerPrefix+"X-Late", echo)
	}, func(s *scene) {
		for _, given := range []string{"Bearer " + placeholder, basic("me:" + placeholder)} {
			var hint string
			r := s.request(http.MethodGet, "/", nil, "Authorization: "+given)
			res := s.do(r.WithContext(httptrace.WithClientTrace(r.Context(), &httptrace.ClientTrace{
				Got1xxResponse: func(_ int, h textproto.MIMEHeader) error { hint = h.Get("Link"); return nil },
			})))
			for what, got := range map[string]string{
				"the early hint": hint, "the field": res.Header.Get("Link"), "the body": res.text,
				"the announced trailer": res.Trailer.Get("X-Announced"), "the late trailer": res.Trailer.Get("X-Late"),
			} {
				equal(s, what, got, given)
			}
			equal(s, "Alt-Svc", res.Header.Get("Alt-Svc"), "")
		}
	})
}

func TestBodyOfKnownLength(t *testing.T) {
	overBoth(t, func(w http.ResponseWriter, r *http.Request) {
		n, _ := strconv.Atoi(r.URL.RawQuery)
		w.Header().Set("Content-Length", strconv.Itoa(n+len(value)))
		fmt.Fprint(w, strings.Repeat(".", n), value)
	}, func(s *scene) {
		for _, n := range []int{0, 4090, smallBody - 10, smallBuffer - 10, 1 << 20} {
			res, want := s.get("/?"+strconv.Itoa(n)), strings.Repeat(".", n)+placeholder
			if n+len(value) > smallBody {
				want += strings.Repeat("*", len(value)-len(placeholder))
			}
			equal(s, "the body", res.text, want)
			equal(s, "its length", res.ContentLength, int64(len(want)))
		}
		equal(s, "the length for HEAD", s.do(s.request(http.MethodHead, "/?100", nil, bearer)).ContentLength, int64(100+len(value)))
	})
}

func TestCompressedEchoes(t *testing.T) {
	overBoth(t, func(w http.ResponseWriter, r *http.Request) {
		coding, _ := url.QueryUnescape(r.URL.RawQuery)
		w.Header().Set("Content-Encoding", coding)
		var z io.WriteCloser = gzip.NewWriter(w)
		if coding == "deflate" {
			z = zlib.NewWriter(w)
		}
		fmt.Fprint(z, r.Header.Get("Authorization"))
		z.Close()
	}, func(s *scene) {
		for _, coding := range []string{"gzip", "GZIP", "deflate"} {
			res := s.get("/?"+coding, bearer, "Accept-Encoding: br, gzip;q=0.9, zstd, *")
			equal(s, coding, res.Header.Get("Content-Encoding")+res.text, "Bearer "+placeholder)
			equal(s, "Accept-Encoding", s.onlyRequest().Header.Get("Accept-Encoding"), "gzip;q=0.9")
		}
		for _, coding := range []string{"br", "zstd", "gzip,gzip"} {
			res := s.get("/?"+coding, bearer)
			s.received()
			s.wantRefused(res, http.StatusBadGateway, "compression")
		}
	})
}

func TestCompressedBodiesKeepTheirBytes(t *testing.T) {
	noise := make([]byte, 1<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
	text := hex.EncodeToString(noise)
	bodies := map[string]string{
		"/empty": gzipped(""), "/small": gzipped("hello"), "/large": gzipped(text), "/stored": gzipped(string(noise)), "/members": gzipped("a") + gzipped(text),
		"/late": gzipped(text + value + text),
	}
	overBoth(t, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Encoding", "gzip")
		if r.URL.Path == "/named" {
			z := gzip.NewWriter(w)
			z.Name = value
			z.Close()
			return
		}
		w.Header().Set("Content-Length", strconv.Itoa(len(bodies[r.URL.Path])))
		fmt.Fprint(w, bodies[r.URL.Path])
	}, func(s *scene) {
		for path, want := range bodies {
			if path != "/late" {
				res := s.get(path)
				equal(s, path, fmt.Sprint(res.Header["Content-Encoding"], res.ContentLength, res.text == want), fmt.Sprint([]string{"gzip"}, len(want), true))
			}
		}
		equal(s, "a body whose file name is an echo", s.get("/named").text, "")

		got, err := io.ReadAll(s.start(s.request(http.MethodGet, "/late", nil)).Body)
		z, _ := gzip.NewReader(bytes.NewReader(got))
		if decoded, _ := io.ReadAll(z); err == nil || len(decoded) > len(text)-32<<10 {
			s.Errorf("a late echo gave %d bytes of the %d before it, and %v", len(decoded), len(text), err)
		}
		s.wantLogged(policy.EchoedSecret)
	})
}

func gzipped(text string) string {
	var b strings.Builder
	z := gzip.NewWriter(&b)
	fmt.Fprint(z, text)
	z.Close()
	return b.String()
}

func TestFlushedCompressedLinesAreNotHeldBack(t *testing.T) {
	next := make(chan string, 1)
	s := newScene(t, options{}, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Encoding", "gzip")
		z := gzip.NewWriter(w)
		for line := range next {
			fmt.Fprintln(z, line)
			_ = z.Flush()
			w.(http.Flusher).Flush()
		}
	})
	defer close(next)
	next <- "first"
	z, err := gzip.NewReader(s.start(s.request(http.MethodGet, "/", nil)).Body)
	check(t, err)
	lines := bufio.NewReader(z)
	for _, c := range [][2]string{{"first\n", "second"}, {"second\n", value}, {"", "more"}} {
		got, _ := lines.ReadString('\n')
		equal(t, "the line", got, c[0])
		next <- c[1]
	}
}

func TestEventsAreNotHeldBack(t *testing.T) {
	next := make(chan string)
	overBoth(t, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "text/event-stream")
		out, flush := io.Writer(w), func() error { return nil }
		if r.URL.RawQuery == "gzip" {
			w.Header().Set("Content-Encoding", "gzip")
			z := gzip.NewWriter(w)
			out, flush = z, z.Flush
		}
		w.(http.Flusher).Flush()
		for event := <-next; event != ""; event = <-next {
			fmt.Fprintf(out, "data: %s\n", event)
			_ = flush()
			w.(http.Flusher).Flush()
		}
	}, func(s *scene) {
		for _, path := range []string{"/", "/?gzip"} {
			events := bufio.NewReader(s.start(s.request(http.MethodGet, path, nil, bearer)).Body)
			for event, want := range map[string]string{"first": "first", value: placeholder, value[:7]: value[:7]} {
				next <- event
				got, _ := events.ReadString('\n')
				equal(s, "the event", got, "data: "+want+"\n")
			}
			next <- ""
		}
	})
}

func TestEchoCannotBeFetchedInRanges(t *testing.T) {
	padding := strings.Repeat("0123456789", 30)
	overBoth(t, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.RawQuery == "unasked" {
			r.Header.Set("Range", "bytes=305-325")
		}
		http.ServeContent(w, r, "", time.Time{}, strings.NewReader(padding+value+padding))
	}, func(s *scene) {
		want := padding + placeholder + strings.Repeat("*", len(value)-len(placeholder)) + padding
		var got string
		for at := 0; at < len(want); at += 13 {
			res := s.get("/", bearer, fmt.Sprintf("Range: bytes=%d-%d", at, at+12))
			equal(s, "Content-Range", res.Header.Get("Content-Range"), fmt.Sprintf("bytes %d-%d/%d", at, min(at+13, len(want))-1, len(want)))
			got += res.text
		}
		equal(s, "the pieces", got, want)
		equal(s, "the rest", s.get("/", "Range: bytes=305-").text, want[305:])
		equal(s, "the end", s.get("/", "Range: bytes=-333").text, want[len(want)-333:])
		equal(s, "several ranges", s.get("/", "Range: bytes=300-310,311-340").text, padding+placeholder+padding)
		equal(s, "the status past the end", s.get("/", fmt.Sprintf("Range: bytes=%d-", len(want))).StatusCode, http.StatusRequestedRangeNotSatisfiable)
		equal(s, "the status of an unasked range", s.get("/?unasked").StatusCode, http.StatusBadGateway)
	})
}

// raw answers with the text in the query, where ECHO is the request's credential.
func raw(w http.ResponseWriter, r *http.Request) {
	conn, _, _ := http.NewResponseController(w).Hijack()
	defer conn.Close()
	text, _ := url.QueryUnescape(r.URL.RawQuery)
	fmt.Fprint(conn, strings.ReplaceAll(text, "ECHO", r.Header.Get("Authorization")))
}

func TestOddResponses(t *testing.T) {
	s := newScene(t, options{}, raw)
	const upgrade = "HTTP/1.1 101 ECHO\r\nConnection: upgrade\r\nX-Echo: ECHO\r\nUpgrade: "
	for text, want := range map[string]int{
		"ECHO\r\n\r\n":                    502,
		"HTTP/1.1 200 OK\r\nECHO\r\n\r\n": 502,
		"HTTP/1.1 401 ECHO\r\n\r\nECHO":   401,
		upgrade + "ECHO\r\n\r\n":          502,
		upgrade + "h2c\r\n\r\nECHO":       502,
		upgrade + "websocket\r\n\r\n":     101,
		upgrade + "websocket\r\nSec-WebSocket-Extensions: deflate\r\n\r\nECHO": 502,
		"HTTP/1.1 200 OK\r\nGrpc-Encoding: gzip\r\n\r\n":                       502,
	} {
		equal(t, text, s.get("/?"+url.QueryEscape(text), bearer, "Connection: upgrade", "Upgrade: websocket").StatusCode, want)
	}
	for _, length := range []string{"100000", "10000000"} {
		res := s.start(s.request(http.MethodGet, "/?"+url.QueryEscape("HTTP/1.1 200 OK\r\nContent-Length: "+length+"\r\n\r\nhalf"), nil, bearer))
		if body, err := io.ReadAll(res.Body); err == nil {
			t.Errorf("a body that was cut short ended well, as %q", body)
		}
	}
}

func TestWebSocket(t *testing.T) {
	s := newScene(t, options{}, func(w http.ResponseWriter, r *http.Request) {
		conn, _, _, err := ws.UpgradeHTTP(r, w)
		if err != nil {
			return
		}
		defer conn.Close()
		for text, err := wsutil.ReadClientText(conn); err == nil; text, err = wsutil.ReadClientText(conn) {
			_ = wsutil.WriteServerText(conn, append(text, r.Header.Get("Authorization")...))
		}
	})
	res := s.start(s.request(http.MethodGet, "/", nil, bearer, "Connection: Upgrade", "Upgrade: websocket", "Sec-WebSocket-Version: 13",
		"Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==", "Sec-WebSocket-Extensions: permessage-deflate"))
	r := s.onlyRequest()
	equal(t, "the server's fields", r.Header.Get("Authorization")+r.Header.Get("Sec-WebSocket-Extensions"), "Bearer "+value)
	conn := res.Body.(io.ReadWriter)
	for _, message := range []string{"one ", "two "} {
		check(t, ws.WriteFrame(conn, ws.MaskFrame(ws.NewTextFrame([]byte(message)))))
		answer, err := wsutil.ReadServerText(conn)
		check(t, err)
		equal(t, "the answer", string(answer), message+"Bearer "+placeholder)
	}
}
