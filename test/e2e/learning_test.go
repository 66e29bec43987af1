//go:build linux

package e2e

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/miekg/dns"

	"github.com/limabean/limabean/learn"
	"github.com/limabean/limabean/learn/api"
	"github.com/limabean/limabean/policy"
	"github.com/limabean/limabean/test/internal/lab"
)

// jobSites are names that a job may use, each with a stranger's name beside it.
// The search domain is corp-one.com.
var jobSites = [][2]string{
	{"www.site-one.com", "www.site-two.com"},
	{"api.dev.corp-one.com", "www.corp-one.com"},
	{"db.prod.corp-one.com", "www.corp-one.com"},
	{"mine.oss-cn-hangzhou.aliyuncs.com", "theirs.oss-cn-hangzhou.aliyuncs.com"},
	{"mine.azurecr.io", "theirs.azurecr.io"},
	{"mine.openai.azure.com", "theirs.openai.azure.com"},
	{"dl.google.com", "script.google.com"},
	{"o123.ingest.sentry.io", "o124.ingest.sentry.io"},
	{"me.github.io", "them.github.io"},
	{"app.198.51.100.9.nip.io", "203.0.113.30.nip.io"},
	{"h1.forge.example", "h2.forge.example"},
	{"n1.c0.vendor-one.net", "n1.c1.vendor-two.net"},
}

// A jobStep is a lookup, a lookup and then a connection, or a connection to an address.
type jobStep struct {
	from    *lab.Host
	name    string
	qtype   uint16
	network string
	dest    netip.AddrPort
}

func (j jobStep) String() string {
	return fmt.Sprint(j.name, " ", dns.Type(j.qtype), " ", j.network, " ", j.dest)
}

func (j jobStep) run() error {
	if j.name != "" {
		if reply := j.from.Query(j.name, j.qtype); len(reply.Answer) == 0 {
			return fmt.Errorf("the lookup got %s", dns.RcodeToString[reply.Rcode])
		}
	}
	if j.network == "" {
		return nil
	}
	return probe(j.from, j.network, j.dest)
}

// namedBy reports whether r tells the person of the step.
func (j jobStep) namedBy(r learn.Refused) bool {
	if r.Kind == learn.Lookup {
		return r.Name == j.name
	}
	return (r.Name == j.name || r.Name == j.dest.String()) && r.Port == j.dest.Port() && r.Protocol.String() == j.network
}

func (s *scene) randomJob(random *rand.Rand) (job []jobStep) {
	ports := []uint16{5432, 8444, 3478}
	for i, site := range jobSites {
		addr := netip.AddrFrom4([4]byte{198, 51, 100, byte(100 + i)})
		if random.IntN(4) == 0 {
			addr = netip.AddrFrom4([4]byte{10, 99, 0, byte(100 + i)})
		}
		direct := netip.AddrFrom4([4]byte{203, 0, 113, byte(100 + i)})
		s.Zone.Set(site[0], addr)
		s.Zone.Set(site[1], blockedAddrs[0])
		s.Zone.Add("_db._tcp."+site[0]+" 60 SRV 0 0 5432 "+site[0], site[0]+` 60 TXT "a"`)
		s.echo([]netip.Addr{addr, direct}, ports...)
		for range random.IntN(4) {
			step := jobStep{from: s.clients[random.IntN(2)], name: site[0], qtype: dns.TypeA}
			network, port := []string{"tcp", "tcp", "udp"}[random.IntN(3)], ports[random.IntN(len(ports))]
			switch random.IntN(8) {
			case 0:
				step.name, step.qtype = "_db._tcp."+site[0], dns.TypeSRV
			case 1:
				step.qtype = dns.TypeTXT
			case 2:
				step.name, step.network, step.dest = "", network, at(direct, port)
			case 3:
			default:
				step.network, step.dest = network, at(addr, port)
			}
			job = append(job, step)
		}
	}
	random.Shuffle(len(job), func(i, j int) { job[i], job[j] = job[j], job[i] })
	return job
}

func TestLearnedJobRunsAgainUnderTheLock(t *testing.T) {
	t.Parallel()
	for seed := range uint64(4) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) { learnAndRunAgain(newScene(t), seed) })
	}
}

