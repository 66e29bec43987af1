package proxy

import (
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"

	"github.com/limabean/limabean/policy"
)

// publicAgents are the hosts that publish the whole of each request's User-Agent, in their statistics.
var publicAgents = []policy.Name{"files.pythonhosted.org", "pypi.org"}

// applyRules is the rules step. It asks the policy for its verdict, and leaves
// the request so that the server gets what was judged and nothing more.
func (x *exchange) applyRules() error {
	r, p := x.r, x.config.Policy()
	x.judged = policy.Request{
		Name: x.conn.Host, Port: x.conn.Dest.Port(), Addr: x.conn.Dest.Addr(),
		Method: r.Method, URI: x.uri, Header: r.Header, Secret: x.judged.Secret,
	}
	var body *judgedBody
	if x.body != nil {
		body = &judgedBody{x: x}
		x.judged.Body = body
		defer body.dropDecoded()
	}
	switch x.ruling = p.Judge(x.judged); {
	case x.ruling.TryGET:
		return block(x.ruling.Reason, http.StatusMethodNotAllowed, "%s", x.ruling.Detail)
	case !x.ruling.Allowed:
		return x.refusedByRules()
	case !x.ruling.ReadOnly():
		return nil
	}

	if !x.ruling.WebSocket {
		delete(r.Header, "Connection")
		delete(r.Header, "Upgrade")
	}
	if x.ruling.WebSocket || x.ruling.Push != nil {
		x.judged.Header = r.Header.Clone() // It is judged again, and must stay as the client sent it.
	}
	if agent := r.Header.Get("User-Agent"); agent != "" && slices.Contains(publicAgents, x.conn.Host) {
		word, _, _ := strings.Cut(strings.ReplaceAll(agent, "\t", " "), " ")
		r.Header.Set("User-Agent", word[:min(len(word), maxAgent)])
	}
	delete(r.Header, "Expect") // The client has been told to go on.
	switch {
	case x.held != nil:
		x.body, r.ContentLength = x.held, int64(len(x.held.data))
		if r.ContentLength == 0 {
			x.body = nil
		}
	case body != nil:
		x.body = io.MultiReader(bytes.NewReader(body.start), &pack{x: x, rest: x.body, commands: body.start, policy: p})
	}
	return nil
}

// maxAgent is room for a program's name and version.
const maxAgent = 32

func (x *exchange) refusedByRules() *refusal {
	if x.ruling.Detail == "" {
		x.ruling.Detail = "the policy has changed since this connection began"
	}
	return block(x.ruling.Reason, http.StatusForbidden, "%s", x.ruling.Detail)
}

// countSent adds the request to its host's count, if a read or push rule passed it.
func (x *exchange) countSent() {
	if !x.ruling.ReadOnly() {
		return
	}
	size := len(x.r.Method) + len(x.uri) + len(x.r.Host)
	for name, values := range x.r.Header {
		for _, value := range values {
			size += len(name) + len(value)
		}
	}
	if x.upload != nil {
		size += int(x.upload.size.Load())
	}
	x.config.Sent(x.conn.Host, uint64(size))
}

// A judgedBody shows the policy a request's body, and keeps what it has shown.
type judgedBody struct {
	x        *exchange
	start    []byte // what Read has given
	decoded  *held
	decoding bool // It holds the budget's lock for a decoded copy.
}

// pushMemory holds the most commands that the policy reads of a push, both as they came and parsed.
const pushMemory = 4 << 20

func (b *judgedBody) Read(p []byte) (n int, err error) {
	if x := b.x; x.reserved == 0 && len(b.start)+len(p) > smallBody {
		if x.reserved, err = x.reserve(x.r.Context(), pushMemory); err != nil {
			return 0, err
		}
	}
	n, err = b.x.body.Read(p)
	b.start = append(b.start, p[:n]...)
	return n, err
}

func (b *judgedBody) All(limit int) (_ []byte, err error) {
	x, size := b.x, limit
	if x.r.ContentLength > int64(limit) {
		return nil, policy.ErrBodyTooLarge
	} else if x.r.ContentLength > 0 {
		size = int(x.r.ContentLength)
	}
	coding := strings.ToLower(strings.Join(x.r.Header["Content-Encoding"], ","))
	if coding != "" && coding != "identity" && coding != "gzip" {
		return nil, errors.New("the only content coding that the gateway undoes is gzip")
	}
	x.held, err = x.hold(x.r.Context(), x.body, size, http.NewResponseController(x.w).SetReadDeadline)
	switch {
	case errors.Is(err, policy.ErrBodyTooLarge):
		return nil, err
	case err != nil:
		return nil, errors.New("it did not arrive whole and in time")
	case coding != "gzip":
		return x.held.data, nil
	}

	// Some servers read only the first of several gzip members, so there may be only one.
	compressed := bytes.NewReader(x.held.data)
	room := min(limit, max(0, maxWithDecoded-len(x.held.data)))
	z, err := gzip.NewReader(compressed)
	if err == nil {
		z.Multistream(false)
		b.decoded, err = readAll(z, room, func() error {
			x.memory.decoding.Lock()
			b.decoding = true
			return nil
		})
	}
	switch {
	case errors.Is(err, policy.ErrBodyTooLarge) && room < limit:
		return nil, fmt.Errorf("it and its decoded copy are over %d MiB together, so send it uncompressed", maxWithDecoded>>20)
	case errors.Is(err, policy.ErrBodyTooLarge):
		return nil, err
	case err != nil || compressed.Len() > 0:
		return nil, errors.New("it is not one gzip stream")
	}
	return b.decoded.data, nil
}

func (b *judgedBody) dropDecoded() {
	if b.decoded.free(); b.decoding {
		b.x.memory.decoding.Unlock()
	}
}

// A knownBody is a body that is already in memory.
type knownBody struct {
	io.Reader
	data []byte
}

func known(data []byte) knownBody { return knownBody{bytes.NewReader(data), data} }

func (b knownBody) All(limit int) ([]byte, error) {
	if len(b.data) > limit {
		return nil, policy.ErrBodyTooLarge
	}
	return b.data, nil
}
