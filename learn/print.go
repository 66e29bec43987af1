package learn

import (
	"bufio"
	"fmt"
	"io"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/limabean/limabean/learn/api"
	"github.com/limabean/limabean/policy"
	"github.com/limabean/limabean/policy/setup"
)

// Blocked returns the entries that were refused at least once.
func Blocked(entries []api.Entry) []api.Entry {
	blocked := []api.Entry{}
	for _, e := range entries {
		if e.Blocked > 0 {
			blocked = append(blocked, e)
		}
	}
	return blocked
}

// WriteTable prints entries, counted [ByAttempt], for people, with times in the local zone, and
// with the verdict of today's rules where their Advice gives one. They must
// come from a Recorder or an [api.Client], which makes their text safe to print.
func WriteTable(w io.Writer, entries []api.Entry) error {
	// One long name gets a long line, rather than widening everyone's.
	const widest = 48
	entries = ByAttempt(entries)
	width := len("NAME")
	for _, e := range entries {
		if n := len(Label(e)); n <= widest {
			width = max(width, n)
		}
	}
	// These columns appear only where they tell something.
	from := slices.ContainsFunc(entries, func(e api.Entry) bool { return e.Containers > 0 })
	sent := slices.ContainsFunc(entries, func(e api.Entry) bool { return e.Sent > 0 })
	out := bufio.NewWriter(w)
	row := func(name string, kind, count, blocked, bytes any, client, last, verdict string) {
		fmt.Fprintf(out, "%-*s  %-10s  %7v  %7v  ", width, name, kind, count, blocked)
		if sent {
			fmt.Fprintf(out, "%10v  ", bytes)
		}
		if from {
			fmt.Fprintf(out, "%-9s  ", client)
		}
		fmt.Fprintf(out, "%-15s  %s\n", last, verdict)
	}
	row("NAME", "KIND", "COUNT", "BLOCKED", "BYTES SENT", "FROM", "LAST", "VERDICT")
	for _, e := range entries {
		row(Label(e), kindWord(e.Kind, e.Protocol, e.Method), e.Lookups, e.Blocked, e.Sent, clientWord(e), e.Last.Local().Format(time.Stamp), entryVerdict(e))
	}
	return out.Flush()
}

// kindWord tells a TCP connection from a request, and from the other protocols.
func kindWord(kind Kind, protocol, method string) string {
	switch {
	case method != "":
		return "request"
	case protocol != "" && protocol != policy.TCP.String():
		return protocol
	}
	return string(kind)
}

func clientWord(e api.Entry) string {
	switch e.Containers {
	case 0:
		return "VM"
	case e.Lookups:
		return "container"
	}
	return "both"
}

// WriteEvent prints an event as one line for people, on WriteTable's terms. It
// leaves out one that only repeats an attempt.
func WriteEvent(w io.Writer, e api.Event) error {
	var line strings.Builder
	if e.Missed > 0 {
		fmt.Fprintf(&line, "(%d events came too fast to show)\n", e.Missed)
	}
	if e.Repeat {
		_, err := io.WriteString(w, line.String())
		return err
	}
	what := e.Type
	if e.Kind == Connection {
		what = kindWord(e.Kind, e.Protocol, e.Method)
	}
	fmt.Fprintf(&line, "%s  %-7s  %s  %s  %s", e.Time.Local().Format(time.TimeOnly), e.Verdict, Label(api.Entry{Name: e.Name, Port: e.Port, Method: e.Method, Path: e.Path}), what, e.Reason)
	if e.Container {
		fmt.Fprintf(&line, "  from the container at %s", e.Client)
	}
	if e.Count > 1 {
		fmt.Fprintf(&line, "  x%d", e.Count)
	}
	_, err := fmt.Fprintln(w, line.String())
	return err
}

// Label returns what to call e before a person.
func Label(e api.Entry) string {
	if e.Folded && e.Name != api.Overflow {
		return "*." + e.Name
	}
	if e.Method != "" && e.Port == httpsPort {
		return e.Method + " " + e.Name + e.Path
	} else if e.Method != "" {
		return e.Method + " " + withPort(e.Name, e.Port) + e.Path
	}
	return withPort(e.Name, e.Port)
}

func withPort(name string, port uint16) string {
	if dest, err := netip.ParseAddrPort(name); dest.Addr() == setup.HostAddr {
		name = string(policy.Host)
	} else if err == nil {
		return name
	}
	if port == 0 {
		return name
	}
	return fmt.Sprintf("%s:%d", name, port)
}

func entryVerdict(e api.Entry) string {
	verdict := api.Blocked
	switch {
	case e.Failed > 0 && e.Failed == e.Lookups:
		verdict = api.Failed
	case e.Allowed:
		verdict = api.Allowed
	}
	switch now := e.Advice; {
	case now.Now == api.Allowed && verdict == api.Blocked:
		return "allowed now"
	case now.Now == api.Blocked && verdict != api.Blocked:
		return fmt.Sprintf("blocked now: %s", now.Reason)
	case now.Now == api.Blocked && e.Reason != policy.SearchSuffix:
		e.Reason = now.Reason
	}
	if e.Reason == policy.NoSuchName {
		return string(e.Reason)
	}
	if e.Reason == "" || e.Reason == policy.Listed {
		return string(verdict)
	}
	return fmt.Sprintf("%s: %s", verdict, e.Reason)
}
