package proxy

import (
	"cmp"
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/limabean/limabean/policy"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	host        = "api.example.com"
	value       = "made-up-value-0123456789abcdefghijklmn"
	placeholder = "limabean_PLACEHOLDER"
	elsewhere   = "limabean_FOR_ANOTHER_HOST"
)

// A scene is a client, the proxy and a server, on the loopback.
type scene struct {
	*testing.T
	proxy     *Proxy
	address   string // the proxy's
	server    string // its address
	client    *http.Transport
	scheme    string
	tokenFile string
	revoke    context.CancelFunc
	host      policy.Name
	policy    atomic.Pointer[policy.Policy]

	mu       sync.Mutex
	requests []*http.Request
	uses     []Use
	logged   []policy.Refusal
	sent     uint64
}

type options struct {
	http2, cleartext, untrusted, otherCredentials bool
	// anonymous leaves the host without a secret.
	anonymous bool
	host      policy.Name // api.example.com unless it is set
	rules     string      // "open" unless it is set
	via       func(*url.URL) *url.URL
}

// overBoth runs a test over HTTP/1.1 and over HTTP/2.
func overBoth(t *testing.T, serve http.HandlerFunc, test func(*scene)) {
	t.Run("HTTP1", func(t *testing.T) { test(newScene(t, options{}, serve)) })
	t.Run("HTTP2", func(t *testing.T) { test(newScene(t, options{http2: true}, serve)) })
}

func newScene(t *testing.T, o options, serve http.HandlerFunc) *scene {
	s := &scene{T: t, scheme: "https", tokenFile: filepath.Join(t.TempDir(), "token"), host: cmp.Or(o.host, host)}
	s.setValue(value)
	s.setRules(cmp.Or(o.rules, "open"))
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.mu.Lock()
		s.requests = append(s.requests, r.Clone(context.Background()))
		s.mu.Unlock()
		if serve != nil {
			serve(w, r)
		}
	}))
	server.EnableHTTP2, server.Config.ErrorLog = o.http2, discard
	roots := x509.NewCertPool()
	if o.cleartext {
		s.scheme = "http"
		server.Start()
	} else {
		ca, err := newAuthority(makeAuthority(t))
		check(t, err)
		cert, err := ca.certificate(s.host, time.Now())
		check(t, err)
		server.TLS = &tls.Config{Certificates: []tls.Certificate{cert.Certificate}, NextProtos: map[bool][]string{true: {"h2", "http/1.1"}}[o.http2]}
		if server.StartTLS(); !o.untrusted {
			roots.AddCert(ca.ca.Leaf)
		}
	}
	t.Cleanup(server.Close)
	s.server = server.Listener.Addr().String()

	note := func(change func()) {
		s.mu.Lock()
		defer s.mu.Unlock()
		change()
	}
	secrets, err := NewSecrets(SecretsConfig{
		Secrets: []Secret{
			{Name: "TOKEN", Source: "file:" + s.tokenFile, Placeholder: placeholder, Hosts: []policy.Name{s.host}},
			{Name: "OTHER", Source: "cmd:echo another-made-up-value", Placeholder: elsewhere, Hosts: []policy.Name{"other.example.com"}},
		},
		OtherCredentials: o.otherCredentials,
		Used:             func(u Use) { note(func() { s.uses = append(s.uses, u) }) },
	})
	check(t, err)
	t.Cleanup(secrets.Close)
	if o.anonymous {
		secrets = nil
	}
	certificate, key := makeAuthority(t)
	log := func(r policy.Refusal) { note(func() { s.logged = append(s.logged, r) }) }
	s.proxy, err = New(Config{
		Certificate: certificate, Key: key, Secrets: secrets, Roots: func() *x509.CertPool { return roots }, Via: o.via,
		DialVia: func(_ context.Context, address string) (net.Conn, error) { return net.Dial("tcp", address) },
		Policy:  s.policy.Load, Refused: log, Failed: log,
		Advice: func(r policy.Refusal) string { return fmt.Sprintf("Ask for %v.\n", r.Needs) },
		Sent:   func(_ policy.Name, n uint64) { note(func() { s.sent += n }) },
	})
	check(t, err)
	s.listen(!o.cleartext, server.Listener.Addr().String())

	trusted := x509.NewCertPool()
	trusted.AppendCertsFromPEM([]byte(certificate))
	s.client = &http.Transport{
		TLSClientConfig: &tls.Config{RootCAs: trusted}, ForceAttemptHTTP2: o.http2, DisableCompression: true, ExpectContinueTimeout: time.Minute,
		DialContext: func(context.Context, string, string) (net.Conn, error) { return net.Dial("tcp", s.address) },
	}
	t.Cleanup(s.client.CloseIdleConnections)
	return s
}

