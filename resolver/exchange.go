package resolver

import (
	"context"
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
	id       uint16
}

// send starts an exchange. The caller returns its socket to the dialer.
func (u *servers) send(ctx context.Context, index int, q question) (exchange, error) {
	s, err := u.dialer.get(ctx, u.addrs[index])
	if err != nil {
		return exchange{}, err
	}
	e := exchange{upstream: u, index: index, question: q, socket: s}
	query, err := e.newQuery(s.buffer[:], maxUDPSize)
	if err == nil {
		_, err = s.Write(query)
	}
	if err != nil {
		u.dialer.put(s)
	}
	return e, err
}

// newQuery packs the question with a new ID. Nothing of the client's message is in it.
func (e *exchange) newQuery(buffer []byte, udpSize uint16) ([]byte, error) {
	var m dns.Msg
	// A Name's escapes are those of a zone file, which miekg/dns reads.
	m.SetQuestion(string(e.question.name)+".", e.question.qtype).SetEdns0(udpSize, false)
	e.id = m.Id
	return m.PackBuffer(buffer)
}

// isAnsweredBy reports whether m has the query's ID and question (RFC 5452 section 9.1).
func (e *exchange) isAnsweredBy(m *dns.Msg) bool {
	return m.Id == e.id && m.Response && m.Opcode == dns.OpcodeQuery && len(m.Question) == 1 &&
		m.Question[0].Qclass == dns.ClassINET && e.question == question{nameOf(m.Question[0].Name), m.Question[0].Qtype}
}

// poll reads for pollTime. Packets that are no response to the query are
// ignored. If the error is os.ErrDeadlineExceeded, a response may still come.
func (e *exchange) poll(ctx context.Context, now, deadline time.Time) (response, error) {
	if err := e.socket.SetReadDeadline(now.Add(pollTime)); err != nil {
		return response{}, err
	}
	for {
		n, err := e.socket.Read(e.socket.buffer[:])
		if err != nil {
			return response{}, err
		}
		var m dns.Msg
		switch err := m.Unpack(e.socket.buffer[:n]); {
		case !e.isAnsweredBy(&m):
			continue
		case m.Truncated || n > maxUDPSize:
		case err != nil:
			return response{}, fmt.Errorf("malformed response: %w", err)
		default:
			return readResponse(e.question, &m)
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
	query, err := e.newQuery(nil, dns.MaxMsgSize)
	if err != nil {
		return response{}, err
	}
	conn := dns.Conn{Conn: tcp}
	if _, err := conn.Write(query); err != nil {
		return response{}, err
	}
	m, err := conn.ReadMsg()
	if err != nil {
		return response{}, err
	}
	if !e.isAnsweredBy(m) {
		return response{}, fmt.Errorf("the response is not for %q", e.question.name)
	}
	return readResponse(e.question, m)
}
