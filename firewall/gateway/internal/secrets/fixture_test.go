package secrets

import (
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
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/limabean/limabean/policy"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	host        = "api.example.com" // httptest's certificate has this name.
	value       = "made-up-value-0123456789abcdefghijklmn"
	placeholder = "limabean_PLACEHOLDER"
	elsewhere   = "limabean_FOR_ANOTHER_HOST"
)

// A scene is a client, the proxy and a server, on the loopback.
type scene struct {
	*testing.T
	proxy     *Proxy
	address   string // the proxy's
	client    *http.Transport
	scheme    string
	tokenFile string
	revoke    context.CancelFunc

	mu       sync.Mutex
	requests []*http.Request
	uses     []Use
}

type options struct {
	http2, cleartext, untrusted, otherCredentials bool
}

// overBoth runs a test over HTTP/1.1 and over HTTP/2.
func overBoth(t *testing.T, serve http.HandlerFunc, test func(*scene)) {
	t.Run("HTTP1", func(t *testing.T) { test(newScene(t, options{}, serve)) })
	t.Run("HTTP2", func(t *testing.T) { test(newScene(t, options{http2: true}, serve)) })
}

func newScene(t *testing.T, o options, serve http.HandlerFunc) *scene {
	s := &scene{T: t, scheme: "https", tokenFile: filepath.Join(t.TempDir(), "token")}
	s.setValue(value)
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
	} else if server.StartTLS(); !o.untrusted {
		roots.AddCert(server.Certificate())
	}
	t.Cleanup(server.Close)

	certificate, key := newAuthority(t)
	var err error
	s.proxy, err = New(Config{
		Secrets: []Secret{
			{Name: "TOKEN", Source: "file:" + s.tokenFile, Placeholder: placeholder, Hosts: []policy.Name{host}},
			{Name: "OTHER", Source: "cmd:echo another-made-up-value", Placeholder: elsewhere, Hosts: []policy.Name{"other.example.com"}},
		},
		Certificate: certificate, Key: key, OtherCredentials: o.otherCredentials, Roots: roots,
		Used: func(u Use) {
			s.mu.Lock()
			defer s.mu.Unlock()
			s.uses = append(s.uses, u)
		},
	})
	check(t, err)
	t.Cleanup(s.proxy.Close)
	s.listen(!o.cleartext, server.Listener.Addr().String())

	trusted := x509.NewCertPool()
	trusted.AppendCertsFromPEM([]byte(certificate))
	s.client = &http.Transport{
		TLSClientConfig: &tls.Config{RootCAs: trusted}, ForceAttemptHTTP2: true, DisableCompression: true, ExpectContinueTimeout: time.Minute,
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
				wg.Go(func() { s.proxy.Serve(ctx, Conn{Host: host, TLS: secure, Client: client, Server: first, Dial: dial}) })
			}
		}
	})
	s.Cleanup(func() {
		l.Close()
		cancel()
		wg.Wait()
	})
}

func newAuthority(t *testing.T) (certificate, key string) {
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

const bearer = "Authorization: Bearer " + placeholder

func basic(userAndPassword string) string {
	return "Basic " + base64.StdEncoding.EncodeToString([]byte(userAndPassword))
}

// request takes fields of the form "Name: value".
func (s *scene) request(method, path string, body io.Reader, fields ...string) *http.Request {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	s.Cleanup(cancel)
	r, err := http.NewRequestWithContext(ctx, method, s.scheme+"://"+host+path, body)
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
