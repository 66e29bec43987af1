//go:build linux && bench

package bench

import (
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/miekg/dns"

	"github.com/limabean/limabean/test/internal/lab"
)

// A dnsServer is limabean or dnsmasq, running in a lab of its own with an
// allowlist of domain(0) and on.
type dnsServer struct {
	*lab.Lab
	t       *testing.T
	pid     int
	service *lab.Service // nil for dnsmasq
	asked   int
}

// A starter starts a dnsServer.
type starter func(t *testing.T, upstream lab.Kind) *dnsServer

// domains is the size of the usual allowlist, and the number that load is spread over.
const domains = 10

func domain(i int) string { return fmt.Sprintf("site%d.test", i) }

func newDNSLab(t *testing.T, upstream lab.Kind) *dnsServer {
	s := &dnsServer{Lab: lab.New(t, upstream), t: t}
	s.Upstream.SetRecording(false)
	for i := range domains {
		s.Zone.Numbered(domain(i))
	}
	return s
}

func allowlist(rules int) string {
	var text strings.Builder
	for i := range rules {
		fmt.Fprintln(&text, "allow", domain(i))
	}
	return text.String()
}

func limabean(rules int) starter { return limabeanWith(allowlist(rules)) }

func limabeanWith(policy string) starter {
	return func(t *testing.T, upstream lab.Kind) *dnsServer {
		s := newDNSLab(t, upstream)
		s.service = startLimabean(t, s.Lab, policy)
		s.pid = s.service.PID()
		t.Cleanup(func() {
			if counted := s.service.Status().Counters.Lookups; !t.Failed() && counted != uint64(s.asked) {
				t.Errorf("%d lookups were counted, of %d", counted, s.asked)
			}
		})
		return s
	}
}

// dnsmasqFirewall is the least that enforces dnsmasq's sets. Like limabean's
// table, it spares lookups on loopback the cost of connection tracking.
const dnsmasqFirewall = `table inet filter {
	set allowed4 { type ipv4_addr; }
	set allowed6 { type ipv6_addr; }
	chain raw {
		type filter hook output priority -300;
		ip daddr 127.0.0.2 udp dport 53 notrack
		ip saddr 127.0.0.2 udp sport 53 notrack
	}
	chain output {
		type filter hook output priority 0;
		oif lo accept
		ct state established,related accept
		ip daddr %v th dport 53 accept
		ip daddr @allowed4 accept
		ip6 daddr @allowed6 accept
		reject
	}
}`

func dnsmasq(logging bool) starter {
	return func(t *testing.T, upstream lab.Kind) *dnsServer {
		s := newDNSLab(t, upstream)
		s.Guest.Nft(fmt.Sprintf(dnsmasqFirewall, s.Upstream.Addr.Addr()))
		args := []string{
			"--keep-in-foreground", "--conf-file=/dev/null", "--pid-file=", "--user=root", "--group=", "--no-resolv", "--no-hosts",
			"--bind-interfaces", "--listen-address=" + lab.Resolver.Addr().String(), "--cache-size=1000", "--address=/#/",
			"--log-facility=" + lab.Tmpfs(t, folderSize) + "/log",
		}
		for i := range domains {
			args = append(args,
				fmt.Sprintf("--server=/%s/%v", domain(i), s.Upstream.Addr.Addr()),
				fmt.Sprintf("--nftset=/%s/4#inet#filter#allowed4,6#inet#filter#allowed6", domain(i)))
		}
		if logging {
			args = append(args, "--log-queries")
		}
		s.pid = startDaemon(t, s.Guest, "dnsmasq", args...)
		lab.Eventually(t, "dnsmasq to answer", func() bool {
			_, err := s.Guest.Exchange("udp", lab.Resolver, lab.Question("unlisted.test", dns.TypeA))
			return err == nil
		})
		return s
	}
}

// allowedNames returns count names, each with an address of its own.
func allowedNames(first, count int) (names []string) {
	for i := first; i < first+count; i++ {
		names = append(names, fmt.Sprintf("n%d.%s", i, domain(i%domains)))
	}
	return names
}

func blockedNames(count int) (names []string) {
	for i := range count {
		names = append(names, fmt.Sprintf("n%d.unlisted%d.test", i, i%domains))
	}
	return names
}

// dnsperf asks for the names, and returns its output. Every query must be
// answered with rcode.
func (s *dnsServer) dnsperf(names []string, rcode string, args ...string) string {
	s.t.Helper()
	data := writeFile(s.t, strings.Join(names, " A\n")+" A\n")
	out := s.Guest.MustRun("dnsperf", append([]string{"-s", lab.Resolver.Addr().String(), "-d", data}, args...)...)
	_, statistics, _ := strings.Cut(out, "Statistics:")
	sent := number(s.t, statistics, "Queries sent:")
	if number(s.t, statistics, rcode) != sent {
		s.t.Fatalf("not every query got %s:%s", rcode, statistics)
	}
	s.asked += int(sent)
	return out
}

// load keeps 100 queries in flight from 100 sockets, since programs don't share
// one. It returns the queries a second, and the server's CPU time for each in
// microseconds.
func (s *dnsServer) load(names []string, rcode string, args ...string) []float64 {
	s.t.Helper()
	before := cpuTime(s.t, s.pid)
	out := s.dnsperf(names, rcode, append(args, "-q", "100", "-c", "100")...)
	used := cpuTime(s.t, s.pid) - before
	return []float64{number(s.t, out, "Queries per second:"), used.Seconds() * 1e6 / number(s.t, out, "Queries sent:")}
}

// repeat asks for the names over and over for one round, after once to warm up.
func (s *dnsServer) repeat(names []string, rcode string, args ...string) []float64 {
	s.t.Helper()
	s.load(names, rcode, "-n", "1")
	return s.load(names, rcode, append(args, "-l", strconv.FormatFloat(roundTime.Seconds(), 'f', -1, 64))...)
}

// oneByOne asks for each name when the last is answered, and returns the
// microseconds that each took. dnsperf stalls with just one query in flight.
func (s *dnsServer) oneByOne(names []string) (micros []float64) {
	s.t.Helper()
	udp, err := s.Guest.Dial("udp", lab.Resolver)
	check(s.t, err)
	defer udp.Close()
	var client dns.Client
	for _, name := range names {
		reply, took, err := client.ExchangeWithConn(new(dns.Msg).SetQuestion(name+".", dns.TypeA), &dns.Conn{Conn: udp})
		if err != nil || len(reply.Answer) != 1 {
			s.t.Fatalf("%s: got %v, %v", name, reply, err)
		}
		micros = append(micros, took.Seconds()*1e6)
	}
	s.asked += len(names)
	return micros
}

// wantAdmitted checks that the server did its whole job, by the size of the
// guest's largest set.
func (s *dnsServer) wantAdmitted(want int) {
	s.t.Helper()
	var ruleset struct {
		Nftables []struct {
			Set struct{ Elem []json.RawMessage }
		}
	}
	check(s.t, json.Unmarshal([]byte(s.Guest.MustRun("nft", "--json", "list", "ruleset")), &ruleset))
	got := 0
	for _, object := range ruleset.Nftables {
		got = max(got, len(object.Set.Elem))
	}
	if got != want {
		s.t.Errorf("the kernel has %d addresses, want %d", got, want)
	}
}