// listen plays the relay.
func (s *scene) listen(secure bool, server string) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	check(s.T, err)
	ctx, cancel := context.WithCancel(context.Background())
	s.address, s.revoke = l.Addr().String(), cancel
	dial := func(context.Context) (net.Conn, error) { return net.Dial("tcp", server) }
	var wg sync.WaitGroup
	wg.Go(func() {
		for client, err := l.Accept(); err == nil; client, err = l.Accept() {
			if first, err := dial(ctx); err == nil {
				wg.Go(func() {
					s.proxy.Serve(ctx, Conn{Host: s.host, Dest: netip.MustParseAddrPort("203.0.113.9:443"), LookedUp: true, TLS: secure, Client: client, Server: first, Dial: dial})
				})
			}
		}
	})
	s.Cleanup(func() {
		l.Close()
		cancel()
		wg.Wait()
	})
}

func makeAuthority(t *testing.T) (certificate, key string) {
	private, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	check(t, err)
	ca := &x509.Certificate{
		Subject: pkix.Name{CommonName: "test"}, NotAfter: time.Now().Add(time.Hour),
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
	}
	der, err := x509.CreateCertificate(rand.Reader, ca, ca, private.Public(), private)
	check(t, err)
	keyDER, err := x509.MarshalPKCS8PrivateKey(private)
	check(t, err)
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})), string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER}))
}

func (s *scene) setValue(text string) { check(s.T, os.WriteFile(s.tokenFile, []byte(text), 0o600)) }

func (s *scene) setRules(text string) {
	f, err := policy.Parse([]byte(text))
	check(s.T, err)
	s.policy.Store(f.BehindGateway().At(time.Now()))
}

// takeLog returns what has been logged since the last call.
func (s *scene) takeLog() []policy.Refusal {
	s.mu.Lock()
	defer s.mu.Unlock()
	logged := s.logged
	s.logged = nil
	return logged
}

// wantLogged waits for the one entry that is expected.
func (s *scene) wantLogged(reason policy.Reason) policy.Refusal {
	s.Helper()
	logged := s.takeLog()
	for deadline := time.Now().Add(20 * time.Second); logged == nil && time.Now().Before(deadline); logged = s.takeLog() {
		time.Sleep(time.Millisecond)
	}
	if len(logged) != 1 || logged[0].Reason != reason || logged[0].Name != s.host {
		s.Fatalf("the log has %+v, want %s", logged, reason)
	}
	return logged[0]
}

const bearer = "Authorization: Bearer " + placeholder

func basic(userAndPassword string) string {
	return "Basic " + base64.StdEncoding.EncodeToString([]byte(userAndPassword))
}

// request takes fields of the form "Name: value".
func (s *scene) request(method, path string, body io.Reader, fields ...string) *http.Request {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	s.Cleanup(cancel)
	r, err := http.NewRequestWithContext(ctx, method, s.scheme+"://"+string(s.host)+path, body)
	check(s.T, err)
	for _, field := range fields {
		name, text, _ := strings.Cut(field, ": ")
		r.Header.Add(name, text)
	}
	return r
}

// A reply is a response, whose body is closed when the test ends.
type reply struct {
	*http.Response
	text string
}

func (s *scene) start(r *http.Request) reply {
	s.Helper()
	res, err := s.client.RoundTrip(r)
	check(s.T, err)
	s.Cleanup(func() { res.Body.Close() })
	return reply{Response: res}
}

// do reads the whole response, and fails if even a part of the value is in it.
func (s *scene) do(r *http.Request) reply {
	s.Helper()
	res := s.start(r)
	body, err := io.ReadAll(res.Body)
	check(s.T, err)
	res.text = string(body)
	if all := fmt.Sprint(res.Status, res.Header, res.Trailer, res.text); strings.Contains(strings.ToLower(all), value[8:20]) {
		s.Errorf("the value came back: %.500s", all)
	}
	return res
}

func (s *scene) get(path string, fields ...string) reply {
	s.Helper()
	return s.do(s.request(http.MethodGet, path, nil, fields...))
}

// received returns the requests that have reached the server since the last call.
func (s *scene) received() []*http.Request {
	s.mu.Lock()
	defer s.mu.Unlock()
	requests := slices.Clone(s.requests)
	s.requests = nil
	return requests
}

func (s *scene) onlyRequest() *http.Request {
	s.Helper()
	requests := s.received()
	if len(requests) != 1 {
		s.Fatalf("the server got %d requests, want 1", len(requests))
	}
	return requests[0]
}

// wantRefused checks the proxy's answer, and that the server got nothing.
func (s *scene) wantRefused(res reply, status int, text string) {
	s.Helper()
	if n := len(s.received()); res.StatusCode != status || !strings.Contains(res.text, text) || n > 0 {
		s.Errorf("got %d %q, and the server %d requests; want %d with %q", res.StatusCode, res.text, n, status, text)
	}
}

func equal[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s is %.300v, want %.300v", what, fmt.Sprint(got), fmt.Sprint(want))
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// wantNoMemoryInUse waits until the whole budget can be had.
func (s *scene) wantNoMemoryInUse() {
	s.Helper()
	ctx, cancel := context.WithTimeout(s.Context(), 20*time.Second)
	defer cancel()
	b := &s.proxy.memory
	check(s.T, b.enter(ctx, func() bool { return b.used == 0 }))
}
