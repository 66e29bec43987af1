//go:build linux

package e2e

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/h2c" //nolint:staticcheck // See its one use.
	"golang.org/x/sys/unix"

	"github.com/limabean/limabean/learn/api"
	"github.com/limabean/limabean/policy"
	"github.com/limabean/limabean/test/internal/lab"
)

// These tests show that what works for a client unchecked also works checked.

const sshCount = `echo four |
	ssh -F /dev/null -o BatchMode=yes -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null "$@" count`

func TestCheckFallsBackToAnotherAddress(t *testing.T) {
	const refuses, silent, refuses6, silent6 = "203.0.113.1", "203.0.113.2", "2001:db8::1:1", "2001:db8::1:2"
	s := newScene(t)
	s.Internet.Nft(`table inet silence {
		chain input { type filter hook input priority 0; ip daddr ` + silent + ` drop; ip6 daddr ` + silent6 + ` drop; }
	}`)
	s.Internet.Web(s.cdn...)
	for _, a := range s.cdn {
		s.Internet.TCP(netip.AddrPortFrom(a, 22), sshCounter(t))
	}
	s.Serve(lockedToGood)

	// Each name has a first address of its own, since ssh gives no name to choose by.
	for i, addrs := range [][]string{
		{refuses, "198.51.100.10"}, {silent, "2001:db8::10"}, {refuses6, "2001:db8::10"}, {silent6, "203.0.113.3", "198.51.100.10"},
	} {
		name := fmt.Sprintf("n%d.good.test", i)
		first := s.name(name, addrs...)[0]
		s.Guest.Resolve(name)
		for _, from := range s.clients {
			// The first address would take 30 s to time out.
			s.wantPage(s.curl(from, "https", name, first, 443, "-m10"), name)
			s.wantPage(s.curl(from, "http", name, first, 8080, "-m10"), name)
		}
		if r := s.Guest.Run("sh", "-c", sshCount, "sh", "-oConnectTimeout=10", first.String()); r.Stdout != "5\n" {
			t.Errorf("ssh by way of %s: %s", first, r)
		}
	}
}

func TestAnswerLongAfterAHalfClose(t *testing.T) {
	const delay = 65 * time.Second // conntrack keeps a silent, half-closed connection for 60 s.
	s := newScene(t)
	for _, a := range s.cdn {
		s.Internet.TCP(netip.AddrPortFrom(a, 5000), func(c net.Conn) {
			n, _ := io.Copy(io.Discard, c)
			time.Sleep(delay)
			fmt.Fprint(c, n)
		})
	}
	s.Serve(lockedToGood)
	s.Guest.Resolve("good.test")
	var conns []*net.TCPConn
	s.paths(s.cdn, func(from *lab.Host, a netip.Addr) {
		c := s.open(from, "tcp", a, 5000).(*net.TCPConn)
		s.must(c.SetKeepAlive(false)) // The client's own probes would hide the fault.
		s.must(c.SetDeadline(time.Now().Add(delay + lab.Patience)))
		_, err := io.WriteString(c, "job\n")
		s.must(err)
		s.must(c.CloseWrite())
		conns = append(conns, c)
	})
	for _, c := range conns {
		if got, err := io.ReadAll(c); string(got) != "4" || err != nil {
			t.Errorf("%s got %q, %v", c.LocalAddr(), got, err)
		}
	}
}

// proxy serves one request as an HTTP proxy, and finds every site at one address.
func (s *scene) proxy(c net.Conn) {
	in := bufio.NewReader(c)
	req, err := http.ReadRequest(in)
	if err != nil {
		return
	}
	port := req.URL.Port()
	if port == "" {
		port = "80"
	}
	server, err := s.Internet.DialContext(context.Background(), "tcp", net.JoinHostPort(s.cdn[0].String(), port))
	if err != nil {
		return
	}
	if req.Method == http.MethodConnect {
		fmt.Fprint(c, "HTTP/1.1 200 Connection established\r\n\r\n")
	} else {
		_ = req.Write(server)
	}
	go func() {
		_, _ = io.Copy(server, in)
		server.Close()
	}()
	_, _ = io.Copy(c, server)
}

