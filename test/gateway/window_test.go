//go:build linux

package gateway

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/limabean/limabean/test/internal/lab"
)

// post sends a request's head and body in one write, and reads the reply.
func post(conn net.Conn, body []byte) error {
	if _, err := conn.Write(append(fmt.Appendf(nil, "POST / HTTP/1.1\r\nHost: allowed.test\r\nContent-Length: %d\r\n\r\n", len(body)), body...)); err != nil {
		return err
	}
	reply, err := http.ReadResponse(bufio.NewReader(conn), nil)
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	if got, err := io.ReadAll(reply.Body); err != nil || string(got) != fmt.Sprint(len(body)) {
		return fmt.Errorf("the server counted %q of %d bytes: %w", got, len(body), err)
	}
	return nil
}

// serveCounts has allowed.test answer each POST with the length of its body.
func (w *world) serveCounts() {
	w.Internet.Web(allowedAddr).Mux.HandleFunc("POST /", func(rw http.ResponseWriter, r *http.Request) {
		n, _ := io.Copy(io.Discard, r.Body) // The client checks the count.
		fmt.Fprint(rw, n)
	})
	w.Guest.Resolve("allowed.test")
}

// The connections that stay open use up the buffers' budget, so the later ones have the smallest window.
func TestUploadsFinishBesideIdleConnections(t *testing.T) {
	w := startPlain(t, allowOne)
	w.serveCounts()
	body := randomBytes(30_000)
	for n := range 400 {
		conn := w.open("tcp", at(allowedAddr, 80))
		if err := post(conn, body); err != nil {
			t.Fatalf("upload %d: %v", n, err)
		}
		if n >= 320 {
			conn.Close()
		}
	}
}

// With TCP_DEFER_ACCEPT, Linux sends no bare ACK: its first data completes the handshake.
func TestUploadThatCompletesTheHandshake(t *testing.T) {
	w := startPlain(t, allowOne)
	w.serveCounts()
	dialer := net.Dialer{Control: func(_, _ string, raw syscall.RawConn) (err error) {
		rawErr := raw.Control(func(fd uintptr) { err = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_DEFER_ACCEPT, 1) })
		return errors.Join(rawErr, err)
	}}
	for range 400 {
		var conn net.Conn
		must(t, w.Guest.Do(func() (err error) {
			conn, err = dialer.Dial("tcp", at(allowedAddr, 80).String())
			return err
		}))
		defer conn.Close()
		must(t, errors.Join(conn.SetDeadline(time.Now().Add(lab.Patience)), post(conn, make([]byte, 20_000))))
	}
}
