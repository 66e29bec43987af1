//go:build linux

package gateway

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httputil"
	"strings"
	"time"

	"github.com/miekg/dns"
	"golang.org/x/sys/unix"

	"github.com/limabean/limabean/test/internal/lab"
)

func pick[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

// payload returns bytes of a size near some buffer's or frame's.
func payload(random *rand.Rand) []byte {
	return randomBytes(pick(random, 1, 1400, 4090, 16380, 65530, 300_000) + random.IntN(12))
}

// digest keeps a failure's message short.
func digest(b []byte) string {
	return fmt.Sprintf("%d bytes, %.200q, %.6x", len(b), b, sha256.Sum256(b))
}

func (r route) lookups() (all []observation) {
	r.Zone.Set("allowed.test", allowedAddr)
	r.Zone.Add("r.allowed.test SRV 1 2 5432 db.allowed.test.", `r.allowed.test TXT "one" "two"`, "r.allowed.test MX 10 mail.allowed.test.",
		`r.allowed.test CAA 0 issue "ca.test"`, `r.allowed.test TYPE65280 \# 2 beef`, "r.allowed.test NS ns.allowed.test.",
		"r.allowed.test HTTPS 1 . alpn=h2", "r.allowed.test AAAA 2001:db8::10", "alias.allowed.test CNAME r.allowed.test.")
	codes := map[string]int{"refused.allowed.test.": dns.RcodeRefused, "servfail.allowed.test.": dns.RcodeServerFailure, "notimp.allowed.test.": dns.RcodeNotImplemented}
	r.Upstream.Edit(func(query, reply *dns.Msg) {
		if code, ok := codes[query.Question[0].Name]; ok {
			reply.Rcode = code
		}
	})
	for _, label := range []string{"", "r.", "alias.", "missing.", "refused.", "servfail.", "notimp."} {
		for _, qtype := range []uint16{dns.TypeA, dns.TypeAAAA, dns.TypeSRV, dns.TypeTXT, dns.TypeMX, dns.TypeCAA, dns.TypeNS, dns.TypeCNAME, dns.TypeHTTPS, 65280} {
			name := label + "allowed.test"
			all = append(all, observation{Case: fmt.Sprint(dns.Type(qtype), " of ", name), DNS: r.Guest.Query(name, qtype)})
		}
	}
	return all
}

// connect returns both ends of a new connection to l.
func (r route) connect(l *net.TCPListener) (client, server *net.TCPConn) {
	conn, err := r.Guest.Dial("tcp", l.Addr().(*net.TCPAddr).AddrPort())
	must(r.t, err)
	must(r.t, errors.Join(conn.SetDeadline(time.Now().Add(lab.Patience)), l.SetDeadline(time.Now().Add(lab.Patience))))
	server, err = l.AcceptTCP()
	must(r.t, err)
	must(r.t, server.SetDeadline(time.Now().Add(lab.Patience)))
	return conn.(*net.TCPConn), server
}

// reset resets conn once its peer has acknowledged all that was written.
func reset(conn *net.TCPConn) {
	raw, _ := conn.SyscallConn() // This fails only for a nil connection.
	for unsent, deadline := 1, time.Now().Add(lab.Patience); unsent > 0 && time.Now().Before(deadline); time.Sleep(time.Millisecond) {
		unsent = 0
		_ = raw.Control(func(fd uintptr) { unsent, _ = unix.IoctlGetInt(int(fd), unix.SIOCOUTQ) })
	}
	_ = conn.SetLinger(0)
	conn.Close()
}

// readToEnd describes all that r gives, and how it ends.
func readToEnd(r io.Reader) string {
	data, err := io.ReadAll(r)
	if errno, ok := errors.AsType[unix.Errno](err); ok {
		err = errno
	}
	return fmt.Sprint(digest(data), ", then ", err)
}

// streams has one end send and half-close. The other then replies, and closes or resets.
func (r route) streams() (all []observation) {
	l, random := r.Internet.Listen(at(allowedAddr, 9000)), rand.New(rand.NewPCG(1, 1))
	for n := range 24 {
		serverFirst, ending := n%2 == 0, []string{"a reply", "a reply and a reset", "a reset in place of the half-close"}[n%3]
		o := observation{Case: fmt.Sprintf("stream %d, the server first: %v, with %s", n, serverFirst, ending)}
		first, second := r.connect(l)
		firstSaw, secondSaw, opening, reply := &o.ToClient, &o.ToServer, payload(random), payload(random)
		if serverFirst {
			first, second, firstSaw, secondSaw = second, first, secondSaw, firstSaw
		}
		done := make(chan struct{})
		go func() {
			defer close(done)
			_, _ = first.Write(opening) // The other end sees any failure.
			if n%3 == 2 {
				reset(first)
				return
			}
			_ = first.CloseWrite()
			*firstSaw = readToEnd(first)
			first.Close()
		}()
		*secondSaw = readToEnd(second)
		if _, _ = second.Write(reply); n%3 == 1 {
			reset(second)
		}
		second.Close()
		<-done
		all = append(all, o)
	}
	return all
}

// A message is a parsed request or response.
type message struct {
	Line            string // the method, host and target, or the status code
	Header, Trailer http.Header
	Length          int64
	Body            string
	Failed          bool // It didn't arrive whole.
}

// The ways in which a server ends its reply.
const (
	withLength  = "a length"
	withChunks  = "chunks and a trailer"
	withClose   = "a close"
	cutShort    = "a length that it doesn't reach"
	chunksReset = "chunks and a reset"
	noReply     = "no reply"
)

func chunked(body []byte, last string) []byte {
	var out bytes.Buffer
	chunks := httputil.NewChunkedWriter(&out)
	_, _ = chunks.Write(body[:len(body)/2]) // A buffer takes all.
	_, _ = chunks.Write(body[len(body)/2:])
	return append(out.Bytes(), last...)
}

func someFields(random *rand.Rand, fields ...string) (text string) {
	for _, field := range fields {
		if random.IntN(3) == 0 {
			text += field + "\r\n"
		}
	}
	return text
}

func newRequest(random *rand.Rand, readOnly bool) (method string, raw []byte) {
	if method = pick(random, "GET", "GET", "GET", "HEAD", "OPTIONS", "POST", "PUT", "PATCH"); readOnly && method[0] == 'P' {
		method = "GET"
	}
	target := pick(random, "/", "/@scope%2fname", "/a//b/../c;d", "/x?b=2&a=1;c=%zz&&", "/%E2%82%ac.tar.gz?", "/a|b{c}")
	head := method + " " + target + " HTTP/1.1\r\nHost: allowed.test\r\n" + someFields(random,
		"User-Agent: tool/1.0 (x; y)", "accept-encoding: gzip", "X-Twice: 1\r\nx-twice: 2", "X-Empty:", `If-None-Match: W/"a,b"`, "Cookie: a=1; b=2",
		"X-Forwarded-For: 192.0.2.9", "Forwarded: for=192.0.2.9", "Connection: keep-alive", "X_Under: é", "X-Long: "+strings.Repeat("a", 6000))
	switch body := payload(random); {
	case method[0] != 'P':
		return method, []byte(head + "\r\n")
	case random.IntN(2) == 0:
		return method, append([]byte(head+"Transfer-Encoding: chunked\r\n\r\n"), chunked(body, "0\r\n\r\n")...)
	default:
		return method, append(fmt.Appendf(nil, "%sContent-Length: %d\r\n\r\n", head, len(body)), body...)
	}
}

func newResponse(random *rand.Rand, method string) (ending string, raw []byte) {
	status := pick(random, "200 OK", "200 Fine", "201 Created", "302 Found", "404 Not Found", "429 Slow Down", "503 Busy", "599 Odd")
	head, body := "HTTP/1.1 "+status+"\r\n"+someFields(random, "Date: Tue, 05 Jan 2027 10:00:00 GMT", "content-type: application/x-tar", `ETag: "abc"`,
		"Set-Cookie: a=1\r\nSet-Cookie: b=2", "Location: //elsewhere.test/%2f", "Keep-Alive: timeout=5", "Accept-Ranges: bytes", "Digest: sha-256=abc="), payload(random)
	if random.IntN(3) == 0 {
		var packed bytes.Buffer
		w := gzip.NewWriter(&packed)
		_, _ = w.Write(body) // A buffer takes all.
		w.Close()
		head, body = head+"Content-Encoding: gzip\r\n", packed.Bytes()
	}
	ending = pick(random, withLength, withLength, withLength, withChunks, withClose, cutShort, chunksReset, noReply)
	length := fmt.Sprintf("%sContent-Length: %d\r\n\r\n", head, len(body))
	switch {
	case method == "HEAD":
		return withLength, []byte(length)
	case ending == withLength:
		return ending, append([]byte(length), body...)
	case ending == cutShort:
		return ending, append([]byte(length), body[:len(body)/2]...)
	case ending == withChunks:
		return ending, append([]byte(head+"Transfer-Encoding: chunked\r\nTrailer: X-Sum\r\n\r\n"), chunked(body, "0\r\nX-Sum: 1\r\n\r\n")...)
	case ending == chunksReset:
		return ending, append([]byte(head+"Transfer-Encoding: chunked\r\n\r\n"), chunked(body, "")...)
	case ending == withClose:
		return ending, append([]byte(head+"\r\n"), body...)
	}
	return ending, nil
}

// finish reads a message's body. Of one that fails, only that is kept.
func (m message) finish(body io.Reader, trailer *http.Header) *message {
	data, err := io.ReadAll(body)
	if err != nil {
		return &message{Failed: true}
	}
	m.Body, m.Trailer = digest(data), *trailer
	return &m
}

// requests sends each request on a connection of its own, in TLS or plain.
func (r route) requests() (all []observation) {
	listeners := map[bool]*net.TCPListener{false: r.Internet.Listen(at(allowedAddr, 80)), true: r.Internet.Listen(at(allowedAddr, 443))}
	random := rand.New(rand.NewPCG(1, 2))
	for n := range 80 {
		secure := n%3 > 0
		method, request := newRequest(random, r.readOnly)
		ending, response := newResponse(random, method)
		o := observation{Case: fmt.Sprintf("request %d, a %s, in TLS: %v, with %s", n, method, secure, ending), Request: &message{Failed: true}, Response: &message{Failed: true}}
		served := make(chan struct{})
		go func() {
			defer close(served)
			r.serveRequest(listeners[secure], secure, &o, ending, response)
		}()
		conn, err := r.Guest.Dial("tcp", listeners[secure].Addr().(*net.TCPAddr).AddrPort())
		must(r.t, err)
		must(r.t, conn.SetDeadline(time.Now().Add(lab.Patience)))
		if secure {
			conn = tls.Client(conn, r.tls)
		}
		var read bytes.Buffer
		_, _ = conn.Write(request) // The server sees any failure.
		if res, err := http.ReadResponse(bufio.NewReader(io.TeeReader(conn, &read)), &http.Request{Method: method}); err == nil {
			o.Response = message{Line: fmt.Sprint(res.StatusCode), Header: res.Header, Length: res.ContentLength}.finish(res.Body, &res.Trailer)
			res.Body.Close()
		}
		o.ToClient = digest(read.Bytes())
		conn.Close()
		<-served
		all = append(all, o)
	}
	return all
}

func (r route) serveRequest(l *net.TCPListener, secure bool, o *observation, ending string, response []byte) {
	_ = l.SetDeadline(time.Now().Add(lab.Patience)) // Accept fails too.
	tcp, err := l.AcceptTCP()
	if err != nil {
		return
	}
	var conn net.Conn = tcp
	if _ = tcp.SetDeadline(time.Now().Add(lab.Patience)); secure {
		conn = tls.Server(tcp, lab.ServerTLS(r.t))
	}
	defer conn.Close()
	var read bytes.Buffer
	req, err := http.ReadRequest(bufio.NewReader(io.TeeReader(conn, &read)))
	if err != nil {
		return
	}
	o.Request = message{Line: req.Method + " " + req.Host + " " + req.RequestURI, Header: req.Header, Length: req.ContentLength}.finish(req.Body, &req.Trailer)
	o.ToServer = digest(read.Bytes())
	if _, _ = conn.Write(response); ending == chunksReset {
		reset(tcp)
	}
}
