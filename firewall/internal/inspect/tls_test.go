package inspect

import (
	"bytes"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"slices"
	"strings"
	"testing"

	"github.com/limabean/limabean/policy"
)

// vector prefixes s with its length in size bytes.
func vector(size int, s string) string {
	n := len(s)
	return string([]byte{byte(n >> 16), byte(n >> 8), byte(n)}[3-size:]) + s
}

func record(kind byte, payload string) string {
	return string([]byte{kind, 3, 1}) + vector(2, payload)
}

// records splits a handshake message over records of a size.
func records(message string, size int) (out string) {
	for part := range slices.Chunk([]byte(message), size) {
		out += record(recordHandshake, string(part))
	}
	return out
}

func nameExtension(names ...string) string {
	list := ""
	for _, name := range names {
		list += "\x00" + vector(2, name)
	}
	return "\x00\x00" + vector(2, vector(2, list))
}

const helloStart = "\x03\x03" + "0123456789abcdef0123456789abcdef" + "\x00" + "\x00\x02\x13\x01" + "\x01\x00"

func helloMessage(extensions ...string) string {
	return "\x01" + vector(3, helloStart+vector(2, strings.Join(extensions, "")))
}

func hello(extensions ...string) string { return records(helloMessage(extensions...), maxRecordLen) }

func padding(n int) string { return "\x00\x15" + vector(2, strings.Repeat("\x00", n)) }

func serverHello(random string) string {
	return record(recordHandshake, "\x02"+vector(3, "\x03\x03"+random+"\x00\x13\x01\x00\x00\x00"))
}

var (
	goodHello    = hello(nameExtension("good.test"))
	evilHello    = hello(nameExtension("evil.test"))
	retryRequest = serverHello(string(retryRandom[:]))
	cipherChange = record(recordChangeCipherSpec, "\x01")
)

// tape is a connection that reads what it was given and keeps what is written.
type tape struct {
	net.Conn
	in  io.Reader
	out bytes.Buffer
}

func (t *tape) Read(b []byte) (int, error)  { return t.in.Read(b) }
func (t *tape) Write(b []byte) (int, error) { return t.out.Write(b) }

// realHello is what crypto/tls sends first.
func realHello(name string) string {
	conn := &tape{in: strings.NewReader("")}
	_ = tls.Client(conn, &tls.Config{ServerName: name}).Handshake() // fails, with no server
	return conn.out.String()
}

func hellos() map[string]struct {
	sent   string
	reason policy.Reason
} {
	good := helloMessage(nameExtension("good.test"))
	return map[string]struct {
		sent   string
		reason policy.Reason
	}{
		"real":                   {realHello("www.good.test"), ""},
		"real, unlisted":         {realHello("evil.test"), policy.NotListed},
		"real, to an address":    {realHello("198.51.100.1"), policy.NoServerName},
		"capitals and a dot":     {hello(nameExtension("GOOD.test.")), ""},
		"a byte a record":        {records(good, 1), ""},
		"unlisted, split":        {records(helloMessage(nameExtension("evil.test")), 3), policy.NotListed},
		"name after a record":    {hello(padding(17000), nameExtension("good.test")), ""},
		"allowed name as prefix": {hello(nameExtension("good.test.evil.test")), policy.NotListed},
		"allowed name as suffix": {hello(nameExtension("notgood.test")), policy.NotListed},
		"no extensions":          {record(recordHandshake, "\x01"+vector(3, helloStart)), policy.NoServerName},
		"no name":                {hello(padding(4)), policy.NoServerName},
		"empty name":             {hello(nameExtension("")), policy.NoServerName},
		"address as name":        {hello(nameExtension("198.51.100.1")), policy.NoServerName},
		"NUL in name":            {hello(nameExtension("evil.test\x00.good.test")), policy.NoServerName},
		"space in name":          {hello(nameExtension("evil.test .good.test")), policy.NoServerName},
		"port in name":           {hello(nameExtension("evil.test:443.good.test")), policy.NoServerName},
		"slash in name":          {hello(nameExtension("evil.test/.good.test")), policy.NoServerName},
		"wildcard":               {hello(nameExtension("*.good.test")), policy.NoServerName},
		"not ASCII":              {hello(nameExtension("ｇood.test")), policy.NoServerName},
		"two names":              {hello(nameExtension("good.test", "evil.test")), policy.MalformedTLS},
		"two extensions":         {hello(nameExtension("good.test"), nameExtension("evil.test")), policy.MalformedTLS},
		"other name type":        {hello("\x00\x00" + vector(2, vector(2, "\x01"+vector(2, "good.test")))), policy.MalformedTLS},
		"bytes after extensions": {records("\x01"+vector(3, good[4:]+nameExtension("evil.test")), 999), policy.MalformedTLS},
		"two in one record":      {record(recordHandshake, good+helloMessage(nameExtension("evil.test"))), policy.MalformedTLS},
		"warning first":          {record(recordAlert, "\x01\x5a") + evilHello, policy.MalformedTLS},
		"warning of version 0":   {"\x15\x00\x00\x00\x02\x01\x5a" + evilHello, policy.MalformedTLS},
		"warning inside":         {records(good[:9], 9) + record(recordAlert, "\x01\x5a") + records(good[9:], 999), policy.MalformedTLS},
		"cipher change first":    {cipherChange + evilHello, policy.MalformedTLS},
		"empty record first":     {record(recordHandshake, "") + evilHello, policy.MalformedTLS},
		"empty, of version 0":    {"\x17\x00\x00\x00\x00" + evilHello, policy.MalformedTLS},
		"record of version 2":    {"\x16\x02" + evilHello[2:], policy.MalformedTLS},
		"oversized record":       {record(recordHandshake, helloMessage(padding(17000))), policy.MalformedTLS},
		"oversized hello":        {record(recordHandshake, "\x01\x10\x00\x00"), policy.OpeningTooLarge},
		"SSLv2":                  {"\x80\x2e\x01\x03\x03\x00\x15\x00\x00\x00\x10", policy.NoServerName},
	}
}

