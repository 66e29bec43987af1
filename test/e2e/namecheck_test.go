//go:build linux

package e2e

import (
	"bufio"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"testing"

	"github.com/limabean/limabean/policy"
	"github.com/limabean/limabean/test/internal/lab"
)

const lockedToGood = "locked\nallow good.test\n"

// curl fetches a site's page from the given address, whatever DNS says.
func (s *scene) curl(from *lab.Host, scheme, name string, a netip.Addr, port uint16, flags ...string) lab.Result {
	site := fmt.Sprintf("%s:%d", name, port)
	return from.Run("curl", append(flags, "-sS", "--resolve", fmt.Sprintf("%s:[%s]", site, a), scheme+"://"+site+"/")...)
}

func (s *scene) wantPage(r lab.Result, name string) {
	s.t.Helper()
	if r.Code != 0 || !strings.HasPrefix(r.Stdout, "hello from "+name) {
		s.t.Errorf("want the page of %s: %s", name, r)
	}
}

// get makes a request on an open connection.
func (s *scene) get(c net.Conn, host string) (status int, body string, err error) {
	if _, err := fmt.Fprintf(c, "GET / HTTP/1.1\r\nHost: %s\r\n\r\n", host); err != nil {
		return 0, "", err
	}
	resp, err := http.ReadResponse(bufio.NewReader(c), nil)
	if err != nil {
		return 0, "", err
	}
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	return resp.StatusCode, string(text), err
}

func (s *scene) wantGet(c net.Conn, host string) {
	s.t.Helper()
	if status, _, err := s.get(c, host); status != http.StatusOK || err != nil {
		s.t.Errorf("%s from %s: %d, %v", host, c.LocalAddr(), status, err)
	}
}

// sessions opens an HTTPS and an HTTP connection to a site, by every path.
func (s *scene) sessions(name string) (conns []net.Conn) {
	s.t.Helper()
	s.paths(s.cdn, func(from *lab.Host, a netip.Addr) {
		secure := tls.Client(s.open(from, "tcp", a, 443), lab.ClientTLS(s.t, name))
		conns = append(conns, secure, s.open(from, "tcp", a, 8080))
	})
	for _, c := range conns {
		s.wantGet(c, name)
	}
	return conns
}

// wantSessionsCut checks that the connections fail, and deliver nothing more.
func (s *scene) wantSessionsCut(web *lab.Web, name string, conns []net.Conn) {
	s.t.Helper()
	before := web.Bytes()
	for _, c := range conns {
		if _, _, err := s.get(c, name); !lab.Refused(err) {
			s.t.Errorf("%s to %s should be reset: %v", c.LocalAddr(), c.RemoteAddr(), err)
		}
	}
	if n := web.Bytes() - before; n != 0 {
		s.t.Errorf("the server got %d more bytes", n)
	}
}

func TestTwoSitesOnOneAddress(t *testing.T) {
	s := newScene(t)
	web := s.Internet.Web(s.cdn...)
	web.Repo("app", map[string]string{"README": "hello\n"})
	service := s.Serve(lockedToGood)
	s.Guest.Resolve("good.test")

	for _, port := range []uint16{443, 8443} {
		s.paths(s.cdn, func(from *lab.Host, a netip.Addr) {
			if r := s.curl(from, "https", "evil.test", a, port); r.Code == 0 || !strings.Contains(strings.ToLower(r.Stderr), "denied") {
				t.Errorf("want a TLS alert for %s: %s", a, r)
			}
		})
		if port == 443 && web.Connections() > 0 && s.Computer == nil { // A gateway dials first.
			t.Error("the server was dialled for a refused name")
		}
		if row := s.wantLogged(service, "evil.test", port, policy.NotListed); row.Blocked != uint64(2*len(s.cdn)) || row.Allowed {
			t.Errorf("want a blocked connection for each path: %+v", row)
		}
	}
	if web.Bytes() != 0 {
		t.Fatalf("the server got %q", web.Received())
	}

	for _, port := range []uint16{443, 8443} {
		s.paths(s.cdn, func(from *lab.Host, a netip.Addr) {
			s.wantPage(s.curl(from, "https", "good.test", a, port), "good.test")
			family, dir := "--ipv4", lab.Dir(t)
			if a.Is6() {
				family = "--ipv6"
			}
			from.MustRun("git", "clone", "-q", family, fmt.Sprintf("https://good.test:%d/app.git", port), dir)
			if got := from.MustRun("cat", dir+"/README"); got != "hello\n" {
				t.Errorf("cloned %q", got)
			}
		})
	}

	// In the guest it is the lock that closes this way. A gateway always does.
	service.SetPolicy("allow good.test\n")
	if r := s.curl(s.Guest, "https", "evil.test", s.cdn[0], 443); (r.Code == 0) != (s.Computer == nil) {
		t.Errorf("without the lock: %s", r)
	}
}

