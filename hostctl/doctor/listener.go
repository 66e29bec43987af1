package doctor

import (
	"crypto/rand"
	"fmt"
	"net"
	"net/http"
	"sync/atomic"
	"time"
)

// A listener is a web server on this computer's loopback that counts its connections.
type listener struct {
	server      http.Server
	port        int
	page        string
	connections atomic.Int64
}

// listen returns a listener that can be closed even if there is an error.
func listen() (*listener, error) {
	l := &listener{page: rand.Text()}
	socket, err := net.ListenTCP("tcp4", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		return l, err
	}
	l.port = socket.Addr().(*net.TCPAddr).Port
	l.server.ReadHeaderTimeout = time.Minute
	l.server.Handler = http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, l.page) })
	l.server.ConnState = func(_ net.Conn, state http.ConnState) {
		if state == http.StateNew {
			l.connections.Add(1)
		}
	}
	go func() { _ = l.server.Serve(socket) }() // It ends with close.
	return l, nil
}

// target is the listener as a guest and a rule name it.
func (l *listener) target() string { return fmt.Sprint("host.lima.internal:", l.port) }

func (l *listener) close() { _ = l.server.Close() }
