package api

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"net"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type backend struct {
	Backend   // for the calls that these tests don't make
	status    Status
	refusal   error
	entries   []Entry
	learned   []Learned
	events    chan Event
	followers atomic.Int32
}

func (b *backend) Status() Status               { return b.status }
func (b *backend) Reload(context.Context) error { return b.refusal }
func (b *backend) Learned() iter.Seq[Learned]   { return slices.Values(b.learned) }
func (b *backend) Lookups() iter.Seq[Entry]     { return slices.Values(b.entries) }

func (b *backend) Subscribe() (<-chan Event, func(), error) {
	if b.events == nil {
		return nil, nil, errors.New("too many followers")
	}
	b.followers.Add(1)
	return b.events, func() { b.followers.Add(-1) }, nil
}

// listen returns a listener whose path is short enough for macOS.
func listen(t *testing.T) (net.Listener, *Client) {
	dir, err := os.MkdirTemp("", "api")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { os.RemoveAll(dir) })
	l, err := net.Listen("unix", filepath.Join(dir, SocketName))
	if err != nil {
		t.Fatal(err)
	}
	return l, NewClient(l.Addr().String())
}

func serve(t *testing.T, l net.Listener, b Backend) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() {
		if err := Serve(ctx, l, b); err != nil {
			t.Error(err)
		}
	})
	stop = func() {
		cancel()
		running.Wait()
	}
	t.Cleanup(stop)
	return stop
}

func TestCalls(t *testing.T) {
	at := time.Date(2027, 1, 4, 9, 0, 0, 0, time.UTC)
	b := &backend{
		status:  Status{Version: "1", Mode: "allowlist", Lock: LockHeld, Upstreams: []string{"a"}, Listeners: []string{}, Audit: []Check{{Name: "sudo", OK: true}}, AuditTime: at},
		entries: []Entry{{Name: `a\032b.com`, Kind: Lookup, First: at}, {Name: "[2001:db8::1]:443"}, {Name: Overflow}, {Name: "."}},
	}
	l, c := listen(t)
	stop := serve(t, l, b)
	for _, call := range []func(context.Context) (Status, error){c.Status, c.Reload} {
		if got, err := call(t.Context()); err != nil || !reflect.DeepEqual(got, b.status) {
			t.Errorf("status %+v, %v", got, err)
		}
	}
	if got, err := c.Lookups(t.Context()); err != nil || !slices.Equal(got, b.entries) {
		t.Errorf("lookups %+v, %v", got, err)
	}
	if got, err := c.Learned(t.Context()); err != nil || got == nil || len(got) != 0 {
		t.Errorf("learned %+v, %v", got, err)
	}
	if err := c.Events(t.Context(), nil); !strings.Contains(fmt.Sprint(err), "503: too many followers") {
		t.Errorf("a refused follower: %v", err)
	}
	for _, call := range [][2]string{{"GET", "/v1/reload"}, {"DELETE", "/v1/lookups"}, {"POST", "/v1/status"}} {
		if _, _, err := c.call(t.Context(), call[0], call[1], nil); !strings.Contains(fmt.Sprint(err), "405") {
			t.Errorf("%v: %v", call, err)
		}
	}
	stop()
	if _, err := c.Status(t.Context()); !errors.Is(err, ErrUnavailable) {
		t.Errorf("once stopped: %v", err)
	}
}

func TestRefusedReload(t *testing.T) {
	l, c := listen(t)
	serve(t, l, &backend{status: Status{Digest: "old"}, refusal: errors.New("line 3: bad")})
	if s, err := c.Reload(t.Context()); fmt.Sprint(err) != "line 3: bad" || s.Digest != "old" {
		t.Errorf("got %+v, %v", s, err)
	}
}

