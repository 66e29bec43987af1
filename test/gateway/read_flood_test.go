//go:build linux

package gateway

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"os"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/limabean/limabean/test/internal/lab"
)

const modelHost = "api.anthropic.com"

// underRequests runs a flood against a read host that has a secret, which is the
// most that the proxy does, and then checks the gateway's memory.
func underRequests(t *testing.T, flood func(*readWorld)) {
	w := newReadWorld(t, "read claude\nread allowed.test\n", modelHost, "ANTHROPIC_API_KEY", "TOKEN@allowed.test")
	w.gateway.Program = lab.PlainNetwork
	w.gateway.Start()
	w.Guest.Resolve(modelHost)
	w.Guest.Resolve("allowed.test")
	flood(w)
	_, peak := w.gateway.Memory()
	t.Logf("at most %d MiB resident", peak>>20)
	if restarts := w.gateway.Keeper().Restarts; peak >= memoryLimit || restarts > 0 {
		t.Errorf("the limit is %d MiB, and the worker was restarted %d times", memoryLimit>>20, restarts)
	}
	w.wantNoBlocks()
}

// client returns a client in the guest, with connections of its own.
func (w *readWorld) client(http2 bool) *http.Client {
	authority, err := os.ReadFile(w.roots)
	must(w.t, err)
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(authority)
	transport := &http.Transport{
		TLSClientConfig: &tls.Config{RootCAs: roots}, ForceAttemptHTTP2: http2, HTTP2: &http.HTTP2Config{MaxReceiveBufferPerStream: 256 << 10},
		DialContext: func(ctx context.Context, network, _ string) (net.Conn, error) {
			return w.Guest.DialContext(ctx, network, netip.AddrPortFrom(allowedAddr, 443).String())
		},
	}
	w.t.Cleanup(transport.CloseIdleConnections)
	return &http.Client{Transport: transport, Timeout: 6 * lab.Patience}
}

// call makes a request with the secret. It calls begun once the response's head has come, and returns the body's length.
func (w *readWorld) call(c *http.Client, method, path, body string, begun func()) int64 {
	r, err := http.NewRequest(method, "https://"+modelHost+path, strings.NewReader(body))
	must(w.t, err)
	r.Header = http.Header{"X-Api-Key": {w.placeholders["ANTHROPIC_API_KEY"]}, "Content-Type": {"application/json"}}
	res, err := c.Do(r)
	if begun(); err != nil {
		w.t.Error(err)
		return 0
	}
	defer res.Body.Close()
	n, err := io.Copy(io.Discard, res.Body)
	if err != nil || res.StatusCode != http.StatusOK {
		w.t.Errorf("got %s and %v", res.Status, err)
	}
	return n
}

func eachVersion(t *testing.T, flood func(w *readWorld, http2 bool)) {
	for name, http2 := range map[string]bool{"HTTP1": false, "HTTP2": true} {
		t.Run(name, func(t *testing.T) { underRequests(t, func(w *readWorld) { flood(w, http2) }) })
	}
}

// No download is read until all have begun and every buffer on their way has filled.
func TestUnderFloodOfDownloads(t *testing.T) {
	const downloads, size = 250, 1 << 20
	eachVersion(t, func(w *readWorld, http2 bool) {
		content := make([]byte, size)
		w.web.Mux.HandleFunc("/large", func(rw http.ResponseWriter, _ *http.Request) {
			rw.Header().Set("Content-Length", strconv.Itoa(size))
			_, _ = rw.Write(content)
		})
		var all, begun sync.WaitGroup
		begun.Add(downloads)
		for range downloads {
			client := w.client(http2)
			all.Go(func() {
				if n := w.call(client, http.MethodGet, "/large", "", func() { begun.Done(); begun.Wait(); time.Sleep(time.Second) }); n != size {
					t.Errorf("got %d bytes", n)
				}
			})
		}
		all.Wait()
	})
}

func TestUnderFloodOfLargeInferenceRequests(t *testing.T) {
	const requests, size = 16, 32_000_000
	body := `{"messages":[{"content":"` + strings.Repeat("x", size-29) + `"}]}`
	underRequests(t, func(w *readWorld) {
		var arrived atomic.Int64
		w.web.Mux.HandleFunc("/v1/messages", func(_ http.ResponseWriter, r *http.Request) {
			n, _ := io.Copy(io.Discard, r.Body)
			arrived.Add(n)
		})
		var all sync.WaitGroup
		for i := range requests {
			client := w.client(i%4 == 0)
			all.Go(func() { w.call(client, http.MethodPost, "/v1/messages", body, func() {}) })
		}
		if all.Wait(); arrived.Load() != requests*size {
			t.Errorf("%d bytes arrived", arrived.Load())
		}
	})
}

func TestUnderFloodOfSlowRequests(t *testing.T) {
	const requests = 300
	underRequests(t, func(w *readWorld) {
		var waiting atomic.Int32
		release := make(chan struct{})
		w.web.Mux.HandleFunc("/slow", func(rw http.ResponseWriter, _ *http.Request) {
			waiting.Add(1)
			<-release
			fmt.Fprint(rw, "done")
		})
		var all sync.WaitGroup
		defer all.Wait()
		defer close(release)
		client := w.client(false)
		for range requests {
			all.Go(func() { w.call(client, http.MethodGet, "/slow", "", func() {}) })
		}
		lab.Eventually(t, "all to reach the server", func() bool { return waiting.Load() == requests })
		w.succeeds(`curl -fsS -u "me:$TOKEN" https://allowed.test`, "hello")
	})
}

func TestUnderFloodOfIdleConnectionsToAReadHost(t *testing.T) {
	underRequests(t, func(w *readWorld) {
		for n := range 1000 {
			w.call(w.client(n%2 == 0), http.MethodGet, "/", "", func() {})
		}
	})
}
