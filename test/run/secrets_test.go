//go:build linux

package run

import (
	"archive/tar"
	"compress/gzip"
	"fmt"
	"net/http"
	"net/http/httputil"
	"net/netip"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/limabean/limabean/test/internal/lab"
)

const (
	token = "ghp_madeUp0123456789madeUp0123456789wxyz"
	// goodSecret are the flags for a secret of the computer's first site.
	goodSecret = "--allow good.example.com,other.example.net --secret TOKEN@good.example.com"
)

// runWith is run with the token in the caller's variable of that name. It fails
// if the token is in anything that the command or limabean printed.
func (c *computer) runWith(variable, flags, script string) lab.Result {
	c.t.Helper()
	cmd := c.limited(flags, script)
	cmd.Env = append(cmd.Env, variable+"="+token)
	r := c.start(cmd).wait()
	if strings.Contains(r.Stdout+r.Stderr, token) {
		c.t.Errorf("the token was printed: %v", r)
	}
	return r
}

func TestSecretWithCurl(t *testing.T) {
	asEveryone(t, func(t *testing.T, c *computer) {
		c.good.Demand(token)
		c.good.Mux.HandleFunc("/echo", func(w http.ResponseWriter, r *http.Request) {
			dump, _ := httputil.DumpRequest(r, false)
			w.Header().Set("Content-Encoding", "gzip")
			z := gzip.NewWriter(w)
			_, _ = z.Write(dump)
			z.Close()
		})
		var elsewhere atomic.Value
		c.other.Mux.HandleFunc("/seen", func(_ http.ResponseWriter, r *http.Request) { elsewhere.Store(r.Header.Get("Authorization")) })
		want(t, c.runWith("TOKEN", goodSecret, `auth="Authorization: Bearer $TOKEN"
			curl -sS --http1.1 -H "$auth" https://good.example.com/a?private
			curl -sS --http2 -u "me:$TOKEN" -w '%{http_version}\n' https://good.example.com:8443
			curl -sS --compressed -H "$auth" https://good.example.com/echo | grep -c "$auth"
			curl -sS -H "$auth" http://good.example.com
			curl -sSv -H "$auth" https://other.example.net/seen 2>&1 | grep -o 'issuer: CN=limabean [a-z]*'
			curl -sS -H "Authorization: Bearer strangers" -o /dev/null -w '%{http_code}\n' https://good.example.com/strangers`),
			0, "hello from good.example.com\nhello from good.example.com:8443\n2\n1\nno valid token\nissuer: CN=limabean lab\n403\n",
			"TOKEN  GET good.example.com/a\n")
		if got, _ := elsewhere.Load().(string); !strings.HasPrefix(got, "Bearer limabean_") {
			t.Errorf("the other site got %q", got)
		}
		if strings.Contains(fmt.Sprint(c.good.Requests()), "strangers") {
			t.Error("the stranger's request reached the server")
		}
		want(t, c.runWith("TOKEN", goodSecret+" --other-credentials", `curl -sS -H "Authorization: Bearer strangers" https://good.example.com`),
			0, "no valid token\n")
	})
}

func TestSecretAllowsNothing(t *testing.T) {
	c := asUser(t)
	want(t, c.runWith("TOKEN", "--allow other.example.net --secret TOKEN@good.example.com",
		`curl -s https://good.example.com || curl -s --connect-to ::other.example.net: -u "me:$TOKEN" https://good.example.com || echo refused`),
		0, "refused\n", "secret TOKEN is of no use")
	untouched(t, "the secret's host", &c.good.Record)
}

func TestSecretWhereNamesAreNotChecked(t *testing.T) {
	c := asUser(t)
	c.good.Demand(token)
	for _, flags := range []string{"--learn", "--deny other.example.net", "--allow 198.51.100.10"} {
		want(t, c.runWith("TOKEN", flags+" --secret TOKEN@good.example.com",
			`curl -sS --resolve good.example.com:443:198.51.100.10 -u "me:$TOKEN" https://good.example.com`), 0, "hello from good.example.com\n")
	}
}

func TestCommandFindsTheValueNowhere(t *testing.T) {
	asEveryone(t, func(t *testing.T, c *computer) {
		c.write("token", token+"\n")
		cmd := c.limited("--offline --secret A@good.example.com=env:SOURCE --secret B@good.example.com=file:token --env PLAIN=a,b=c --env KEPT",
			`echo "${SOURCE-unset} ${COPY-unset} $PLAIN $KEPT"; [ "$(cat token)" = "$B" ] && echo covered
			cat /proc/[0-9]*/{environ,cmdline} 2>/dev/null | grep -ac 'made[U]p'; grep -rlE 'made[U]p|PRIVATE KEY' /run/.limabean . 2>/dev/null; true`)
		cmd.Env = append(cmd.Env, "SOURCE="+token, "COPY=https://"+token+"@good.example.com", "KEPT=kept")
		want(t, c.start(cmd).wait(), 0, "unset unset a,b=c kept\ncovered\n0\n")
	})
}

