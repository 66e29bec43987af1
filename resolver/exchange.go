package resolver

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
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
	upstream *servers
	index    int // of the server
	question question
	socket   *socket
	query    []byte // in socket's memory
}

// send starts an exchange. The caller returns its socket to the dialer.
func (u *servers) send(ctx context.Context, index int, q question) (exchange, error) {
	s, err := u.dialer.get(ctx, u.addrs[index])
	if err != nil {
		return exchange{}, err
	}
	query, err := appendQuery(s.out[:0], randomID(), q, maxUDPSize)
	if err == nil {
		_, err = s.Write(query)
	}
	if err != nil {
		u.dialer.put(s)
		return exchange{}, err
	}
	return exchange{upstream: u, index: index, question: q, socket: s, query: query}, nil
}

func randomID() uint16 {
	var id [2]byte
	_, _ = rand.Read(id[:]) // never fails
	return be.Uint16(id[:])
}

// poll reads for pollTime. Packets that are no response to the query are
// ignored. If the error is os.ErrDeadlineExceeded, a response may still come.
func (e *exchange) poll(ctx context.Context, now, deadline time.Time) (response, error) {
	if err := e.socket.SetReadDeadline(now.Add(pollTime)); err != nil {
		return response{}, err
	}
	for {
		n, err := e.socket.Read(e.socket.in[:])
		packet := e.socket.in[:n]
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
			// Not wrapped: a timeout here is final.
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
	d := e.upstream.dialer
	if err := d.tcp.Acquire(ctx, 1); err != nil {
		return response{}, err
	}
	defer d.tcp.Release(1)
	tcp, err := d.DialContext(ctx, "tcp", e.upstream.addrs[e.index].String())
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
