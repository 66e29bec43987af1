//go:build linux

package resolver

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"syscall"
	"time"

	"github.com/miekg/dns"
)

const (
	// tcpTimeout leaves time for another server if one's TCP port is silent.
	tcpTimeout = 2 * time.Second
	// maxTCPExchanges bounds the memory of responses, which may be 64 KiB each.
	maxTCPExchanges = 64
)

// An exchange is one question put to one server, with a random ID and from a
// random port of its own (RFC 5452 section 9.2).
type exchange struct {
	upstream *upstream
	index    int // of the server
	question question
	socket   *socket
	query    []byte // in socket's memory
}

// send starts an exchange. The caller returns its socket to the pool.
func (u *upstream) send(index int, q question) (exchange, error) {
	s, err := u.sockets.get(u.servers[index])
	if err != nil {
		return exchange{}, err
	}
	query, err := appendQuery(s.out[:0], randomID(), q, maxUDPSize)
	if err == nil {
		err = s.send(query)
	}
	if err != nil {
		u.sockets.put(s)
		return exchange{}, err
	}
	return exchange{upstream: u, index: index, question: q, socket: s, query: query}, nil
}

func randomID() uint16 {
	var id [2]byte
	_, _ = rand.Read(id[:]) // never fails
	return be.Uint16(id[:])
}

// poll listens for one turn. Packets that are no response to the query are
// ignored. If the error is os.ErrDeadlineExceeded, a response may still come.
func (e *exchange) poll(ctx context.Context, now, deadline time.Time) (response, error) {
	if err := e.socket.setDeadline(now.Add(turn)); err != nil {
		return response{}, err
	}
	for {
		packet, err := e.socket.receive()
		switch {
		case err != nil:
			return response{}, err
		case !isResponseTo(e.query, packet):
			continue
		case readHeader(packet).flags&flagTruncated == 0 && len(packet) <= maxUDPSize:
			return readResponse(e.question, e.query, packet)
		}
		resp, err := e.overTCP(ctx, deadline)
		if err != nil {
			// Not wrapped: a time-out here is final.
			return response{}, errors.New("over TCP: " + err.Error())
		}
		return resp, nil
	}
}

// overTCP asks again on a connection of its own, since some servers close it
// after one query.
func (e *exchange) overTCP(ctx context.Context, deadline time.Time) (response, error) {
	ctx, cancel := context.WithTimeout(ctx, min(tcpTimeout, time.Until(deadline)))
	defer cancel()
	pool := e.upstream.sockets
	if err := pool.tcp.Acquire(ctx, 1); err != nil {
		return response{}, err
	}
	defer pool.tcp.Release(1)
	dialer := net.Dialer{Control: func(_, _ string, raw syscall.RawConn) error { return pool.prepare(raw) }}
	tcp, err := dialer.DialContext(ctx, "tcp", e.upstream.servers[e.index].String())
	if err != nil {
		return response{}, err
	}
	defer tcp.Close()
	defer context.AfterFunc(ctx, func() { _ = tcp.Close() })()

	// Lima's vz driver cuts even a TCP response to the advertised size.
	query, err := appendQuery(nil, randomID(), e.question, dns.MaxMsgSize)
	if err != nil {
		return response{}, err
	}
	conn := dns.Conn{Conn: tcp}
	if _, err := conn.Write(query); err != nil {
		return response{}, err
	}
	packet, err := conn.ReadMsgHeader(nil)
	if err != nil {
		return response{}, err
	}
	if !isResponseTo(query, packet) {
		return response{}, fmt.Errorf("the response is not for %q", e.question.name)
	}
	return readResponse(e.question, query, packet)
}