func TestSecretsSource(t *testing.T) {
	c := asUser(t)
	c.good.Demand(token)
	for source, said := range map[string]string{
		"env:UNSET": "secret TOKEN, from env:UNSET: the variable is not set",
		"file:gone": "secret TOKEN, from file:" + c.home + "/gone: no such file",
		"cmd:false": "secret TOKEN, from cmd:false: the command failed",
	} {
		want(t, c.run(goodSecret+"="+source, "echo started"), 1, "", said)
	}
	want(t, c.runWith("TOKEN", goodSecret+"="+token, "echo started"), 2, "", "never the value itself")
	want(t, c.runWith("TOKEN", goodSecret+" --env TOKEN", "echo started"), 2, "", "would expose")

	// A 401 makes the gateway run the command again.
	c.write("vault", "expired-token")
	c.write("fresh", token)
	want(t, c.run(goodSecret+"='cmd:cat vault'", `get() { curl -sS -u "me:$TOKEN" https://good.example.com; }
		get; cp fresh vault; sleep 1.1; get`), 0, "no valid token\nhello from good.example.com\n")
}

func TestSecretWithGitAndGh(t *testing.T) {
	c := asUser(t)
	at := netip.MustParseAddr("203.0.113.5")
	github := c.Site("github.com", at)
	c.Zone.Set("api.github.com", at)
	github.Demand(token)
	served := github.Repo("app", map[string]string{"README": "an app\n"})
	github.Mux.HandleFunc("/user", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, `{"login":"me"}`) })
	// The user's own helper must neither answer nor be given the placeholder to save.
	c.write(".gitconfig", "[credential]\nhelper = store\n")
	const saved = "https://me:their-own-token@github.com\n"
	c.write(".git-credentials", saved)
	want(t, c.runWith("GH_TOKEN", "--allow github --secret GH_TOKEN", `set -e; git clone -q git@github.com:app.git; cd app; cat README
		head -c 3000000 /dev/urandom >large; git add large; git commit -qm Pushed; git push -q
		gh api user --jq .login
		git push -q https://them:strangers@github.com/app.git HEAD:theirs || echo refused`), 0, "an app\nme\nrefused\n", "takes no other credential")
	if got := c.MustRun("git", "-C", served, "for-each-ref", "--format=%(refname) %(subject)"); got != "refs/heads/main Pushed\n" {
		t.Errorf("the server has %q", got)
	}
	if got := c.read(".git-credentials"); got != saved {
		t.Errorf("the user's credentials are now %q", got)
	}
}

func TestSecretWithNode(t *testing.T) {
	c := asUser(t)
	registry := c.Site("registry.npmjs.org", netip.MustParseAddr("203.0.113.6"))
	registry.Demand(token)
	registry.Mux.HandleFunc("/bean", func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, `{"name":"bean","dist-tags":{"latest":"1.0.0"},"versions":{"1.0.0":
			{"name":"bean","version":"1.0.0","dist":{"tarball":"https://registry.npmjs.org/bean.tgz"}}}}`)
	})
	registry.Mux.HandleFunc("/bean.tgz", func(w http.ResponseWriter, _ *http.Request) {
		z := gzip.NewWriter(w)
		archive := tar.NewWriter(z)
		for name, content := range map[string]string{"package.json": `{"name":"bean","version":"1.0.0"}`, "index.js": `console.log("a bean")`} {
			_ = archive.WriteHeader(&tar.Header{Name: "package/" + name, Mode: 0o644, Size: int64(len(content))})
			fmt.Fprint(archive, content)
		}
		archive.Close()
		z.Close()
	})
	c.write(".npmrc", "registry=https://registry.npmjs.org/\n//registry.npmjs.org/:_authToken=${NPM_TOKEN}\nupdate-notifier=false\n")
	c.write("fetch.mjs", `import "bean"
		for (const url of ["https://registry.npmjs.org", "https://good.example.com"])
			process.stdout.write(await (await fetch(url, {headers: {authorization: "Bearer " + process.env.NPM_TOKEN}})).text())`)
	want(t, c.runWith("NPM_TOKEN", "--allow npm,good.example.com --secret NPM_TOKEN", `npm install --prefix . --no-audit bean >&2 && node --no-warnings fetch.mjs`),
		0, "a bean\nhello from registry.npmjs.org\nhello from good.example.com\n")
}

func TestSecretWithPython(t *testing.T) {
	c := asUser(t)
	servePyPI(t, c) // The private index links to a file on a host that has no secret.
	c.good.Demand(token)
	c.good.Mux.HandleFunc("/simple/bean/", func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, `<!DOCTYPE html><a href="https://files.pythonhosted.org/bean-1.0-py3-none-any.whl">bean</a>`)
	})
	c.write("get.py", `import os, socket, ssl, requests
print(requests.get("https://good.example.com", headers={"X-API-Key": os.environ["TOKEN"]}).text, end="")
# These are the checks that Python 3.13 makes by default.
strict: ssl.SSLContext = ssl.create_default_context()
strict.verify_flags |= ssl.VERIFY_X509_STRICT | ssl.VERIFY_X509_PARTIAL_CHAIN
strict.wrap_socket(socket.create_connection(("good.example.com", 443)), server_hostname="good.example.com").close()
`)
	want(t, c.runWith("TOKEN", goodSecret+" --allow python", `PIP_CONFIG_FILE=/dev/null pip3 install -q --retries 0 --disable-pip-version-check \
		--index-url "https://__token__:$TOKEN@good.example.com/simple" --target lib bean && python3 lib/bean.py && python3 get.py`),
		0, "a bean\nhello from good.example.com\n")
}
