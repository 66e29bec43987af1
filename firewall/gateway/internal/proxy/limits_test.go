package proxy

import (
	"bytes"
	"compress/gzip"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"

	"github.com/limabean/limabean/policy"
)

func TestRequestsWaitAtTheBoundAndEndWithTheirContext(t *testing.T) {
	s := newScene(t, options{http2: true}, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/slow" {
			w.(http.Flusher).Flush()
			<-r.Context().Done()
		}
	})
	var streams []reply
	for range sharedRequests {
		streams = append(streams, s.start(s.request(http.MethodGet, "/slow", nil, bearer)))
	}
	if !s.proxy.requests.acquire(t.Context(), "other.example.com", func() { t.Error("another host had to wait") }) {
		t.Error("another host was refused")
	}
	s.proxy.requests.release("other.example.com")

	var wg sync.WaitGroup
	wg.Go(func() { equal(t, "the status after waiting", s.get("/", bearer).StatusCode, http.StatusOK) })
	s.wantLogged(policy.WaitedForRoom)
	streams[0].Body.Close()
	wg.Wait()

	s.revoke()
	for _, res := range streams[1:] {
		if _, err := io.ReadAll(res.Body); err == nil || os.IsTimeout(err) {
			t.Errorf("a revoked stream ended with %v", err)
		}
	}
}

func TestOnlySoManyRequestsWait(t *testing.T) {
	s := newScene(t, options{}, nil)
	ctx, cancel := context.WithCancel(t.Context())
	var wg, counted sync.WaitGroup
	defer wg.Wait()
	defer cancel()
	for range sharedRequests + maxWaiting {
		counted.Add(1)
		wg.Go(func() {
			if s.proxy.requests.acquire(ctx, host, counted.Done) {
				counted.Done()
			}
		})
	}
	counted.Wait()
	s.wantRefused(s.get("/"), http.StatusServiceUnavailable, "no room")
	s.wantLogged(policy.TooManyRequests)
}

// On one HTTP/2 connection, the bodies that wait for memory must leave the window to the one that has it.
func TestLargeBodiesTakeTurns(t *testing.T) {
	body := `{"system":"` + strings.Repeat("x", largeBodies*2/3) + `"}`
	s := newScene(t, options{host: "api.anthropic.com", http2: true, rules: "read claude"}, func(w http.ResponseWriter, r *http.Request) {
		n, _ := io.Copy(io.Discard, r.Body)
		fmt.Fprint(w, n)
	})
	s.get("/")
	var wg sync.WaitGroup
	for range 3 {
		wg.Go(func() {
			equal(t, "the length", s.post("/v1/messages", body, jsonBody, bearer).text, fmt.Sprint(len(body)))
		})
	}
	wg.Wait()
	s.wantNoMemoryInUse()
}

func TestAWaitForMemoryIsLogged(t *testing.T) {
	t.Parallel()
	s := newScene(t, options{host: "api.anthropic.com", rules: "read claude"}, nil)
	s.proxy.memory.leave(func() { s.proxy.memory.used = bodyMemory })
	var wg sync.WaitGroup
	defer wg.Wait()
	defer s.proxy.memory.release(bodyMemory)
	wg.Go(func() {
		res := s.post("/v1/messages", `{"system":"`+strings.Repeat("x", smallBody)+`"}`, jsonBody, bearer)
		equal(t, "the status after waiting", res.StatusCode, http.StatusOK)
	})
	s.wantLogged(policy.WaitedForRoom)
}

func TestACompressedBodyCountsWithItsDecodedCopy(t *testing.T) {
	s := newScene(t, options{host: "api.openai.com", rules: "read api.openai.com"}, nil)
	var body strings.Builder
	z, err := gzip.NewWriterLevel(&body, gzip.NoCompression)
	check(t, err)
	_, err = io.WriteString(z, `{"input":"`+strings.Repeat("x", maxWithDecoded/2)+`"}`)
	check(t, errors.Join(err, z.Close()))
	s.wantRefused(s.post("/v1/responses", body.String(), jsonBody, bearer, "Content-Encoding: gzip"), http.StatusForbidden, "send it uncompressed")
	s.wantNoMemoryInUse()
}

// net/http answers a head that is a little too large, and ends the connection for a larger one.
// Its own client would send neither.
func TestAnHTTP2HeadPastTheLimitIsLogged(t *testing.T) {
	t.Parallel()
	for _, size := range []int{maxHead + 4<<10, 2 * maxHead} {
		s := newScene(t, options{http2: true}, nil)
		config := s.client.TLSClientConfig.Clone()
		config.ServerName, config.NextProtos = host, []string{"h2"}
		conn, err := tls.Dial("tcp", s.address, config)
		check(t, err)
		defer conn.Close()

		var head bytes.Buffer
		fields := []hpack.HeaderField{{Name: ":method", Value: "GET"}, {Name: ":scheme", Value: "https"}, {Name: ":path", Value: "/"}, {Name: ":authority", Value: host}}
		// Huffman coding would make these longer, so they are sent as they are.
		for _, field := range append(fields, slices.Repeat([]hpack.HeaderField{{Name: "x", Value: strings.Repeat("{", 1<<10)}}, size>>10)...) {
			check(t, hpack.NewEncoder(&head).WriteField(field))
		}
		sent := bytes.NewBufferString(http2.ClientPreface)
		frames := http2.NewFramer(sent, nil)
		check(t, errors.Join(frames.WriteSettings(), frames.WriteHeaders(http2.HeadersFrameParam{StreamID: 1, EndStream: true, BlockFragment: head.Next(12 << 10)})))
		for head.Len() > 0 {
			part := head.Next(12 << 10)
			check(t, frames.WriteContinuation(1, head.Len() == 0, part))
		}
		_, _ = sent.WriteTo(conn) // The proxy may hang up first.
		s.wantLogged(policy.MalformedHTTP)
		equal(t, "the requests that arrived", len(s.received()), 0)
	}
}

func TestOneStalledDownloadDoesNotHoldUpAnother(t *testing.T) {
	const size = 16 << 20
	s := newScene(t, options{anonymous: true, http2: true, rules: "read example.com"}, func(w http.ResponseWriter, _ *http.Request) {
		_, _ = w.Write(make([]byte, size))
	})
	stalled := s.start(s.request(http.MethodGet, "/", nil))
	equal(t, "the second", len(s.get("/").text), size)
	n, err := io.Copy(io.Discard, stalled.Body)
	check(t, err)
	equal(t, "the first", n, size)
}
