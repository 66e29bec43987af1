//go:build vm && linux

package vm

import (
	"fmt"
	"net/http"
	"net/netip"
	"os"
	"slices"
	"testing"

	"github.com/limabean/limabean/test/internal/lab"
)

const (
	token = "ghp_madeUp0123456789madeUp0123456789wxyz"
	// tokenPattern finds the token, and can be sent to the guest without being it.
	tokenPattern = "made[U]p0123456789"
	secretHost   = "gist.github.com"
	// secretFlags take the token from a file that holds it backwards, so that no file of the computer's has it.
	secretFlags = " --secret GH_TOKEN@" + secretHost + `='cmd:perl -e "print scalar reverse <>" ~/vault' --env "GREETING=it's \$plain"`
)

// geminiShell has the variables with which Gemini CLI runs a command.
const geminiShell = "GEMINI_CLI=1 GIT_CONFIG_NOSYSTEM=1 GIT_CONFIG_SYSTEM=/dev/null GIT_TERMINAL_PROMPT=0 " +
	"GIT_CONFIG_COUNT=1 GIT_CONFIG_KEY_0=credential.helper GIT_CONFIG_VALUE_0="

// prepareSecret starts the secret's host. It returns the variable that makes a
// gateway trust the lab's servers, for the start of a command line.
func (c *computer) prepareSecret(t *testing.T) string {
	addr := netip.MustParseAddr("198.51.100.40")
	c.sites[secretHost] = site{c.Site(secretHost, addr), addr}
	c.sites[secretHost].Demand(token)
	backwards := []byte(token)
	slices.Reverse(backwards)
	c.write(t, "vault", string(backwards))
	roots, err := os.ReadFile(lab.CAFile(t))
	must(t, err)
	c.write(t, "lab-roots.pem", string(roots))
	return "SSL_CERT_FILE=~/lab-roots.pem "
}

// secrets needs a VM that was made with secretFlags, and whose gateway is still its first.
func (g guest) secrets(t *testing.T) {
	web := g.sites[secretHost]
	served := web.Repo("notes", map[string]string{"README": "notes\n"})
	web.Mux.HandleFunc("/echo", func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.Header.Get("Authorization")) })

	g.user(t, `echo "$GREETING"`).prints("it's $plain")
	g.user(t, "git clone -q https://"+secretHost+"/notes.git && cd notes && git -c user.name=A -c user.email=a@example.com commit -qm Pushed --allow-empty && git push -q").exits(0)
	if got := g.MustRun("git", "-C", served, "log", "-1", "--format=%s"); got != "Pushed\n" {
		t.Errorf("the server's last commit is %q", got)
	}
	g.user(t, "cd notes && "+geminiShell+" git fetch").exits(0)
	g.user(t, `curl -sS -H "Authorization: token $GH_TOKEN" https://`+secretHost+`/echo | tee ~/reply | grep -c "^token $GH_TOKEN$"`).prints("1")
	g.user(t, "curl -sS -u them:strangers https://"+secretHost).says("takes no other credential")
	g.user(t, "sudo docker pull "+secretHost+"/image").omits("x509")
	if !slices.ContainsFunc(web.Requests(), func(r lab.Request) bool { return r.Path == "/v2/" }) {
		t.Error("Docker's daemon didn't reach the secret's host")
	}
	// The container's image is the guest's programs without its roots.
	g.user(t, `tar -cT /dev/null | docker import - empty >&2 &&
		docker run --rm -e GH_TOKEN $(for d in /usr /lib*; do echo -v $d:$d:ro; done) \
			empty /usr/bin/sh -c 'curl -sS -H "Authorization: token $GH_TOKEN" https://`+secretHost+`'`).prints("hello from " + secretHost)

	g.root(t, "sync; grep -rlsa -D skip -e "+tokenPattern+" /etc /home /root /run /tmp /var/log /proc/[0-9]*/environ $(findmnt -nt 9p,virtiofs -o TARGET); echo searched").prints("searched")
	// The computer's files include the guest's disk, which has the placeholder.
	g.run(t, `grep -rlsa -D skip -e "$1" ~ /proc/[0-9]*/cmdline || true; echo searched`, tokenPattern).prints("searched")
	g.run(t, `grep -rlsa -D skip -e "$(limabean ssh agent printenv GH_TOKEN)" .lima/agent || true`).says("disk")

	g.run(t, "limabean network ls agent && limabean doctor agent").says("GH_TOKEN", secretHost, "cmd:perl").omits(token)
	g.run(t, "limabean network log agent --secrets").says("GH_TOKEN  POST " + secretHost + "/notes.git/git-receive-pack")
	g.user(t, "limabean status; curl -sS http://192.168.5.4/v1/status").omits("vault")
}
