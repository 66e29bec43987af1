package policy

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
)

// DefaultBranches is what a push rule grants unless it names other branches.
const DefaultBranches = "agent/*"

// Push is what a push rule grants on its host.
type Push struct {
	// Repo is the repository's path in lower case, without ".git" or outer slashes.
	Repo string
	// Branches is a branch's name, in which each star matches any run of characters.
	Branches string
}

func (p Push) appendTo(b []byte) []byte {
	if p == (Push{}) {
		return b
	}
	b = append(append(b, '/'), p.Repo...)
	if p.Branches != DefaultBranches {
		b = append(append(b, ':'), p.Branches...)
	}
	return b
}

// covers reads the other pattern as a name, whose stars only a star can match.
func (p Push) covers(other Push) bool {
	return p.Repo == other.Repo && matchStars(p.Branches, other.Branches)
}

// matchStars reports whether s matches a pattern whose stars stand for any text.
func matchStars(pattern, s string) bool {
	parts := strings.Split(pattern, "*")
	s, ok := strings.CutPrefix(s, parts[0])
	if len(parts) == 1 {
		return ok && s == ""
	}
	for _, part := range parts[1 : len(parts)-1] {
		_, after, found := strings.Cut(s, part)
		s, ok = after, ok && found
	}
	return ok && strings.HasSuffix(s, parts[len(parts)-1])
}

const pushExample = "github.com/acme/app, or github.com/acme/app:fix/* for other branches than " + DefaultBranches

var (
	// remoteForm splits a remote into scheme, host, port, path and branches. A
	// colon after the host starts a port if a number follows, and else scp's path.
	remoteForm  = regexp.MustCompile(`^(?:([A-Za-z][A-Za-z+]*)://)?(?:[^/]*@)?([^/:@]+)(?::(\d+)/|:/?|/)([^:]+)(?::(.*))?$`)
	repoSegment = regexp.MustCompile(`^[a-z0-9_.~+-]+$`)
)

// ParsePush reads REPO[:BRANCHES] as a push rule. REPO is a host and a path, or
// a remote as git spells it. No error quotes a password.
func ParsePush(s string) (Rule, error) {
	m := remoteForm.FindStringSubmatch(s)
	if m == nil || len(s) > maxTarget || !strings.Contains(m[2], ".") {
		return Rule{}, errors.New(`"push" needs a repository with its host, as in ` + pushExample)
	}
	scheme, host, port, path, branches := strings.ToLower(m[1]), m[2], m[3], m[4], m[5]
	switch login, _, _ := strings.Cut(s, "/"); {
	case port == "":
	case scheme == "" && strings.Contains(login, "@"):
		path = port + "/" + path // scp's form has no port.
	case scheme == "" || scheme == "http" || scheme == "https": // Another scheme's port isn't the web server's.
		host += ":" + port
	}
	t, err := ParseTarget(host)
	if err != nil {
		return Rule{}, err
	}
	if t.isAddress() || t.IsPattern() {
		return Rule{}, fmt.Errorf(`"push" needs the name of one host, by which the gateway verifies the server, and %s is not one`, t)
	}
	r := Rule{Read: true, Target: t, Push: Push{Repo: repoName(path), Branches: DefaultBranches}}
	segments := strings.Split(r.Push.Repo, "/")
	for _, segment := range segments {
		if !repoSegment.MatchString(segment) || strings.Trim(segment, ".") == "" || strings.HasSuffix(r.Push.Repo, ".git") {
			return Rule{}, fmt.Errorf("that is not the path of one repository on %s: write it like %s", t, pushExample)
		}
	}
	if t.Name == "github.com" && len(segments) != 2 {
		return Rule{}, fmt.Errorf("a repository on GitHub is an owner and a name: write it like %s", pushExample)
	}
	if branches != "" || strings.HasSuffix(s, ":") {
		if r.Push.Branches, err = parseBranches(branches); err != nil {
			return Rule{}, err
		}
	}
	return r, nil
}

// repoName returns the one spelling of a repository's path.
func repoName(path string) string {
	return strings.TrimSuffix(strings.ToLower(strings.Trim(path, "/")), ".git")
}

func parseBranches(typed string) (string, error) {
	s := strings.TrimPrefix(typed, "refs/heads/")
	if strings.HasSuffix(s, "/") {
		s += "*"
	}
	if strings.HasPrefix(s, "refs/") || strings.ContainsAny(s, `#,;"'`) || strings.ContainsFunc(s, isSpace) || !validRef(strings.ReplaceAll(s, "*", "x")) {
		return "", fmt.Errorf("%s is not a branch or a pattern for branches, such as main or fix/*", quote(typed))
	}
	return s, nil
}
