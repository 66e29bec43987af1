package proxy

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/gobwas/ws"
	"github.com/gobwas/ws/wsutil"

	"github.com/limabean/limabean/policy"
)

// relayWebSocket carries a WebSocket, which is the only protocol that a request
// can switch to. It returns when either side has ended it.
func (x *exchange) relayWebSocket(res *http.Response) error {
	server, ok := res.Body.(io.ReadWriteCloser)
	if !ok || x.r.Header["Upgrade"] == nil || !strings.EqualFold(res.Header.Get("Upgrade"), "websocket") || len(res.Header["Sec-Websocket-Extensions"]) > 0 {
		return x.unreadable("a protocol other than plain WebSocket")
	}
	client, buffered, err := http.NewResponseController(x.w).Hijack()
	if err != nil {
		return err
	}
	var sender sync.WaitGroup
	defer sender.Wait()
	defer client.Close()
	ctx, cancel := context.WithCancel(x.r.Context())
	defer cancel()
	context.AfterFunc(ctx, func() { server.Close() })

	// The server's reason phrase could hold an echo.
	x.hideInFields(res.Header)
	_, _ = buffered.WriteString("HTTP/1.1 101 Switching Protocols\r\n") // Flush has any error.
	_ = res.Header.Write(buffered)
	_, _ = buffered.WriteString("\r\n")
	if buffered.Flush() != nil {
		return nil
	}

	refused := make(chan string, 1)
	sender.Go(func() {
		defer cancel()
		if !x.ruling.ReadOnly() {
			_, _ = io.Copy(server, buffered) // Any error ends the WebSocket.
		} else if r, ok := errors.AsType[*refusal](x.judgeMessages(ctx, server, client, buffered)); ok {
			refused <- x.report(r)
		}
	})
	replies := io.Reader(server)
	if x.filter != nil {
		replies = x.filter.WebSocket(server)
	}
	_, _ = io.Copy(client, replies) // Any error ends the WebSocket.
	select {
	case text := <-refused:
		// A judged WebSocket carries a secret, whose filter passes on only whole frames.
		refuseMessage(client, text)
		sender.Wait()
		_ = client.SetReadDeadline(time.Now().Add(discardTimeout)) // Closing on unread bytes would reset the connection.
		_, _ = io.Copy(io.Discard, buffered)
	default:
	}
	return nil
}

// judgeMessages passes on each of the client's messages that the policy allows, as one frame.
func (x *exchange) judgeMessages(ctx context.Context, server io.Writer, client net.Conn, from io.Reader) error {
	passControl := func(h ws.Header, r io.Reader) error {
		payload, err := io.ReadAll(r) // The reader has checked that it is at most 125 bytes.
		if err != nil {
			return err
		}
		x.config.Sent(x.conn.Host, uint64(len(payload)))
		return ws.WriteFrame(server, ws.MaskFrameInPlace(ws.NewFrame(h.OpCode, true, payload)))
	}
	messages := &wsutil.Reader{Source: from, State: ws.StateServerSide, OnIntermediate: passControl}
	for {
		h, err := messages.NextFrame()
		switch {
		case err != nil:
		case h.OpCode.IsControl():
			err = passControl(h, messages)
		default:
			err = x.judgeMessage(server, h, &message{x: x, ctx: ctx, client: client, first: h, Reader: messages})
		}
		if _, broken := errors.AsType[ws.ProtocolError](err); broken {
			return block(policy.MalformedHTTP, http.StatusForbidden, "it is not a valid WebSocket frame")
		} else if err != nil {
			return err
		}
	}
}

func (x *exchange) judgeMessage(server io.Writer, h ws.Header, m *message) error {
	defer func() { m.held.free() }()
	r := x.judged
	r.Message, r.Body = true, m
	if x.ruling = x.config.Policy().Judge(r); !x.ruling.Allowed {
		return x.refusedByRules()
	}
	if m.held == nil { // The rule has since become an allow rule, which reads nothing.
		if _, err := m.All(largeBodies); err != nil {
			return err
		}
	}
	x.config.Sent(x.conn.Host, uint64(len(m.held.data)))
	return ws.WriteFrame(server, ws.MaskFrameInPlace(ws.NewFrame(h.OpCode, true, m.held.data)))
}

// A message shows the policy one of the client's messages.
type message struct {
	io.Reader
	x      *exchange
	ctx    context.Context
	client net.Conn
	first  ws.Header
	held   *held
}

func (m *message) All(limit int) (_ []byte, err error) {
	if m.first.Length > int64(limit) {
		return nil, policy.ErrBodyTooLarge
	} else if m.first.Fin {
		limit = int(m.first.Length)
	}
	m.held, err = m.x.hold(m.ctx, m, limit, m.client.SetReadDeadline)
	return m.held.data, err
}

// refuseMessage sends an error in the form of OpenAI's, whose API alone has a judged WebSocket, and then closes.
func refuseMessage(client io.Writer, text string) {
	event, _ := json.Marshal(map[string]any{ // Strings and numbers always encode.
		"type": "error", "status": http.StatusForbidden, "error": map[string]string{"type": "invalid_request_error", "message": text},
	})
	_ = ws.WriteFrame(client, ws.NewTextFrame(event)) // The client may have gone.
	_ = ws.WriteFrame(client, ws.NewCloseFrame(ws.NewCloseFrameBody(ws.StatusPolicyViolation, "limabean blocked a message")))
}