func TestEveryPlainRequestIsChecked(t *testing.T) {
	s := newScene(t)
	web := s.Internet.Web(s.cdn...)
	s.Serve(lockedToGood)
	s.Guest.Resolve("good.test")

	for _, port := range []uint16{80, 8080} {
		s.paths(s.cdn, func(from *lab.Host, a netip.Addr) {
			c := s.open(from, "tcp", a, port)
			s.wantGet(c, "good.test")
			s.wantGet(c, "www.good.test")
			status, body, err := s.get(c, "evil.test")
			if status != http.StatusForbidden || !strings.Contains(body, "limabean network allow ") || !strings.HasSuffix(body, " evil.test\n") {
				t.Errorf("want a 403 with the command: %d, %q, %v", status, body, err)
			}
		})
		s.wantPage(s.curl(s.Guest, "http", "good.test", s.cdn[0], port, "--http2"), "good.test") // only an offer
	}
	if got := web.Received(); strings.Contains(got, "evil") {
		t.Errorf("the server got %q", got)
	}
}

func TestNoVMWordsTheRefusalAsAFlag(t *testing.T) {
	s := newScene(t)
	s.Internet.Web(s.cdn...)
	service := s.NewService(lockedToGood)
	service.Args = []string{"--no-vm"}
	service.Start()
	s.Guest.Resolve("good.test")
	if r := s.curl(s.Guest, "http", "evil.test", s.cdn[0], 80); !strings.Contains(r.Stdout, "`limabean run`") || !strings.Contains(r.Stdout, "--allow evil.test\n") {
		t.Errorf("want the flag: %s", r)
	}
}

func TestNamelessClientNeedsAnAddressRule(t *testing.T) {
	s := newScene(t)
	web := s.Internet.Web(s.cdn...)
	service := s.Serve(lockedToGood)
	s.Guest.Resolve("good.test")
	handshake := func(from *lab.Host, a netip.Addr, port uint16) error {
		config := &tls.Config{InsecureSkipVerify: true} // with no name to verify
		return tls.Client(s.open(from, "tcp", a, port), config).Handshake()
	}
	s.paths(s.cdn, func(from *lab.Host, a netip.Addr) {
		if handshake(from, a, 443) == nil {
			t.Errorf("a hello with no name reached %s", a)
		}
		s.wantLogged(service, netip.AddrPortFrom(a, 443).String(), 443, "no server name")
	})
	if web.Bytes() != 0 {
		t.Errorf("the server got %q", web.Received())
	}

	service.SetPolicy(lockedToGood + "allow 198.51.100.10:443\nallow [2001:db8::/64]:443\n")
	s.paths(s.cdn, func(from *lab.Host, a netip.Addr) {
		s.wantGet(tls.Client(s.open(from, "tcp", a, 443), lab.ClientTLS(t, "evil.test")), "evil.test")
		_, err := io.WriteString(s.open(from, "tcp", a, 443), "no TLS at all")
		s.must(err)
		if handshake(from, a, 8443) == nil {
			t.Errorf("the rule for port 443 of %s opened 8443", a)
		}
	})
	lab.Eventually(t, "the unchecked bytes", func() bool { return strings.Count(web.Received(), "no TLS at all") == 2*len(s.cdn) })
}

func TestNameIsCheckedForItsPort(t *testing.T) {
	s := newScene(t)
	web := s.Internet.Web(s.cdn...)
	service := s.Serve(lockedToGood + "allow evil.test:8443\ndeny private.good.test\n")
	s.Guest.Resolve("good.test")
	for name, reason := range map[string]policy.Reason{"evil.test": policy.PortNotAllowed, "private.good.test": policy.Denied} {
		if r := s.curl(s.Guest, "https", name, s.cdn[0], 443); r.Code == 0 || web.Bytes() != 0 {
			t.Errorf("%s was reached: %s", name, r)
		}
		s.wantLogged(service, name, 443, reason)
	}
	s.wantPage(s.curl(s.Guest, "https", "evil.test", s.cdn[0], 8443), "evil.test")
}

func TestSecondHelloOfARealHandshake(t *testing.T) {
	s := newScene(t)
	config := lab.ServerTLS(t)
	config.CurvePreferences = []tls.CurveID{tls.CurveP384} // for which the client sends no share at first
	s.Internet.TCP(netip.AddrPortFrom(s.cdn[0], 443), func(c net.Conn) { lab.Echo(tls.Server(c, config)) })
	s.Serve(lockedToGood)
	s.Guest.Resolve("good.test")

	c := tls.Client(s.open(s.Guest, "tcp", s.cdn[0], 443), lab.ClientTLS(t, "good.test"))
	s.wantAlive(c)
	if !c.ConnectionState().HelloRetryRequest {
		t.Error("the server asked for no second hello")
	}

	old := lab.ClientTLS(t, "good.test")
	old.MaxVersion = tls.VersionTLS12
	s.wantAlive(tls.Client(s.open(s.Guest, "tcp", s.cdn[0], 443), old))
}

