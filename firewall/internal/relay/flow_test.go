package relay

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/limabean/limabean/policy"
)

func noise(n int) string {
	b := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{}).Read(b)
	return string(b)
}

// carry sends up and down at the same time, and checks that both arrive whole.
func carry(t *testing.T, client, server end, up, down string) {
	t.Helper()
	var g errgroup.Group
	for _, d := range []struct {
		from, to end
		text     string
	}{{client, server, up}, {server, client, down}} {
		g.Go(func() error {
			if _, err := io.WriteString(d.from, d.text); err != nil {
				return err
			}
			return d.from.CloseWrite()
		})
		g.Go(func() error {
			got, err := io.ReadAll(d.to)
			if err == nil && string(got) != d.text {
				err = fmt.Errorf("got %d bytes that differ from the %d sent", len(got), len(d.text))
			}
			return err
		})
	}
	must(t, g.Wait())
}

func TestBulkArrivesUnchanged(t *testing.T) {
	data := noise(8 << 20)
	var chunks strings.Builder
	for rest, sizes := data, rand.New(rand.NewPCG(1, 1)); rest != ""; {
		n := min(len(rest), 1+sizes.IntN(1<<sizes.IntN(18)))
		fmt.Fprintf(&chunks, "%x\r\n%s\r\n", n, rest[:n])
		rest = rest[n:]
	}
	bodies := map[string]string{
		"length":  fmt.Sprintf("Content-Length: %d\r\n\r\n%s", len(data), data),
		"chunked": "Transfer-Encoding: chunked\r\n\r\n" + chunks.String() + "0\r\n\r\n",
	}
	// The second time, every pipe and full-size buffer is taken.
	for _, taken := range []int32{0, maxBuffers} {
		buffersInUse.Add(taken)
		pipesInUse.Add(taken)
		r := newRig(t)
		client, server := r.exchange(banner)
		carry(t, client, server, data, data)
		for _, body := range bodies {
			client, server = r.exchange(goodGet)
			carry(t, client, server, "PUT / HTTP/1.1\r\nHost: good.test\r\n"+body+goodGet, "HTTP/1.1 200 OK\r\n"+body)
		}
		r.eventually("every connection closed", r.idle)
		r.stop()
		if b, p := buffersInUse.Add(-taken), pipesInUse.Add(-taken); b != 0 || p != 0 {
			t.Errorf("still counted: %d buffers, %d pipes", b, p)
		}
	}
}

func TestSpliceStopsAtTheEndOfABody(t *testing.T) {
	r := newRig(t)
	client, server := r.connect()
	put := "PUT / HTTP/1.1\r\nHost: good.test\r\nContent-Length: 3000000\r\n\r\n" + noise(3000000)
	var g errgroup.Group
	g.Go(func() error { _, err := io.WriteString(client, put+evilGet); return err })
	server.hear(put)
	must(t, g.Wait())
	server.say(okReply)
	server.wantReset()
}

func TestHalfClose(t *testing.T) {
	r := newRig(t)
	for _, serverFirst := range []bool{false, true} {
		first, second := r.exchange(banner)
		if serverFirst {
			first, second = second, first
		}
		must(t, first.CloseWrite())
		if got := second.rest(); got != "" {
			t.Errorf("got %q before the end", got)
		}
		second.say("goodbye")
		second.Close()
		if got := first.rest(); got != "goodbye" {
			t.Errorf("got %q after closing one half", got)
		}
	}
}

func TestServerSpeaksFirst(t *testing.T) {
	client, server := newRig(t).connect()
	server.say("220 ready\r\n")
	client.hear("220 ready\r\n")
	client.say("EHLO test\r\n")
	server.hear("EHLO test\r\n")
}

func TestResetComesAfterWhatWasSent(t *testing.T) {
	r := newRig(t)
	client, server := r.exchange(banner)
	last := noise(512 << 10) // more than the client's window
	server.say(last)
	r.eventually("it all acknowledged", func() bool { return TCP(server.TCPConn).Unsent() == 0 })
	must(t, server.SetLinger(0))
	server.Close()
	client.hear(last)
	client.wantReset()
}

