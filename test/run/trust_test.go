//go:build linux

package run

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/limabean/limabean/test/internal/lab"
)

func TestReadFlagRefusesAnUpload(t *testing.T) {
	asEveryone(t, func(t *testing.T, c *computer) {
		want(t, c.run("--read good.example.com", `curl -sS https://good.example.com/a; curl -s -o /dev/null -w '%{http_code}\n' -d leak https://good.example.com/gists?x`),
			0, "hello from good.example.com\n403\n", "limabean blocked:\n  POST good.example.com/gists (", "--allow good.example.com")
		if got := fmt.Sprint(c.good.Requests()); strings.Contains(got, "gists") {
			t.Errorf("the server got %s", got)
		}
	})
}

func TestPushFlagOpensOnlyItsBranches(t *testing.T) {
	c := asUser(t)
	served := c.good.Repo("acme/app", map[string]string{"README": "an app\n"})
	want(t, c.run("--push good.example.com/acme/app", `set -e; git clone -q https://good.example.com/acme/app.git; cd app
		git commit -qm Pushed --allow-empty; git push -q origin HEAD:agent/x; ! git push -q origin HEAD:main`), 0, "",
		"POST good.example.com/acme/app.git/git-receive-pack (", "--push good.example.com/acme/app:main")
	if got := c.MustRun("git", "-C", served, "for-each-ref", "--format=%(refname) %(subject)"); got != "refs/heads/agent/x Pushed\nrefs/heads/main Start\n" {
		t.Errorf("the server has %q", got)
	}
}

func TestClientsThatReadNoVariableTrustTheRun(t *testing.T) {
	c := asUser(t)
	const hello = "hello from good.example.com\n"
	for _, flags := range []string{goodSecret, "--read good.example.com --allow other.example.net"} {
		// tstclnt checks a certificate against the NSS database, as Chromium does.
		want(t, c.runWith("TOKEN", flags, `wget -qO- https://good.example.com; env -i curl -sS https://good.example.com https://other.example.net
			tstclnt -d sql:$HOME/.pki/nssdb -h good.example.com -p 443 -Q >&2`), 0, hello+hello+"hello from other.example.net\n")
	}
	want(t, c.sh(`ls -A .pki/nssdb`), 0, "")
	want(t, c.run("--read good.example.com", `curl -s --cacert /dev/stdin https://good.example.com <`+lab.CAFile(t)), 60, "", "rejected the gateway's certificate")
}

func TestRunThatReadsNothingLeavesTrustAlone(t *testing.T) {
	c := asUser(t)
	const show = `echo "$SSL_CERT_FILE ${JAVA_TOOL_OPTIONS-unset}"; cksum </etc/ssl/certs/ca-certificates.crt`
	want(t, c.run("--allow good.example.com", show), 0, c.sh(show).Stdout)
}

func TestCommandSeesNoProxy(t *testing.T) {
	c := asUser(t)
	want(t, c.sh(`HTTPS_PROXY=http://me:made-up@127.0.0.1:3128 no_proxy=a limabean run --offline --env no_proxy -- sh -c 'env | grep -i _proxy='`), 0, "no_proxy=a\n")
}

func TestSecretOutranksARewriteToSSH(t *testing.T) {
	c := asUser(t)
	github := c.Site("github.com", netip.MustParseAddr("203.0.113.5"))
	github.Demand(token)
	served := github.Repo("acme/app", map[string]string{"README": "an app\n"})
	for i, rewrite := range []string{
		"[url \"git@github.com:\"]\ninsteadOf = https://github.com/\n",
		"[url \"ssh://git@github.com\"]\npushInsteadOf = https://github.com\n",
		"[url \"git@github-work:acme/\"]\ninsteadOf = https://github.com/acme/\n",
	} {
		c.write(".gitconfig", rewrite+"[core]\nsshCommand = echo ssh was started >&2; false\n")
		want(t, c.runWith("GH_TOKEN", "--allow github --secret GH_TOKEN", fmt.Sprintf(`set -e; git clone -q https://github.com/acme/app.git %d; cd %[1]d
			git commit -qm %[1]d --allow-empty; git push -q`, i)), 0, "")
	}
	if got := c.MustRun("git", "-C", served, "log", "--format=%s"); got != "2\n1\n0\nStart\n" {
		t.Errorf("the server's commits are %q", got)
	}
}
