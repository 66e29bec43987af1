package proxy

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"sync"
	"testing"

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