func TestProxyOnAnotherPort(t *testing.T) {
	s := newScene(t)
	web := s.Internet.Web(s.cdn[0])
	proxy := s.Internet.TCP(netip.AddrPortFrom(s.name("proxy.test", "203.0.113.8")[0], 3128), s.proxy)
	service := s.Serve("locked\nallow proxy.test:3128\nallow good.test:443\nallow good.test:80\n")
	curl := func(args ...string) lab.Result {
		return s.Guest.Run("curl", append(args, "-fsS", "-x", "http://proxy.test:3128")...)
	}

	for _, url := range []string{"https://evil.test/", "http://evil.test/", "https://good.test:8443/", "http://good.test:8080/"} {
		if r := curl(url); !strings.Contains(r.Stderr, "403") {
			t.Errorf("want a 403 for %s: %s", url, r)
		}
	}
	if proxy.Bytes() != 0 || web.Connections() != 0 {
		t.Errorf("the proxy got %q", proxy.Received())
	}
	if !slices.ContainsFunc(service.Log(), func(e api.Entry) bool { return e.Name == "good.test" && e.Reason == policy.PortNotAllowed }) {
		t.Errorf("the refused port is not in %+v", service.Log())
	}
	s.wantPage(curl("https://h1.good.test/"), "h1.good.test")
	s.wantPage(curl("http://h1.good.test/"), "h1.good.test")
	s.wantPage(curl("--proxytunnel", "http://h1.good.test/"), "h1.good.test")
}

func TestCleartextHTTP2(t *testing.T) {
	s := newScene(t)
	var mu sync.Mutex
	var asked []string
	var protocols http.Protocols
	protocols.SetUnencryptedHTTP2(true)
	server := &http.Server{Protocols: &protocols, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		mu.Lock()
		asked = append(asked, r.Host)
		mu.Unlock()
		fmt.Fprintf(w, "hello from %s over %s\n", r.Host, r.Proto)
		_, _ = io.Copy(w, r.Body)
	})}
	defer server.Close()
	for _, a := range s.cdn {
		for _, port := range []uint16{80, 4317} {
			ln := s.Internet.Listen(netip.AddrPortFrom(a, port))
			go func() { _ = server.Serve(ln) }()
		}
	}
	service := s.Serve("locked\nallow good.test:4317\nallow good.test:80\n")
	s.Guest.Resolve("good.test")

	for _, port := range []uint16{80, 4317} {
		s.paths(s.cdn, func(from *lab.Host, a netip.Addr) {
			s.wantPage(s.curl(from, "http", "good.test", a, port, "--http2-prior-knowledge"), "good.test")
			r := s.curl(from, "http", "evil.test", a, port, "--http2-prior-knowledge", "-i")
			if !strings.HasPrefix(r.Stdout, "HTTP/2 403") || !strings.Contains(r.Stdout, "limabean blocked evil.test") {
				t.Errorf("want a 403 that says why: %s", r)
			}
		})
		s.wantLogged(service, "evil.test", port, policy.NotListed)
	}

	// One connection carries large bodies both ways, and then another authority.
	conn := s.open(s.Guest, "tcp", s.cdn[0], 4317)
	transport := &http.Transport{Protocols: &protocols, DialContext: func(context.Context, string, string) (net.Conn, error) { return conn, nil }}
	defer transport.CloseIdleConnections()
	body := strings.Repeat("0123456789", 300_000)
	for _, host := range []string{"good.test", "a.good.test", "good.test", "evil.test"} {
		req, err := http.NewRequest(http.MethodPost, "http://good.test:4317/", strings.NewReader(body))
		s.must(err)
		req.Host = host
		resp, err := transport.RoundTrip(req)
		s.must(err)
		got, err := io.ReadAll(resp.Body)
		resp.Body.Close()
		if served := strings.HasSuffix(string(got), "HTTP/2.0\n"+body); served == (host == "evil.test") || err != nil {
			t.Errorf("%s: %s, %d bytes, %v", host, resp.Status, len(got), err)
		}
	}
	mu.Lock()
	defer mu.Unlock()
	if hosts := strings.Join(asked, " "); strings.Contains(hosts, "evil") {
		t.Errorf("the server was asked for %s", hosts)
	}
}

