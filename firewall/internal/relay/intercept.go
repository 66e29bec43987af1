package relay

import (
	"bytes"
	"io"
	"net"
	"net/netip"
	"time"

	"github.com/limabean/limabean/firewall/internal/inspect"
	"github.com/limabean/limabean/policy"
)

// A Takeover is a connection whose first name has passed and is intercepted.
// Client reads from the start of the hello or request, none of which has been
// sent to Server, which is nil if none has been dialled. The relay checks no more names on it.
type Takeover struct {
	Name           policy.Name
	TLS            bool // false for plain HTTP
	Dest           netip.AddrPort
	Client, Server net.Conn
}

// intercept stops the flow from the server, and hands both ends to the hook.
func (s *session) intercept() {
	client := &replayConn{s.Client, io.MultiReader(bytes.NewReader(s.up.pending), s.Client)}
	t := Takeover{Name: s.intercepted, TLS: inspect.IsHandshake(s.up.pending), Dest: s.Dest, Client: client}
	if s.down.started {
		if !s.awaitServer() {
			return
		}
		_ = s.Server.SetReadDeadline(time.Unix(1, 0)) // This fails only on a closed session.
		s.workers.Wait()
		_ = s.Server.SetReadDeadline(time.Time{})
		t.Server = s.Server
	}
	s.up.pending = nil
	s.relay.config.Intercept(s.ctx, t)
}

// A replayConn reads the bytes that the relay took from a connection, then the rest.
type replayConn struct {
	Conn
	all io.Reader
}

func (c *replayConn) Read(b []byte) (int, error) { return c.all.Read(b) }
