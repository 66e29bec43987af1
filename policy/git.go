package policy

import (
	"bytes"
	"errors"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// This file reads the requests of git's smart HTTP protocol, as gitprotocol-pack(5)
// and gitprotocol-v2(5) describe them.

// maxCommands bounds the commands of a push, which is some thousands of refs.
const maxCommands = 1 << 20

// A PushRequest is what a push asks for, and all that git's report on it needs.
type PushRequest struct {
	// Refs is empty for the lone flush with which git tests the way before a large push.
	Refs []RefUpdate
	// Capabilities are those that the client asked for.
	Capabilities []string
}

// A RefUpdate is one command of a push. Its Name is a valid ref's.
type RefUpdate struct {
	Name   string
	Delete bool
	// Refused says why no rule grants it, or is empty.
	Refused string
}

var (
	errPacket = errors.New("it is not made of git's packets")

	objectID    = `(?:[0-9a-f]{40}|[0-9a-f]{64})`
	shallowLine = regexp.MustCompile(`^shallow ` + objectID + `$`)
	commandLine = regexp.MustCompile(`^(` + objectID + `) (` + objectID + `) (refs/.+)$`)
)

// readPacket returns a packet's stated length, and its text without a final
// newline. The lengths below 4 are markers with no text, and 0 is the flush.
func readPacket(r io.Reader) (length int, text string, err error) {
	var head [4]byte
	if _, err := io.ReadFull(r, head[:]); err != nil {
		return 0, "", err
	}
	n, err := strconv.ParseUint(string(head[:]), 16, 16)
	if err != nil || n == 3 || n == 4 {
		return 0, "", errPacket
	}
	data := make([]byte, max(int(n)-len(head), 0))
	if _, err := io.ReadFull(r, data); err != nil {
		return 0, "", errPacket
	}
	return int(n), strings.TrimSuffix(string(data), "\n"), nil
}

// readPush reads a push up to the flush that ends its commands, and leaves the
// pack unread. With an error it returns the commands that it did read.
func readPush(body io.Reader) (push PushRequest, err error) {
	for size := 0; ; {
		length, line, err := readPacket(body)
		if size += length; size > maxCommands {
			return PushRequest{}, errors.New("it has too many refs")
		}
		switch {
		case err != nil:
			return PushRequest{}, errPacket
		case length == 0 && len(push.Refs) == 0:
			if n, _ := io.CopyN(io.Discard, body, 1); n > 0 {
				return push, errors.New("it has data and no command")
			}
			return push, nil
		case length == 0 && slices.Contains(push.Capabilities, "push-options"):
			return push, errors.New("it has push options, by which a forge can be made to do more than take a push")
		case length == 0:
			return push, nil
		case strings.HasPrefix(line, "push-cert"):
			return PushRequest{}, errors.New("it is a signed push, whose commands are inside its certificate")
		case len(push.Refs) == 0 && shallowLine.MatchString(line):
			continue
		case len(push.Refs) == 0:
			var capabilities string
			line, capabilities, _ = strings.Cut(line, "\x00")
			push.Capabilities = strings.FieldsFunc(capabilities, func(r rune) bool { return r <= ' ' })
		}
		m := commandLine.FindStringSubmatch(line)
		if m == nil || len(m[1]) != len(m[2]) || !validRef(m[3]) {
			return PushRequest{}, errors.New("it has a command that is not the update of a ref")
		}
		push.Refs = append(push.Refs, RefUpdate{Name: m[3], Delete: strings.Trim(m[2], "0") == ""})
	}
}

// validRef follows git-check-ref-format(1). It also wants printable UTF-8 of a
// bounded length, so that a valid name is safe to show.
func validRef(name string) bool {
	for part := range strings.SplitSeq(name, "/") {
		if part == "" || part[0] == '.' || strings.HasSuffix(part, ".lock") {
			return false
		}
	}
	return len(name) <= maxTarget && utf8.ValidString(name) && !strings.HasSuffix(name, ".") &&
		!strings.Contains(name, "..") && !strings.Contains(name, "@{") &&
		!strings.ContainsFunc(name, func(r rune) bool { return !unicode.IsPrint(r) || strings.ContainsRune(` ~^:?*[\`, r) })
}

// checkFetch makes sure that a body is a request to git-upload-pack, since any
// server can be sent a path that ends in that name.
func checkFetch(body []byte) *objection {
	const maxLine = 4 << 10
	r := bytes.NewReader(body)
	for first := true; first || r.Len() > 0; first = false {
		length, line, err := readPacket(r)
		// In version 2, capabilities may come before the command.
		opens := length == 0 && r.Len() == 0 || slices.ContainsFunc([]string{"want ", "command=", "agent=", "object-format="}, func(word string) bool {
			return strings.HasPrefix(line, word)
		})
		if err != nil || length > maxLine || first && !opens || strings.ContainsFunc(line, unicode.IsControl) {
			return object(Ambiguous, "its body is not one of git's requests to fetch")
		}
	}
	return nil
}