func TestUpgradeToCleartextHTTP2(t *testing.T) {
	s := newScene(t)
	page := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { fmt.Fprintln(w, "hello from", r.Host) })
	server := &http.Server{Handler: h2c.NewHandler(page, &http2.Server{})} //nolint:staticcheck // net/http takes no upgrade.
	defer server.Close()
	ln := s.Internet.Listen(netip.AddrPortFrom(s.cdn[0], 80))
	go func() { _ = server.Serve(ln) }()
	s.Serve(lockedToGood)

	const format = "%{http_version} %{num_connects} %{http_code}\n"
	r := s.Guest.Run("curl", "-4sS", "--http2", "-w", format, "http://good.test/", "http://good.test/",
		"--next", "-4sS", "--http2", "-w", format, "-HHost: evil.test", "http://good.test/")
	if !strings.HasPrefix(r.Stdout, "hello from good.test\n2 1 200\nhello from good.test\n2 0 200\nlimabean blocked evil.test") {
		t.Errorf("want two pages and a refusal on one connection: %s", r)
	}
}

func TestSSHWhereARuleNamesPort443(t *testing.T) {
	s := newScene(t)
	var servers []*lab.Server
	for _, a := range s.cdn {
		servers = append(servers, s.Internet.TCP(netip.AddrPortFrom(a, 443), sshCounter(t)))
	}
	service := s.Serve("locked\nallow good.test:443\n")
	s.Guest.Resolve("good.test")

	for _, refused := range []string{"GET / HTTP/1.1\r\nHost: evil.test\r\n\r\n", "SSH-2.0-x / HTTP/1.1\r\nHost: evil.test\r\n\r\n", "other\n"} {
		c := s.open(s.Guest, "tcp", s.cdn[0], 443)
		_, err := io.WriteString(c, refused)
		s.must(err)
		if _, _ = io.ReadAll(c); servers[0].Bytes() != 0 {
			t.Fatalf("the server got %q", servers[0].Received())
		}
	}
	for _, from := range s.clients {
		for _, family := range []string{"-4", "-6"}[:len(s.cdn)] {
			if r := from.Run("sh", "-c", sshCount, "sh", family, "-p443", "good.test"); r.Stdout != "5\n" {
				t.Errorf("ssh %s: %s", family, r)
			}
		}
	}

	// Some clients wait for the server's banner.
	c := s.open(s.Guest, "tcp", s.cdn[0], 443)
	if banner, err := bufio.NewReader(c).ReadString('\n'); !strings.HasPrefix(banner, "SSH-2.0-") {
		t.Fatalf("the banner is %q, %v", banner, err)
	}
	_, err := io.WriteString(c, "SSH-2.0-patient\r\n")
	s.must(err)
	lab.Eventually(t, "the client's banner", func() bool { return strings.Contains(servers[0].Received(), "patient") })
	service.SetPolicy(lockedToGood)
	if _, err := io.ReadAll(c); !lab.Refused(err) {
		t.Errorf("ssh outlived the rule that named its port: %v", err)
	}
}

func TestCheckOutOfDescriptorsCarriesOn(t *testing.T) {
	s := newScene(t)
	s.echo(s.cdn[:1], 5000)
	service := s.Serve(lockedToGood)
	s.Guest.Resolve("good.test")
	working := s.open(s.Guest, "tcp", s.cdn[0], 5000)
	s.wantAlive(working)

	s.must(unix.Prlimit(service.PID(), unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: 256, Max: 256}, nil))
	var flood []net.Conn
	refused := 0
	for range 250 {
		c, err := s.Guest.Dial("tcp", netip.AddrPortFrom(s.cdn[0], 5000))
		if err == nil {
			flood = append(flood, c)
			err = s.ping(c)
		}
		if lab.Refused(err) {
			refused++
		} else if err != nil {
			t.Fatalf("want an answer or a refusal: %v", err)
		}
	}
	if refused == 0 || refused == 250 {
		t.Errorf("%d of 250 were refused", refused)
	}
	s.wantAlive(working)
	for _, c := range flood {
		c.Close()
	}
	lab.Eventually(t, "a new connection to pass", func() bool {
		c, err := s.Guest.Dial("tcp", netip.AddrPortFrom(s.cdn[0], 5000))
		if err != nil {
			return false
		}
		defer c.Close()
		return s.ping(c) == nil
	})
}
