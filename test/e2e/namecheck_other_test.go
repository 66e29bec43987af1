//go:build linux

package e2e

import (
	"bufio"
	"crypto/ed25519"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"strings"
	"testing"

	"golang.org/x/crypto/ssh"

	"github.com/limabean/limabean/test/internal/lab"
)

// sshCounter is an ssh server whose every command counts the bytes of its input.
func sshCounter(t *testing.T) func(net.Conn) {
	key, err := ssh.NewSignerFromKey(ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize)))
	if err != nil {
		t.Fatal(err)
	}
	config := &ssh.ServerConfig{NoClientAuth: true}
	config.AddHostKey(key)
	return func(c net.Conn) {
		_, channels, global, err := ssh.NewServerConn(c, config)
		if err != nil {
			return
		}
		go ssh.DiscardRequests(global)
		for offer := range channels {
			session, requests, err := offer.Accept()
			if err != nil {
				return
			}
			go func() {
				for r := range requests {
					_ = r.Reply(true, nil)
				}
			}()
			n, _ := io.Copy(io.Discard, session)
			fmt.Fprintln(session, n)
			_, _ = session.SendRequest("exit-status", false, make([]byte, 4))
			session.Close()
		}
	}
}

func TestSSHThroughTheCheck(t *testing.T) {
	s := newScene(t)
	var web []*lab.Server
	for _, a := range s.cdn {
		s.Internet.TCP(netip.AddrPortFrom(a, 22), sshCounter(t))
		web = append(web, s.Internet.TCP(netip.AddrPortFrom(a, 443), sshCounter(t)))
	}
	service := s.Serve(lockedToGood)
	const command = `head -c 3000000 /dev/zero |
		ssh -F /dev/null -o BatchMode=yes -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null "$@" user@good.test count`

	for _, from := range s.clients {
		for _, family := range []string{"-4", "-6"}[:len(s.cdn)] {
			if r := from.Run("sh", "-c", command, "sh", family); r.Code != 0 || r.Stdout != "3000000\n" {
				t.Errorf("ssh %s: %s", family, r)
			}
			if r := from.Run("sh", "-c", command, "sh", family, "-p443"); r.Code == 0 {
				t.Errorf("ssh %s worked on port 443", family)
			}
		}
	}
	for _, server := range web {
		if server.Bytes() != 0 || server.Connections() != 0 && s.Computer == nil { // A gateway dials first.
			t.Errorf("%s was reached", server.Addr)
		}
	}
	if row := s.wantLogged(service, "good.test", 443, "not TLS or HTTP"); row.Blocked != uint64(2*len(s.cdn)) {
		t.Errorf("want a blocked connection for each path: %+v", row)
	}
}

func TestServerFirstAndHalfCloseThroughTheCheck(t *testing.T) {
	s := newScene(t)
	var servers []*lab.Server
	for _, a := range s.cdn {
		servers = append(servers, s.Internet.TCP(netip.AddrPortFrom(a, 25), func(c net.Conn) {
			fmt.Fprint(c, "220 ready\r\n")
			n, _ := io.Copy(io.Discard, c)
			fmt.Fprintf(c, "250 %d bytes\r\n", n)
		}))
	}
	s.Serve(lockedToGood)
	s.Guest.Resolve("good.test")

	talk := func(from *lab.Host, a netip.Addr, text string) (string, error) {
		c := s.open(from, "tcp", a, 25).(*net.TCPConn)
		in := bufio.NewReader(c)
		if line, err := in.ReadString('\n'); line != "220 ready\r\n" {
			t.Fatalf("the greeting from %s is %q, %v", a, line, err)
		}
		_, err := io.WriteString(c, text)
		s.must(errors.Join(err, c.CloseWrite()))
		rest, err := io.ReadAll(in)
		return string(rest), err
	}
	s.paths(s.cdn, func(from *lab.Host, a netip.Addr) {
		if got, err := talk(from, a, "EHLO guest\r\n"); got != "250 12 bytes\r\n" || err != nil {
			t.Errorf("after a half-close to %s: %q, %v", a, got, err)
		}
		if got, err := talk(from, a, "\r\nget / HTTP/1.1\r\nhost: evil.test\r\n\r\n"); !strings.HasPrefix(got, "HTTP/1.1 403 ") {
			t.Errorf("a request after the greeting of %s: %q, %v", a, got, err)
		}
	})
	for _, server := range servers {
		if got := server.Received(); got != "EHLO guest\r\nEHLO guest\r\n" {
			t.Errorf("%s got %q", server.Addr, got)
		}
	}
}

func TestLockedUDPNeedsANamedPort(t *testing.T) {
	s := newScene(t)
	clock := s.name("ntp.ubuntu.com", "203.0.113.123", "2001:db8::123")
	s.echo(s.cdn, 443, 5000, 5001)
	s.echo(clock, 123, 5000)
	service := s.Serve("open\n")
	s.Guest.Resolve("good.test")
	s.Guest.Resolve("ntp.ubuntu.com")
	wire := s.Watch()
	s.wantOpen("udp", s.cdn, 443)
	early := s.open(s.Guest, "udp", s.cdn[0], 5001)
	s.wantAlive(early)

	service.SetPolicy(lockedToGood + "allow good.test:5000\nallow good.test:443\n")
	s.wantCut(early)
	s.wantOpen("udp", s.cdn, 5000)
	s.wantClosed(wire, "udp", s.cdn, 5001)
	s.wantClosed(wire, "udp", s.cdn, 443)
	s.wantOpen("udp", clock, 123)
	s.wantClosed(wire, "udp", clock, 5000)
	s.wantLogged(service, "good.test", 443, "only TCP")

	service.SetPolicy(lockedToGood + "allow 198.51.100.10\nallow 2001:db8::10\n")
	s.wantOpen("udp", s.cdn, 443)
}

func TestStalledClientsDoNotStopTheCheck(t *testing.T) {
	s := newScene(t)
	s.Internet.Web(s.cdn...)
	service := s.NewService(lockedToGood)
	service.Program = lab.PlainNetwork
	service.Start()
	s.Guest.Resolve("good.test")
	working := s.sessions("good.test")

	// Together they send several times what the check will hold.
	unfinished := "GET / HTTP/1.1\r\nCookie: " + strings.Repeat("a", 60000)
	for range 400 {
		_, _ = io.WriteString(s.open(s.Guest, "tcp", s.cdn[0], 80), unfinished) // it may be dropped at once
	}
	s.wantLogged(service, "198.51.100.10:80", 80, "too many connections")
	s.sessions("good.test")
	for _, c := range working {
		s.wantGet(c, "good.test")
	}
	if _, peak := service.Memory(); peak > 48<<20 {
		t.Errorf("the service grew to %d MiB", peak>>20)
	}
}