func (e end) control(f func(fd int) error) {
	raw, err := e.SyscallConn()
	must(e.t, err)
	must(e.t, raw.Control(func(fd uintptr) { err = f(int(fd)) }))
	must(e.t, err)
}

func TestUrgentDataIsCheckedInLine(t *testing.T) {
	r := newRig(t)
	urgent := func(e end, text string) {
		e.control(func(fd int) error { return unix.Send(fd, []byte(text), unix.MSG_OOB) })
	}
	client, server := r.connect()
	urgent(client, "GET / HTTP/1.1\r\nHost: x")
	client.say("good.test\r\n\r\n")
	server.wantReset()
	r.wantRefusal("xgood.test", policy.NotListed)

	client, server = r.exchange(banner + noise(4*bulkSize))
	urgent(client, "!")
	client.say("after")
	server.hear("!after")
}

func TestRefusalFollowsEarlierResponses(t *testing.T) {
	r := newRig(t)
	client, server := r.connect()
	client.say(goodGet + evilGet + noise(10000))
	server.hear(goodGet)
	server.say(okReply)
	client.hear(okReply)
	server.wantReset()

	resp, err := http.ReadResponse(bufio.NewReader(strings.NewReader(client.rest())), nil)
	must(t, err)
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	must(t, err)
	if resp.StatusCode != http.StatusForbidden || !bytes.Contains(text, []byte("limabean network allow agent evil.test\n")) {
		t.Errorf("got %s: %s", resp.Status, text)
	}
	r.wantRefusal("evil.test", policy.NotListed)
}

func TestResponseThatEndsWithTheConnectionOutlivesARefusal(t *testing.T) {
	const response = "HTTP/1.1 200 OK\r\n\r\nall of it"
	r := newRig(t, func(r *rig) { r.timeout = time.Hour })
	client, server := r.connect()
	client.say(goodGet + evilGet)
	server.hear(goodGet)
	server.say(response)
	server.Close()
	if got := client.rest(); got != response {
		t.Errorf("got %q", got)
	}
}

func TestUpgradedBytesWaitForTheServer(t *testing.T) {
	const upgrade = "GET / HTTP/1.1\r\nHost: good.test\r\nUpgrade: websocket\r\n\r\n"
	const switching = "HTTP/1.1 101 Switching Protocols\r\n\r\n"
	client, server := newRig(t).connect()
	client.say(upgrade + "early")
	must(t, client.CloseWrite())
	server.hear(upgrade)
	server.say(switching)
	client.hear(switching)
	if got := server.rest(); got != "early" {
		t.Errorf("the server got %q", got)
	}
}

func TestResetIsNeverPassedOnAsAnEnd(t *testing.T) {
	r := newRig(t)
	upload := []byte(noise(64 << 10))
	for range 50 {
		client, server := r.exchange(banner + "\r\n")
		var g errgroup.Group
		g.Go(func() (err error) { // The relay's write may meet the reset before its read does.
			for err == nil {
				_, err = client.Write(upload)
			}
			return err
		})
		server.hear(string(upload))
		TCP(server.TCPConn).Reset()
		_, readErr := io.ReadAll(client)
		if err := errors.Join(readErr, g.Wait()); !errors.Is(err, unix.ECONNRESET) {
			t.Fatalf("got %v, want a reset", err)
		}
	}
}

func TestIdleConnectionsHoldNoBuffer(t *testing.T) {
	r := newRig(t)
	client, server := r.exchange(banner + noise(4*bulkSize))
	server.say("pong")
	client.hear("pong")
	r.eventually("no buffer in use", func() bool { return buffersInUse.Load() == 0 && pipesInUse.Load() == 0 })
}

func TestResetAfterAHalfCloseEndsTheLink(t *testing.T) {
	r := newRig(t, func(r *rig) { r.timeout = 300 * time.Millisecond })
	client, server := r.exchange(banner)
	must(t, client.CloseWrite())
	server.rest()
	TCP(client.TCPConn).Reset() // Nothing is reading from the client any more.
	r.eventually("the session closed", r.idle)
}
