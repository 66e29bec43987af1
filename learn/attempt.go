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

// attempts counts how often programs tried a name. One try is several records:
// a lookup of each type, or a connection to each of the name's addresses.
type attempts struct {
	count uint32
	// recent holds, since the last pause, the lookups of A, AAAA and HTTPS.
	// For connections it holds the end of the first address that was tried.
	recent [3]uint16
}

// add reports whether rec begins a new attempt. paused says that the name was
// last used more than attemptGap ago.
func (a *attempts) add(rec *Record, paused bool) (begins bool) {
	if paused || slices.Max(a.recent[:]) == math.MaxUint16 && rec.Kind != Connection {
		a.recent = [3]uint16{}
	}
	begins = true
	if rec.Kind == Connection {
		addr := rec.Dest.Addr().As16()
		id := [3]uint16{1, uint16(addr[12])<<8 | uint16(addr[13]), uint16(addr[14])<<8 | uint16(addr[15])}
		if begins = a.recent[0] == 0 || a.recent == id; begins {
			a.recent = id
		}
	} else if i := slices.Index([]uint16{dns.TypeA, dns.TypeAAAA, dns.TypeHTTPS}, rec.Type); i >= 0 {
		// Programs that run at once mix their lookups, so the most frequent type counts.
		begins = a.recent[i] == slices.Max(a.recent[:])
		a.recent[i]++
	}
	if begins && a.count < math.MaxUint32 {
		a.count++
	}
	return begins
}

// Fold returns entries as a person counts them: without the names that a search
// domain made of another row's, and with the attempts in place of Lookups and
// Blocked where the guest counted them.
func Fold(entries []api.Entry) []api.Entry {
	// made holds each name that a search domain may have been added to.
	own, made := map[string]bool{}, map[string]bool{}
	for _, e := range entries {
		if label, _, _ := strings.Cut(e.Name, "."); e.Reason == policy.SearchSuffix {
			made[label] = true
		} else if e.Kind != Connection {
			own[e.Name] = true
		}
	}
	folded := make([]api.Entry, 0, len(entries))
	for _, e := range entries {
		// Of "wiki" and "wiki.corp.example", the second is the name to allow.
		if e.Reason == policy.SearchSuffix && hasStem(e.Name, own) || made[e.Name] && !e.Allowed {
			continue
		}
		if e.Attempts > 0 {
			e.Lookups, e.Blocked, e.Failed = e.Attempts, e.BlockedAttempts, failedAttempts(e)
		}
		folded = append(folded, e)
	}
	return folded
}

// failedAttempts is exact only where it matters: when every lookup failed.
func failedAttempts(e api.Entry) uint64 {
	if e.Failed == e.Lookups {
		return e.Attempts
	}
	return min(e.Failed, e.Attempts-1)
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