func learnAndRunAgain(s *scene, seed uint64) {
	t, gateway := s.t, behindGateway(s.t)
	job := s.randomJob(rand.New(rand.NewPCG(seed, 0)))
	if !gateway { // A gateway gives its guest no search domain.
		s.Guest.SetFile("/etc/resolv.conf", "nameserver 127.0.0.2\nsearch corp-one.com\n")
	}
	const waiting = "learn\nallow h1.forge.example:5432\ndeny site-one.com:8444\n"
	service := s.Serve(waiting)
	var connections uint64
	for _, step := range job {
		if err := step.run(); err != nil {
			t.Fatalf("while learning, %v: %v", step, err)
		}
		if step.network != "" {
			connections++
		}
	}
	var learned []api.Learned
	lab.Eventually(t, "every connection in the record", func() bool {
		var err error
		learned, err = service.Client().Learned(t.Context())
		s.must(err)
		var seen uint64
		for _, l := range learned {
			if l.Kind == api.Connection {
				seen += l.Lookups
			}
		}
		return seen >= connections
	})
	file, err := policy.Parse([]byte(waiting))
	s.must(err)
	p, err := learn.Propose(learned, file, learn.Options{Now: time.Now(), Gateway: gateway, Read: gateway && seed%2 == 1})
	s.must(err)
	p.File.SetLocked(true)
	service.SetPolicy(string(p.File.Bytes()))
	if len(p.Gaps) > 0 {
		t.Errorf("the record has gaps: %q", p.Gaps)
	}

	for _, step := range job {
		if err, named := step.run(), slices.ContainsFunc(p.Refused, step.namedBy); (err != nil) != named {
			t.Errorf("%v gave %v, and was named: %t\n%s%q", step, err, named, p.File.Bytes(), p.Notes())
		}
	}
	for _, site := range jobSites {
		if reply := s.Guest.Query(site[1], dns.TypeA); reply.Rcode != dns.RcodeNameError && (!gateway || site[1] != "www.corp-one.com") {
			t.Errorf("%s is open under\n%s", site[1], p.File.Bytes())
		}
	}

	// The rules that were named let the rest through.
	for _, r := range p.Refused {
		if r.Rule.Deny {
			p.File.Remove(func(rule policy.Rule) bool { return rule == r.Rule })
		} else {
			s.must(p.File.Add(r.Rule))
		}
	}
	service.SetPolicy(string(p.File.Bytes()))
	for _, step := range job {
		if err := step.run(); err != nil {
			t.Errorf("with the named rules, %v: %v\n%s", step, err, p.File.Bytes())
		}
	}
}

func TestLookupFromANewBridgeIsLearned(t *testing.T) {
	w := start(t, "learn\n")
	// A stopped service can't steer the new bridge, which is how it is for a moment anyway.
	resume := w.pause()
	container := w.Bridge("br-new", "172.30.0.1/16", "fd30::1/64").Container()
	conn := &dns.Conn{Conn: w.open(container, "udp", w.Upstream.Addr)}
	must(t, conn.WriteMsg(lab.Question("allowed.test", dns.TypeA)))
	resume()
	lab.Eventually(t, "an answer to the repeated query", func() bool {
		_ = conn.WriteMsg(lab.Question("allowed.test", dns.TypeA)) // It may be refused before the service listens.
		must(t, conn.SetReadDeadline(time.Now().Add(100*time.Millisecond)))
		_, err := conn.ReadMsg()
		return err == nil
	})
	learned, err := w.service.Client().Learned(t.Context())
	must(t, err)
	if len(learned) != 1 || learned[0].Name != "allowed.test" || w.entry("allowed.test").Containers == 0 {
		t.Errorf("learned %+v, and logged %+v", learned, w.entry("allowed.test"))
	}
	if w.Guest.Resolve("other.test"); w.entry("other.test").Containers != 0 {
		t.Errorf("the guest's own lookup is logged as %+v", w.entry("other.test"))
	}
}

// pause stops the service's process until resume is called.
func (w *world) pause() (resume func()) {
	must(w.t, syscall.Kill(w.service.PID(), syscall.SIGSTOP))
	resume = sync.OnceFunc(func() { must(w.t, syscall.Kill(w.service.PID(), syscall.SIGCONT)) })
	w.t.Cleanup(resume)
	return resume
}