func TestEventsUntilEitherEndStops(t *testing.T) {
	b := &backend{events: make(chan Event, 1)}
	l, c := listen(t)
	stop := serve(t, l, b)
	want := Event{Name: "a.com", Client: netip.MustParseAddr("::1"), Count: 2}
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	b.events <- want
	if err := c.Events(ctx, func(e Event) error {
		if cancel(); !reflect.DeepEqual(e, want) {
			t.Errorf("got %+v", e)
		}
		return nil
	}); !errors.Is(err, context.Canceled) {
		t.Errorf("cancelled: %v", err)
	}
	for deadline := time.Now().Add(30 * time.Second); b.followers.Load() != 0; time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("a follower that left is still subscribed")
		}
	}
	b.events <- want
	if err := c.Events(t.Context(), func(Event) error { stop(); return nil }); !errors.Is(err, ErrUnavailable) {
		t.Errorf("the service stopped: %v", err)
	}
}

// pipes is a listener without buffers that works in synctest's fake time.
type pipes struct {
	net.Listener
	conns chan net.Conn
	done  chan struct{}
}

func servePipes(t *testing.T, b Backend) *pipes {
	p := &pipes{conns: make(chan net.Conn), done: make(chan struct{})}
	serve(t, p, b)
	return p
}

func (p *pipes) Accept() (net.Conn, error) {
	select {
	case c := <-p.conns:
		return c, nil
	case <-p.done:
		return nil, net.ErrClosed
	}
}

func (p *pipes) Close() error {
	close(p.done)
	return nil
}

func (p *pipes) dial() net.Conn {
	client, server := net.Pipe()
	p.conns <- server
	return client
}

func (p *pipes) request(path string) net.Conn {
	c := p.dial()
	fmt.Fprintf(c, "GET %s HTTP/1.1\r\nHost: limabean\r\n\r\n", path)
	synctest.Wait()
	return c
}

func reply(t *testing.T, c net.Conn) *bufio.Reader {
	t.Helper()
	resp, err := http.ReadResponse(bufio.NewReader(c), nil)
	if err != nil || resp.StatusCode != http.StatusOK {
		t.Fatalf("got %v, %v", resp, err)
	}
	t.Cleanup(func() {
		c.Close()
		resp.Body.Close()
	})
	return bufio.NewReader(resp.Body)
}

func TestSilentConnectionsKeepNobodyOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, began := servePipes(t, &backend{}), time.Now()
		var last net.Conn
		for range 3 * maxConns {
			last = p.dial()
		}
		if reply(t, p.request("/v1/status")); time.Since(began) != 0 {
			t.Errorf("status waited %v", time.Since(began))
		}
		if _, err := io.ReadAll(last); err != nil || time.Since(began) != readTimeout {
			t.Errorf("a silent connection lasted %v: %v", time.Since(began), err)
		}
	})
}

func TestStalledDumpsKeepNobodyWaitingAndEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := &backend{entries: make([]Entry, 2000)}
		p, began := servePipes(t, b), time.Now()
		var stalled net.Conn
		for range maxConns - 1 {
			stalled = p.request("/v1/lookups")
		}
		body, err := io.ReadAll(reply(t, p.request("/v1/lookups")))
		if err != nil || strings.Count(string(body), `"name"`) != len(b.entries) || time.Since(began) != 0 {
			t.Errorf("a caller got %d bytes after %v: %v", len(body), time.Since(began), err)
		}
		time.Sleep(stallTimeout + time.Second)
		if rest, err := io.ReadAll(stalled); len(rest) != 0 || err != nil {
			t.Errorf("a stalled caller still got %d bytes: %v", len(rest), err)
		}
	})
}

func TestQuietFollowerStaysAndStalledOneGoes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := &backend{events: make(chan Event, 1)}
		stream := reply(t, servePipes(t, b).request("/v1/events"))
		time.Sleep(24 * time.Hour)
		b.events <- Event{Name: "a.com"}
		if line, err := stream.ReadString('\n'); !strings.Contains(line, "a.com") {
			t.Fatalf("after a quiet day: %q, %v", line, err)
		}
		b.events <- Event{Name: "unread.com"}
		if time.Sleep(stallTimeout + time.Second); b.followers.Load() != 0 {
			t.Error("a stalled follower is still subscribed")
		}
	})
}
