package inspect

import (
	"bytes"
	"strings"
	"testing"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"

	"github.com/limabean/limabean/policy"
)

func frame(kind http2.FrameType, flags http2.Flags, stream uint32, payload string) string {
	var b bytes.Buffer
	_ = http2.NewFramer(&b, nil).WriteRawFrame(kind, flags, stream, []byte(payload))
	return b.String()
}

var (
	settings = frame(http2.FrameSettings, 0, 0, "\x00\x04\x00\x01\x00\x00")
	preface  = http2.ClientPreface + settings
)

// An encoder makes one client's header blocks, which share a header table.
type encoder struct {
	*hpack.Encoder
	out bytes.Buffer
}

func newEncoder() *encoder {
	e := &encoder{}
	e.Encoder = hpack.NewEncoder(&e.out)
	return e
}

func (e *encoder) block(fields ...string) string {
	e.out.Reset()
	for i := 0; i < len(fields); i += 2 {
		_ = e.WriteField(hpack.HeaderField{Name: fields[i], Value: fields[i+1]})
	}
	return e.out.String()
}

func (e *encoder) headers(stream uint32, fields ...string) string {
	return frame(http2.FrameHeaders, http2.FlagHeadersEndHeaders, stream, e.block(fields...))
}

func get(host string, more ...string) []string {
	return append([]string{":method", "GET", ":scheme", "http", ":path", "/", ":authority", host}, more...)
}

// http2Cases returns what a client sends after a first request for good.test,
// and why that is refused, if it is.
func http2Cases() (first string, cases map[string]struct {
	sent   string
	reason policy.Reason
}) {
	next := func() *encoder {
		e := newEncoder()
		first = e.headers(1, get("good.test:4317", "x", "evil.test")...)
		return e
	}
	split := func(block string) string {
		return frame(http2.FrameHeaders, 0, 3, block[:2]) + frame(http2.FrameContinuation, http2.FlagContinuationEndHeaders, 3, block[2:])
	}
	cases = map[string]struct {
		sent   string
		reason policy.Reason
	}{
		"indexed":          {next().headers(3, get("good.test:4317")...), ""},
		"continued":        {split(next().block(get("a.good.test")...)), ""},
		"body, trailers":   {frame(http2.FrameData, 0, 1, evilGet) + next().headers(1, "sum", "1"), ""},
		"WebSocket":        {next().headers(3, ":method", "CONNECT", ":protocol", "websocket", ":scheme", "http", ":path", "/", ":authority", "good.test"), ""},
		"unlisted":         {next().headers(3, get("evil.test")...), policy.NotListed},
		"unlisted, split":  {split(next().block(get("evil.test")...)), policy.NotListed},
		"unlisted Host":    {next().headers(3, get("good.test", "host", "evil.test")...), policy.NotListed},
		"Host as trailer":  {next().headers(1, "host", "evil.test"), policy.NotListed},
		"an old stream":    {next().headers(1, get("evil.test")...), policy.NotListed},
		"no authority":     {next().headers(3, get("")[:6]...), policy.NoServerName},
		"no pseudo-fields": {next().headers(3, "a", "b"), policy.NoServerName},
		"two authorities":  {next().headers(3, get("good.test", ":authority", "evil.test")...), policy.MalformedHTTP},
		"upper case":       {next().headers(3, get("good.test", "Host", "evil.test")...), policy.MalformedHTTP},
		"line break":       {next().headers(3, get("good.test", "a", "b\r\nHost: evil.test")...), policy.MalformedHTTP},
		"URL as path":      {next().headers(3, ":method", "GET", ":scheme", "http", ":path", "http://evil.test/", ":authority", "good.test"), policy.MalformedHTTP},
		"URL as scheme":    {next().headers(3, ":method", "GET", ":scheme", "http://evil.test/?", ":path", "/", ":authority", "good.test"), policy.MalformedHTTP},
		"tunnel":           {next().headers(3, ":method", "CONNECT", ":authority", "good.test:443"), policy.MalformedHTTP},
		"stray block":      {frame(http2.FrameContinuation, http2.FlagContinuationEndHeaders, 1, ""), policy.MalformedHTTP},
		"interrupted":      {frame(http2.FrameHeaders, 0, 3, "") + settings, policy.MalformedHTTP},
		"huge table":       {frame(http2.FrameHeaders, http2.FlagHeadersEndHeaders, 3, "\x3f\xff\xff\x7f"), policy.MalformedHTTP},
		"huge list":        {frame(http2.FrameHeaders, http2.FlagHeadersEndHeaders, 3, strings.Repeat("\xbe", 4000)), policy.OpeningTooLarge},
	}
	return first, cases
}

func TestEveryHTTP2RequestIsChecked(t *testing.T) {
	first, cases := http2Cases()
	for name, c := range cases {
		everyWay(t, name, func(r *relay) {
			r.client(preface+first+c.sent).want(preface, "")
			passed := preface + first
			if c.reason == "" {
				passed += c.sent
			}
			r.server(settings).want(passed, c.reason)
		})
	}
}

func TestHTTP2FramesGoOnlyToAnHTTP2Server(t *testing.T) {
	first, _ := http2Cases()
	everyWay(t, "HTTP/1 server", func(r *relay) { r.client(preface+first).server(okReply).want(preface, policy.MalformedHTTP) })
	everyWay(t, "data first", func(r *relay) {
		r.client(preface+frame(http2.FrameData, 0, 1, "x")).server(settings).want(preface, policy.MalformedHTTP)
	})
	for _, kind := range []http2.FrameType{http2.FrameData, http2.FrameSettings} {
		everyWay(t, "request in the preface", func(r *relay) {
			r.client(http2.ClientPreface+frame(kind, 0, 0, "\n"+evilGet)).want("", policy.MalformedHTTP)
		})
	}
}

func TestUpgradeToHTTP2IsCheckedOn(t *testing.T) {
	offer, taken := strings.Replace(upgrade, "websocket", "h2c", 1), strings.Replace(switching, "websocket", "h2c", 1)
	everyWay(t, "h2c", func(r *relay) {
		e := newEncoder()
		good := preface + e.headers(3, get("good.test")...)
		r.client(offer).server(taken+settings).client(good+e.headers(5, get("evil.test")...)).want(offer+good, policy.NotListed)
	})
	everyWay(t, "HTTP/1 goes on", func(r *relay) {
		r.client(offer).server(taken+settings).client(evilGet).want(offer, policy.MalformedHTTP)
	})
}

// FuzzHTTP2 reads whatever passes as a server would, which must find no other host in it.
func FuzzHTTP2(f *testing.F) {
	first, cases := http2Cases()
	for _, c := range cases {
		f.Add(first+c.sent, uint8(0))
	}
	f.Fuzz(func(t *testing.T, sent string, piece uint8) {
		r := newRelay(t, 8080, int(piece)).client(preface).server(settings).client(sent).clientCloses()
		server := http2.NewFramer(nil, bytes.NewReader(r.up.passed[len(preface):]))
		server.ReadMetaHeaders = hpack.NewDecoder(initialTableSize, nil)
		for frame, err := server.ReadFrame(); err == nil; frame, err = server.ReadFrame() {
			block, ok := frame.(*http2.MetaHeadersFrame)
			for i := 0; ok && i < len(block.Fields); i++ {
				field := block.Fields[i]
				if host, _, _ := strings.Cut(field.Value, ":"); (field.Name == ":authority" || field.Name == "host") && !allowed(host) {
					t.Fatalf("the server was asked for %q", field.Value)
				}
			}
		}
	})
}
