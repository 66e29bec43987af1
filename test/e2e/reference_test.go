//go:build linux

package e2e

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"
)

// The reference model restates docs/reference/policy.md and the promises in a few lines.
// It shares no code with the service.

const modelLifetime = 12 * time.Hour

type modelRule struct {
	deny   bool
	name   string // empty in an address rule
	prefix netip.Prefix
	port   uint16 // 0 for any
	until  time.Time
}

func (r modelRule) String() string {
	target := r.name
	if r.prefix.IsValid() {
		target = r.prefix.String()
	}
	if r.port != 0 && r.prefix.Addr().Is6() {
		target = "[" + target + "]"
	}
	if r.port != 0 {
		target += fmt.Sprint(":", r.port)
	}
	if !r.until.IsZero() {
		target += " until " + r.until.UTC().Format(time.RFC3339)
	}
	if r.deny {
		return "deny " + target
	}
	return "allow " + target
}

// A modelAnswer is an address that a lookup gave.
type modelAnswer struct {
	name string
	addr netip.Addr
}

type reference struct {
	mode  string // "allowlist", or the line "open", "learn" or "offline"
	rules []modelRule
	now   time.Time
	// When each answer was last given, and whether its name has been allowed ever since.
	answered map[modelAnswer]time.Time
	unbroken map[modelAnswer]bool
}

func (m *reference) file() string {
	var lines []string
	allows := false
	for _, r := range m.rules {
		if r.deny || m.mode == "allowlist" || m.mode == "learn" {
			lines, allows = append(lines, r.String()), allows || !r.deny
		}
	}
	if m.mode != "allowlist" {
		lines = append(lines, m.mode)
	} else if !allows {
		lines = append(lines, "offline")
	}
	return strings.Join(lines, "\n") + "\n"
}

func (m *reference) open() bool { return m.mode == "open" || m.mode == "learn" }

// has reports whether a live rule of that kind matches on the port.
func (m *reference) has(deny bool, port uint16, matches func(modelRule) bool) bool {
	return (deny || m.mode == "allowlist") && slices.ContainsFunc(m.rules, func(r modelRule) bool {
		return r.deny == deny && (r.until.IsZero() || m.now.Before(r.until)) && (r.port == 0 || r.port == port) && matches(r)
	})
}

func above(name string) func(modelRule) bool {
	return func(r modelRule) bool { return name == r.name || strings.HasSuffix(name, "."+r.name) }
}

func around(addr netip.Addr) func(modelRule) bool {
	return func(r modelRule) bool { return r.prefix.Contains(addr) }
}

// onSomePort tries the ports that rules name, and one that none does.
func onSomePort(f func(uint16) bool) bool { return f(1) || slices.ContainsFunc(modelPorts, f) }

func (m *reference) allowsName(name string, port uint16) bool {
	return !m.has(true, port, above(name)) && (m.open() || m.has(false, port, above(name)))
}

func (m *reference) resolves(name string) bool {
	return onSomePort(func(port uint16) bool { return m.allowsName(name, port) })
}

// opens reports whether the policy lets an answer open a port.
func (m *reference) opens(a modelAnswer, port uint16) bool {
	if a.addr.IsPrivate() && !m.open() && !m.has(false, port, func(r modelRule) bool { return r.name == a.name }) {
		return false
	}
	return m.allowsName(a.name, port) && !m.has(true, port, around(a.addr))
}

func (m *reference) useful(a modelAnswer) bool {
	return onSomePort(func(port uint16) bool { return m.opens(a, port) })
}

// settle notes the answers that a change has revoked.
func (m *reference) settle() {
	for a := range m.answered {
		m.unbroken[a] = m.unbroken[a] && m.useful(a)
	}
}

// reachable says whether a port must be open, and whether it may be. They differ
// only for an answer that was revoked and allowed again, or that has expired while
// another name's answer with the same address has not: nothing is promised there.
func (m *reference) reachable(addr netip.Addr, port uint16) (must, may bool) {
	return m.reachableIf(m.opens, addr, port)
}

// reachableChecked is reachable for UDP while names are checked, when a name's rule must give the port.
func (m *reference) reachableChecked(addr netip.Addr, port uint16) (must, may bool) {
	return m.reachableIf(func(a modelAnswer, port uint16) bool {
		return m.opens(a, port) && m.has(false, port, func(r modelRule) bool {
			return r.port == port && (r.name == a.name || !a.addr.IsPrivate() && above(a.name)(r))
		})
	}, addr, port)
}

func (m *reference) reachableIf(opening func(modelAnswer, uint16) bool, addr netip.Addr, port uint16) (must, may bool) {
	if m.has(true, port, around(addr)) {
		return false, false
	}
	if m.open() || m.has(false, port, around(addr)) {
		return true, true
	}
	var anyFresh, anyOpens bool
	for a, when := range m.answered {
		if a.addr == addr {
			fresh, opens := m.now.Sub(when) < modelLifetime, opening(a, port)
			must = must || fresh && opens && m.unbroken[a]
			anyFresh, anyOpens = anyFresh || fresh, anyOpens || opens
		}
	}
	return must, anyFresh && anyOpens
}
