package workspace

import (
	"cmp"
	"context"
	"net/url"
	"regexp"
	"strings"

	"golang.org/x/net/publicsuffix"

	"github.com/limabean/limabean/hostctl/lima"
)

// Origin returns the origin's URL as https and without credentials, or "" if it
// has none or is a folder.
func (r Repo) Origin(ctx context.Context) string {
	c, _ := r.checkout(ctx)
	return c.origin(ctx)
}

// origin looks for the forge's own name, since an alias for ssh means nothing in a VM.
func (c checkout) origin(ctx context.Context) string {
	urls := c.settings["remote.origin.url"]
	if len(urls) == 0 {
		return ""
	}
	used := c.rewrite(urls[0])
	written, rewritten := httpsURL(urls[0]), httpsURL(used)
	switch {
	case strings.HasPrefix(used, "https://") || strings.HasPrefix(used, "http://"):
		return rewritten
	case isPublic(hostOf(written)):
		return written
	case rewritten == "" || isPublic(hostOf(rewritten)):
		return cmp.Or(rewritten, dotted(written))
	}
	if host := sshHost(ctx, hostOf(rewritten)); isPublic(host) {
		return strings.Replace(rewritten, hostOf(rewritten), host, 1)
	}
	return cmp.Or(dotted(written), rewritten)
}

// rewrite applies the longest insteadOf that matches, as git does.
func (c checkout) rewrite(remote string) string {
	result, longest := remote, 0
	for key, prefixes := range c.settings {
		base, ok := strings.CutSuffix(key, ".insteadof")
		for _, prefix := range prefixes {
			if ok && strings.HasPrefix(key, "url.") && strings.HasPrefix(remote, prefix) && len(prefix) > longest {
				result, longest = strings.TrimPrefix(base, "url.")+remote[len(prefix):], len(prefix)
			}
		}
	}
	return result
}

var (
	plainHost   = regexp.MustCompile(`^\w[\w.-]*$`)
	sshHostName = regexp.MustCompile(`(?m)^hostname (?:(?:alt)?ssh\.)?([\w.-]+)$`)
)

// sshHost returns the host that an alias of the person's stands for, or "". It connects to nothing.
// Forges take ssh on port 443 under a name that starts with ssh or altssh.
func sshHost(ctx context.Context, alias string) string {
	if !plainHost.MatchString(alias) {
		return ""
	}
	out, _ := lima.HostCommand(ctx, "ssh", "-G", "-o", "CanonicalizeHostname=no", alias).Output()
	if m := sshHostName.FindSubmatch(out); m != nil {
		return string(m[1])
	}
	return ""
}

func hostOf(address string) string {
	if u, err := url.Parse(address); err == nil {
		return u.Hostname()
	}
	return ""
}

// dotted returns the address, or "" if its host is a single word.
func dotted(address string) string {
	if !strings.Contains(hostOf(address), ".") {
		return ""
	}
	return address
}

// isPublic reports whether host lies under a real top-level domain.
func isPublic(host string) bool {
	i := strings.LastIndex(host, ".")
	_, icann := publicsuffix.PublicSuffix("name." + strings.ToLower(host[i+1:]))
	return i > 0 && icann
}

var scpLike = regexp.MustCompile(`^(?:[^/]*@)?([^/:@]+):/?([^:].*)$`)

func httpsURL(remote string) string {
	if m := scpLike.FindStringSubmatch(remote); m != nil && !strings.Contains(remote, "://") {
		return "https://" + m[1] + "/" + m[2]
	}
	u, err := url.Parse(remote)
	if err != nil || u.Host == "" {
		return ""
	}
	if u.Scheme != "https" { // The port is another protocol's.
		u.Host = strings.TrimSuffix(u.Host, ":"+u.Port())
	}
	return (&url.URL{Scheme: "https", Host: u.Host, Path: u.Path}).String()
}