func TestHelloPassesWholeOrNotAtAll(t *testing.T) {
	for name, c := range hellos() {
		everyWay(t, name, func(r *relay) {
			if r.client(c.sent); c.reason == "" {
				r.want(c.sent, "")
			} else {
				r.want("", c.reason)
			}
		})
	}
}

func TestHelloLimits(t *testing.T) {
	newRelay(t, 25, 0).client(goodHello).want("", policy.PortNotAllowed)
	newRelay(t, 8443, 0).client(goodHello[:20]).clientCloses().want("", policy.NoServerName)
	newRelay(t, 8443, 0).client(records(helloMessage(padding(11000)), 1)).want("", policy.OpeningTooLarge)
}

func TestSecondHello(t *testing.T) {
	early := record(23, "early data")
	accepted := serverHello(strings.Repeat("r", randomLen))
	everyWay(t, "same name", func(r *relay) {
		r.client(goodHello).server(retryRequest+cipherChange).client(cipherChange+goodHello+"anything").
			want(goodHello+cipherChange+goodHello+"anything", "")
	})
	everyWay(t, "other name", func(r *relay) {
		r.client(goodHello).server(retryRequest).client(evilHello).want(goodHello, policy.NotListed)
	})
	everyWay(t, "sent before it is asked for, behind other records", func(r *relay) {
		r.client(goodHello+cipherChange+early+evilHello).want(goodHello+cipherChange+early, "")
		r.server(retryRequest).want(goodHello+cipherChange+early, policy.NotListed)
	})
	everyWay(t, "asked for in small records, after a warning", func(r *relay) {
		r.client(goodHello).server(record(recordAlert, "\x01\x70")+records(retryRequest[recordHeaderLen:], 8)).
			client(evilHello).want(goodHello, policy.NotListed)
	})
	everyWay(t, "not asked for", func(r *relay) {
		finished := record(recordHandshake, "\x01 by chance, since it is encrypted")
		r.client(goodHello).server(accepted+"rest").client(cipherChange+finished).want(goodHello+cipherChange+finished, "")
		if got := string(r.down.passed); got != accepted+"rest" {
			r.t.Errorf("the client got %q", got)
		}
	})
}

// FuzzHello shows whatever passes to crypto/tls, which must find in it either
// no hello or an allowed name, however the bytes were split.
func FuzzHello(f *testing.F) {
	for _, c := range hellos() {
		if len(c.sent) < 4096 {
			f.Add([]byte(c.sent), uint8(0))
			f.Add([]byte(c.sent), uint8(2))
		}
	}
	f.Fuzz(func(t *testing.T, sent []byte, piece uint8) {
		r := newRelay(t, 8443, int(piece)).client(string(sent)).clientCloses()
		config := &tls.Config{GetConfigForClient: func(h *tls.ClientHelloInfo) (*tls.Config, error) {
			if !allowed(h.ServerName) {
				t.Errorf("the server was asked for %q", h.ServerName)
			}
			return nil, errors.New("seen enough")
		}}
		_ = tls.Server(&tape{in: bytes.NewReader(r.up.passed)}, config).Handshake()
	})
}

func allowed(host string) bool {
	return strings.HasSuffix("."+strings.TrimSuffix(strings.ToLower(host), "."), ".good.test")
}
