package inspect

import (
	"bufio"
	"bytes"
	"cmp"
	"net/http"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/net/http/httpguts"

	"github.com/limabean/limabean/policy"
)

var crlf = []byte("\r\n")

var readers = sync.Pool{New: func() any { return bufio.NewReader(nil) }}

// parse runs one of net/http's parsers on a head. The result's Body is unusable.
func parse[T any](head []byte, read func(*bufio.Reader) (T, error)) (T, error) {
	r := readers.Get().(*bufio.Reader)
	defer readers.Put(r)
	r.Reset(bytes.NewReader(head))
	return read(r)
}

func parseResponse(head []byte) (*http.Response, error) {
	return parse(head, func(r *bufio.Reader) (*http.Response, error) { return http.ReadResponse(r, nil) })
}

// A request is a head that has passed.
type request struct {
	exchange
	size     int // of the head; 0 if it isn't all there
	body     body
	expects  bool // has an Expect field
	bodyless bool // its method gives a body no meaning
}

// checkRequest judges the request head that follows b's blank lines. Its names
// are judged before its form, since a blocked name is the more useful thing to be told.
func checkRequest(s *Stream, b []byte) (request, *Refusal) {
	if s.up.line == s.up.blank {
		line := s.up.nextLine(b)
		if line == nil {
			return request{}, nil
		}
		if refusal := checkVersion(bytes.TrimSuffix(line[:len(line)-1], []byte("\r"))); refusal != nil {
			return request{}, refusal
		}
	}
	end := s.up.headEnd(b)
	if end == 0 {
		return request{}, nil
	}
	head := b[s.up.blank:end]
	line, _, _ := bytes.Cut(head, []byte("\n"))
	req, err := parse(head, http.ReadRequest)
	if err != nil {
		return request{}, badHTTP("the head is invalid or ambiguous")
	}
	fields := scanFields(head[len(line)+1:])
	tunnel, refusal := checkHosts(s, req, fields)
	if refusal != nil {
		return request{}, refusal
	}
	switch {
	case fields.fault != "":
		return request{}, badHTTP(fields.fault)
	case !bytes.HasSuffix(line, []byte("\r")):
		return request{}, badHTTP(faultLineEnd)
	case miscased(req.Method, http.MethodHead), miscased(req.Method, http.MethodConnect):
		return request{}, badHTTP("servers differ on whether this method's response has a body")
	case fields.framings > 1, fields.coded && len(req.TransferEncoding) == 0:
		return request{}, badHTTP(faultLength)
	}
	return request{
		exchange: exchange{
			head:       req.Method == http.MethodHead,
			tunnel:     tunnel,
			upgrade:    req.Header.Get("Upgrade") != "",
			hidesNames: carriesHosts(req.Header),
		},
		size:     len(head),
		body:     body{chunked: fields.coded, left: max(req.ContentLength, 0)},
		expects:  req.Header["Expect"] != nil,
		bodyless: !takesBody(req.Method),
	}, nil
}

func miscased(method, standard string) bool {
	return method != standard && strings.EqualFold(method, standard)
}

func takesBody(method string) bool {
	return method == http.MethodPost || method == http.MethodPut || method == http.MethodPatch
}

// checkVersion needs only the request line, which is all that HTTP/0.9 sends.
func checkVersion(line []byte) *Refusal {
	switch string(line[bytes.LastIndexByte(line, ' ')+1:]) {
	case "HTTP/1.1", "HTTP/1.0":
		return nil
	}
	return badHTTP("not an HTTP/1.0 or HTTP/1.1 request line")
}

// checkHosts judges both the target's host and the Host field, since servers
// differ on which one counts. It returns what a CONNECT asks for.
//
// A target with a host is meant for a proxy, so it is judged on the port that
// the proxy will connect to.
func checkHosts(s *Stream, req *http.Request, f fields) (tunnel Use, refusal *Refusal) {
	var host string
	var port uint16
	target := req.RequestURI
	scheme, rest, _ := strings.Cut(target, "://")
	switch scheme = strings.ToLower(scheme); {
	case req.Method == http.MethodConnect:
		if host, port = splitAuthority(target); port == 0 {
			return tunnel, badHTTP("CONNECT needs a host and a port")
		}
		name, _ := hostName(host) // check refuses an invalid one.
		tunnel, refusal = Use{Name: policy.Name(strings.Clone(string(name))), Port: port}, s.check(host, port)
	case strings.HasPrefix(target, "/"), target == "*":
		f.hasHost = true // A missing field is refused as an empty one.
	case defaultPorts[scheme] != 0:
		if end := strings.IndexAny(rest, "/?"); end >= 0 {
			rest = rest[:end]
		}
		host, port = splitAuthority(rest)
		port = cmp.Or(port, defaultPorts[scheme])
		// A web server takes such a target too, and ignores its port.
		if refusal = s.check(host, port); refusal == nil && WebPort(s.port) {
			refusal = s.check(host, s.port)
		}
	default:
		return tunnel, badHTTP("the target is neither a path nor an http URL")
	}
	if field, _ := splitAuthority(f.host); refusal == nil && f.hasHost && (host == "" || !strings.EqualFold(field, host)) {
		refusal = s.check(field, s.port)
	}
	return tunnel, refusal
}

var defaultPorts = map[string]uint16{"http": 80, "https": 443}

// splitAuthority takes off a valid port. Anything else, such as a user name,
// stays in host, where it makes an invalid name.
func splitAuthority(authority string) (host string, port uint16) {
	host, digits, _ := strings.Cut(authority, ":")
	n, err := strconv.ParseUint(digits, 10, 16)
	if err != nil && digits != "" {
		return authority, 0
	}
	return host, uint16(n)
}

// carriesHosts reports whether an Upgrade field offers a protocol in which the
// client could go on to name other hosts.
func carriesHosts(h http.Header) bool {
	for _, value := range h["Upgrade"] {
		for offer := range strings.SplitSeq(strings.ToLower(value), ",") {
			name, _, _ := strings.Cut(strings.TrimSpace(offer), "/")
			if strings.Contains(offer, "h2") || name == "http" || name == "tls" {
				return true
			}
		}
	}
	return false
}

const (
	faultLineEnd = "a line does not end in CRLF"
	faultLength  = "the body's length is ambiguous"
)

// fields is what net/http forgives in a head, or drops from it.
type fields struct {
	host     string
	hasHost  bool
	framings int    // Content-Length and Transfer-Encoding fields
	coded    bool   // one is Transfer-Encoding
	fault    string // why servers could read them differently, if so
}

// scanFields reads whole field lines.
func scanFields(lines []byte) (f fields) {
	for line := range strings.Lines(string(lines)) {
		if !strings.HasSuffix(line, "\r\n") {
			f.fault = faultLineEnd
		}
		line = strings.TrimSuffix(strings.TrimSuffix(line, "\n"), "\r")
		if line == "" {
			break
		}
		name, value, ok := strings.Cut(line, ":")
		if !ok || !httpguts.ValidHeaderFieldName(name) || !httpguts.ValidHeaderFieldValue(value) {
			f.fault = "a field is folded or invalid"
		}
		value = strings.Trim(value, " \t")
		switch strings.ToLower(name) {
		case "host":
			f.host, f.hasHost = value, true
		case "transfer-encoding":
			f.framings++
			f.coded = true
		case "content-length":
			f.framings++
			if value == "" || len(value) > 1 && value[0] == '0' { // octal, to some
				f.fault = faultLength
			}
		case "content_length", "transfer_encoding":
			f.fault = faultLength
		}
	}
	return f
}