func TestRemovingANameCutsOnlyItsConnections(t *testing.T) {
	s := newScene(t)
	web := s.Internet.Web(s.cdn...)
	service := s.Serve(lockedToGood + "allow evil.test\n")
	s.Guest.Resolve("good.test")
	s.Guest.Resolve("evil.test")
	kept, removed := s.sessions("good.test"), s.sessions("evil.test")

	service.SetPolicy(lockedToGood)
	s.wantSessionsCut(web, "evil.test", removed)
	for _, c := range kept {
		s.wantGet(c, "good.test")
	}

	service.SetPolicy(lockedToGood + "deny good.test:443\ndeny 198.51.100.10\ndeny [2001:db8::10]:8080\n")
	s.wantSessionsCut(web, "good.test", kept)
}

func TestLockingCutsUncheckedConnections(t *testing.T) {
	for name, before := range map[string]string{"allowlist": "allow good.test\n", "open": "open\n", "learning": "locked\nlearn\n"} {
		if name == "allowlist" && behindGateway(t) {
			continue // It checks names under every allowlist.
		}
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			web := s.Internet.Web(s.cdn...)
			byAddress := s.name("raw.test", "203.0.113.5")
			s.echo(byAddress, 5000)
			const addressRule = "allow 203.0.113.5\n"
			if name != "open" {
				before += addressRule
			}
			service := s.Serve(before)
			s.Guest.Resolve("good.test")
			unchecked, exempt := s.sessions("evil.test"), s.openAll(byAddress, 5000)

			service.SetPolicy(lockedToGood + addressRule)
			s.wantSessionsCut(web, "evil.test", unchecked)
			s.wantAlive(exempt...)

			checked := s.sessions("good.test")
			service.SetPolicy(before)
			for _, c := range checked {
				s.wantGet(c, "good.test")
			}
		})
	}
}

func TestNameCheckFailsClosed(t *testing.T) {
	s := newScene(t)
	web := s.Internet.Web(s.cdn...)
	service := s.Serve(lockedToGood)
	s.Guest.Resolve("good.test")
	wire := s.Watch()

	for _, stop := range []func(){service.Kill, service.Stop} {
		open := s.sessions("good.test")
		stop()
		before := web.Bytes()
		for _, c := range open {
			if _, _, err := s.get(c, "good.test"); err == nil {
				t.Errorf("%s outlived the service", c.LocalAddr())
			}
		}
		s.wantClosed(wire, "tcp", s.cdn, 8443)
		if web.Bytes() != before {
			t.Error("bytes got out while the service was down")
		}
		service.Start()
	}
	s.sessions("good.test") // with no new lookup
}

// Any user can listen on the check's port while the service is down. That gets
// them their own connections, but no way out.
func TestTakenCheckPortOpensNothing(t *testing.T) {
	s := newScene(t)
	s.echo(s.cdn, 5000)
	squatter := s.Guest.TCP(netip.MustParseAddrPort("127.0.0.2:54"), func(net.Conn) {})
	service := s.Serve(lockedToGood)
	s.Guest.Resolve("good.test")
	wire := s.Watch()

	if err := s.ping(s.open(s.Guest, "tcp", s.cdn[0], 5000)); err == nil || wire.Packets(s.cdn...) != 0 {
		t.Errorf("%v, and %d packets got out", err, wire.Packets(s.cdn...))
	}
	if service.Status().Error == "" {
		t.Error("status doesn't tell of the taken port")
	}
	squatter.Close()
	lab.Eventually(t, "the port taken back", func() bool { return service.Status().Error == "" })
	s.wantOpen("tcp", s.cdn, 5000)
}

func TestCheckIsNoProxy(t *testing.T) {
	s := newScene(t)
	s.Internet.Web(s.cdn...)
	s.Serve(lockedToGood + "allow 127.0.0.0/8\nallow 172.17.0.0/16\n")
	s.Guest.Resolve("good.test")
	wire := s.Watch()

	for i, at := range []string{"127.0.0.2:54", "172.17.0.1:54"} {
		c, err := s.clients[i].Dial("tcp", netip.MustParseAddrPort(at))
		if err == nil {
			defer c.Close()
			_, _, err = s.get(c, "good.test")
		}
		if !lab.Refused(err) {
			t.Errorf("want a reset from %s: %v", at, err)
		}
	}
	if wire.Packets(s.cdn...) > 0 {
		t.Errorf("the check dialled %v", wire.Seen())
	}
}
