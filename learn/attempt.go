package learn

import (
	"math"
	"slices"
	"strings"

	"github.com/miekg/dns"

	"github.com/limabean/limabean/learn/api"
	"github.com/limabean/limabean/policy"
)

// attemptGap is the longest pause within one attempt, in milliseconds.
const attemptGap = 1000

// An attempt is one try of a name by a program, which makes several records: a
// lookup of each type, or a connection to each of the name's addresses. It
// holds the numbers of A, AAAA and HTTPS lookups since the last pause. For
// connections it holds the end of the first address that was tried.
type attempt [3]uint16

// add reports whether rec begins a new attempt, and if so raises count. paused
// says that the name was last used more than attemptGap ago.
func (a *attempt) add(rec *Record, paused bool, count *uint32) (begins bool) {
	most := max(a[0], a[1], a[2])
	if paused || most == math.MaxUint16 && rec.Kind != Connection {
		*a, most = attempt{}, 0
	}
	begins = true
	if rec.Kind == Connection {
		addr := rec.Dest.Addr().As16()
		id := attempt{1, uint16(addr[12])<<8 | uint16(addr[13]), uint16(addr[14])<<8 | uint16(addr[15])}
		if begins = a[0] == 0 || *a == id; begins {
			*a = id
		}
	} else if i := slices.Index([]uint16{dns.TypeA, dns.TypeAAAA, dns.TypeHTTPS}, rec.Type); i >= 0 {
		// Programs that run at once mix their lookups, so the most frequent type counts.
		begins = a[i] == most
		a[i]++
	}
	if begins && *count < math.MaxUint32 {
		*count++
	}
	return begins
}

// ByAttempt returns entries as a person counts them: without the names that a search
// domain made of another row's, and with the attempts in place of Lookups and
// Blocked where the guest counted them.
func ByAttempt(entries []api.Entry) []api.Entry {
	// made holds each name that a search domain may have been added to.
	own, made := map[string]bool{}, map[string]bool{}
	for _, e := range entries {
		if label, _, _ := strings.Cut(e.Name, "."); e.Reason == policy.SearchSuffix {
			made[label] = true
		} else if e.Kind != Connection {
			own[e.Name] = true
		}
	}
	counted := make([]api.Entry, 0, len(entries))
	for _, e := range entries {
		// Of "wiki" and "wiki.corp.example", the second is the name to allow.
		if e.Reason == policy.SearchSuffix && hasStem(e.Name, own) || made[e.Name] && !e.Allowed {
			continue
		}
		if e.Attempts > 0 {
			e.Failed, e.Containers = attemptsAmong(e, e.Failed), attemptsAmong(e, e.Containers)
			e.Lookups, e.Blocked = e.Attempts, e.BlockedAttempts
		}
		counted = append(counted, e)
	}
	return counted
}

// attemptsAmong turns some of e's lookups into attempts. It is exact only where
// that matters: when they are all of the lookups.
func attemptsAmong(e api.Entry, some uint64) uint64 {
	if some == e.Lookups {
		return e.Attempts
	}
	return min(some, e.Attempts-1)
}

// hasStem reports whether name begins with two or more labels that are in stems.
func hasStem(name string, stems map[string]bool) bool {
	for end := strings.LastIndexByte(name, '.'); end > strings.IndexByte(name, '.'); end = strings.LastIndexByte(name[:end], '.') {
		if stems[name[:end]] {
			return true
		}
	}
	return false
}
