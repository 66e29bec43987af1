//go:build linux

package e2e

import (
	"fmt"
	"net"
	"slices"
	"strings"
	"testing"

	"github.com/miekg/dns"
	"golang.org/x/sys/unix"

	"github.com/limabean/limabean/test/internal/lab"
)

func TestRealClients(t *testing.T) {
	// Each command is run for allowed.test, then for blocked.test.
	clients := []struct{ command, want string }{
		{"curl -4sS https://$0/", "hello from allowed.test"},
		{"curl -6sS https://$0/", "hello from allowed.test"},
		{"git clone -q https://$0/app.git && cat app/README", "read me"},
		{"dig +short $0 | grep .", "198.51.100.10"},
		{"dig +short +tcp $0 AAAA | grep .", "2001:db8::10"},
		{"getent ahosts $0", "198.51.100.10"},
		{"busybox nslookup $0", "2001:db8::10"},
		{"busybox wget -qO- http://$0/", "hello from allowed.test"},
		{"busybox ping -c1 $0", "1 packets received"},
	}
	eachKind(t, allowOne, func(t *testing.T, w *world) {
		w.Internet.Web(allowedAddrs...).Repo("app", map[string]string{"README": "read me\n"})
		w.Internet.Web(blockedAddrs...).Repo("app", nil)
		for _, h := range w.hosts {
			for _, c := range clients {
				if needsIPv6 := strings.Contains(c.command, "-6") || strings.Contains(c.want, "::"); needsIPv6 && w.Computer != nil {
					continue
				}
				if r := h.Run("sh", "-c", c.command, "blocked.test"); r.Code == 0 {
					t.Errorf("from %v, %q worked for blocked.test: %v", h.Addr4, c.command, r)
				}
				if r := h.Run("sh", "-c", c.command, "allowed.test"); r.Code != 0 || !strings.Contains(r.Stdout, c.want) {
					t.Errorf("from %v, %q for allowed.test: %v", h.Addr4, c.command, r)
				}
			}
			const couldNotConnect = 7
			for _, a := range blockedAddrs {
				if r := h.Run("curl", "-sS", "https://"+at(a, 443).String()); r.Code != couldNotConnect {
					t.Errorf("from %v, curl to %v: %v", h.Addr4, a, r)
				}
			}
		}
		w.wantNoTrace()
	})
}

func TestFirstSYNPasses(t *testing.T) {
	eachKind(t, allowOne, func(t *testing.T, w *world) {
		for n := range 200 {
			h := w.hosts[n%2]
			w.wantAnswer(h.Query(poolName(n), dns.TypeA), dns.RcodeSuccess, lab.Nth(n))
			conn := w.open(h, "tcp", at(lab.Nth(n), echoPort))
			if resent := retransmissions(t, conn); resent > 0 {
				t.Fatalf("the connection to %s took %d more SYNs", poolName(n), resent)
			}
			conn.Close()
		}
	})
}

func retransmissions(t *testing.T, conn net.Conn) uint32 {
	raw, err := conn.(*net.TCPConn).SyscallConn()
	must(t, err)
	var info *unix.TCPInfo
	must(t, raw.Control(func(fd uintptr) { info, err = unix.GetsockoptTCPInfo(int(fd), unix.IPPROTO_TCP, unix.TCP_INFO) }))
	must(t, err)
	return info.Total_retrans
}

// The probes are those of RFC 8906 section 8. A resolver has no authority, so
// unlike the RFC they expect no AA flag.
func TestRFC8906(t *testing.T) {
	const version0, dnssecOK = "EDNS: version: 0, flags:;", "EDNS: version: 0, flags: do;"
	probes := []struct {
		section, args string
		status        string // if not the name's own
		flags         string // beside qr and ra
		opt           string // empty for no OPT record
	}{
		{section: "8.1.1", args: "+noedns soa"},
		{section: "8.1.2", args: "+noedns type1000"},
		{section: "8.1.3.1", args: "+noedns +cd soa", flags: "cd"},
		{section: "8.1.3.2", args: "+noedns +ad soa"},
		{section: "8.1.3.3", args: "+noedns +zflag soa"},
		{section: "8.1.3.4", args: "+noedns +rec soa", flags: "rd"},
		{section: "8.1.4", args: "+noedns +opcode=15 +header-only", status: "NOTIMP"},
		{section: "8.1.5", args: "+noedns +tcp soa"},
		{section: "8.2.1", args: "+edns=0 soa", opt: version0},
		{section: "8.2.2", args: "+edns=1 +noednsneg soa", status: "BADVERS", opt: version0},
		{section: "8.2.3", args: "+edns=0 +ednsopt=100 soa", opt: version0},
		{section: "8.2.4", args: "+edns=0 +ednsflags=0x40 soa", opt: version0},
		{section: "8.2.5", args: "+edns=1 +noednsneg +ednsflags=0x40 soa", status: "BADVERS", opt: version0},
		{section: "8.2.6", args: "+edns=1 +noednsneg +ednsopt=100 soa", status: "BADVERS", opt: version0},
		{section: "8.2.7", args: "+dnssec +bufsize=512 +ignore dnskey", opt: dnssecOK},
		{section: "8.2.8", args: "+edns=0 +dnssec soa", opt: dnssecOK},
		{section: "8.2.9", args: "+edns=1 +noednsneg +dnssec soa", status: "BADVERS", opt: dnssecOK},
		{section: "8.2.10", args: "+edns=0 +cookie +nsid +expire +subnet=0.0.0.0/0 soa", opt: version0},
	}
	w := start(t, allowOne)
	w.Zone.Add("allowed.test 60 SOA ns.allowed.test. lab.allowed.test. 8906 1 1 1 1")
	for i := range 4 {
		w.Zone.Add(fmt.Sprintf("allowed.test 60 DNSKEY %d 3 8 %s", 256+i, strings.Repeat("AAAA", 64)))
	}
	for name, status := range map[string]string{"allowed.test": "NOERROR", "blocked.test": "NXDOMAIN"} {
		for _, p := range probes {
			out := w.Guest.MustRun("dig", strings.Fields("+nocmd +time=30 +nocookie +noad +norec -q "+name+" "+p.args)...)
			expect := func(ok bool, what string) {
				if !ok {
					t.Errorf("%s for %s: want %s, got\n%s", p.section, name, what, out)
				}
			}
			want := status
			if p.status != "" {
				want = p.status
			}
			expect(strings.Contains(out, "status: "+want), want)
			_, flags, _ := strings.Cut(out, ";; flags:")
			flags, _, _ = strings.Cut(flags, ";")
			truncated := p.section == "8.2.7" && want == "NOERROR"
			expect(strings.Contains(flags, "tc") == truncated, fmt.Sprint("tc to be ", truncated))
			others := slices.DeleteFunc(strings.Fields(flags), func(f string) bool { return f == "qr" || f == "ra" || f == "tc" })
			expect(strings.Join(others, " ") == p.flags, "flags "+p.flags)
			expect(strings.Contains(out, "EDNS:") == (p.opt != "") && strings.Contains(out, p.opt), "OPT "+p.opt)
			expect(!strings.Contains(out, "MBZ") && !strings.Contains(out, "OPT=100"), "nothing unknown copied")
			hasSOA := want == "NOERROR" && strings.HasSuffix(p.args, "soa")
			expect(strings.Contains(out, " 8906 1 1 1 1") == hasSOA, fmt.Sprint("the SOA record: ", hasSOA))
		}
	}
	w.wantNoTrace()
}
