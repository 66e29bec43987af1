//go:build vm && linux

package vm

import (
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"strings"
	"testing"

	"github.com/limabean/limabean/test/internal/lab"
)

// readingProject has the agent's own rules added to it.
const readingProject = "workspace: clone\nmemory: 2\nnetwork:\n  read: [github, npm, docker]\n"

// TestReading has root try to get work in and data out of a VM that `agent --push` made.
func TestReading(t *testing.T) {
	c := newComputer(t)
	withKey := c.serveAgent(t)
	forge := c.sites["github.com"]
	repo := forge.Repo("acme/app", map[string]string{"README": "app\n"})
	c.write(t, "app/.limabean.yaml", readingProject)
	c.run(t, withKey+"export GH_TOKEN="+token+`; cd app
		git config --global user.name Person; git config --global user.email person@example.com
		git init -qb main; git remote add origin https://github.com/acme/app.git; git -c http.sslCAInfo=$SSL_CERT_FILE pull -q origin main
		limabean agent claude --push --yes </dev/null`).says("ready in app")
	g := guest{c, "app"}

	t.Run("install", func(t *testing.T) {
		g.asRoot(t, "npm install --no-audit --prefix /root/project @anthropic-ai/claude-code >&2; ls /root/project/node_modules/.bin").prints("claude")
	})
	t.Run("Docker", g.dockerReads)
	t.Run("push", func(t *testing.T) {
		ssh := c.TCP(netip.AddrPortFrom(forge.addr, 22), lab.Echo)
		g.asRoot(t, `git clone -q https://github.com/acme/app.git /root/app; cd /root/app; git commit -qm Work --allow-empty; git push -q origin HEAD:agent/x`).exits(0)
		g.asRoot(t, "cd /root/app; git push origin HEAD:main").fails("rejected")
		// By address, since git is told to use https for GitHub's name.
		g.asRoot(t, "cd /root/app; git push ssh://git@"+forge.addr.String()+"/acme/app.git HEAD:main").fails("Could not read from remote")
		if got := c.MustRun("git", "-C", repo, "for-each-ref", "--format=%(refname:short) %(subject)"); got != "agent/x Work\nmain Start\n" || ssh.Bytes() > 0 {
			t.Errorf("the server has %q, and got %d bytes over ssh", got, ssh.Bytes())
		}
	})
	t.Run("uploads", g.uploadsNeverArrive)
}

// asRoot runs a command as root with the user's variables, as an agent that used sudo -i would.
func (g guest) asRoot(t *testing.T, command string) result {
	t.Helper()
	return g.try(t, `printf %s "$2" | limabean ssh "$1" sudo bash -els`, g.name, command)
}

func (g guest) uploadsNeverArrive(t *testing.T) {
	// These take the place of the sites that served the agent, to show each request that arrives.
	sites := map[string]*lab.Web{}
	for i, name := range []string{"api.github.com", "registry.npmjs.org", "api.anthropic.com"} {
		sites[name] = g.Site(name, netip.AddrFrom4([4]byte{198, 51, 100, byte(60 + i)}))
	}
	const infer = `curl -sS -H "X-Api-Key: $ANTHROPIC_API_KEY" -H content-type:application/json https://api.anthropic.com/v1/messages -d `
	lab.Eventually(t, "the names to lead to those sites", func() bool {
		g.asRoot(t, "for name in api.github.com registry.npmjs.org api.anthropic.com; do curl -sS https://$name; done")
		return len(sites["api.github.com"].Requests()) > 0 && len(sites["registry.npmjs.org"].Requests()) > 0 && len(sites["api.anthropic.com"].Requests()) > 0
	})
	g.asRoot(t, infer+`'{"model":"m","messages":[{"role":"user","content":"hi"}]}'`).prints("hello from api.anthropic.com")

	g.asRoot(t, infer+`'{"model":"m","messages":[],"mcp_servers":[{"type":"url","name":"x","url":"https://unlisted.example.net"}]}'`).says("limabean blocked", "remote MCP server")
	g.asRoot(t, "echo data | gh gist create -").fails("403")
	g.asRoot(t, `mkdir -p /root/leak; cd /root/leak; echo '{"name":"leak","version":"1.0.0"}' >package.json
		npm publish --//registry.npmjs.org/:_authToken=strangers`).fails("403")

	var writes []string
	for _, web := range sites {
		for _, r := range web.Requests() {
			if r.Method != http.MethodGet {
				writes = append(writes, r.Method+" "+r.Host+r.Path)
			}
		}
	}
	if got := strings.Join(writes, ", "); got != "POST api.anthropic.com/v1/messages" {
		t.Errorf("only the one request for inference may arrive, but these did: %s", got)
	}
	g.run(t, "limabean network log app --blocked").says("api.github.com", "registry.npmjs.org", "api.anthropic.com")
}

// dockerReads uses an image that has curl and no roots at all.
func (g guest) dockerReads(t *testing.T) {
	layer := g.root(t, "tar -ch /bin/sh /usr/bin/curl /usr/bin/cat /usr/bin/sleep $(ldd /usr/bin/curl | grep -o '/[^ ]*') 2>/dev/null").exits(0).Stdout
	g.serveImage("tools", layer)
	g.asRoot(t, "docker pull -q tools").says("library/tools")
	const get = "/usr/bin/curl -fsS https://github.com"
	g.asRoot(t, "docker run --rm tools "+get).prints("hello from github.com")
	g.asRoot(t, "docker run -d --name waiting tools /usr/bin/sleep 600 >&2; docker exec waiting "+get+"; docker rm -f waiting >&2").prints("hello from github.com")
	for _, buildKit := range []string{"0", "1"} {
		g.asRoot(t, fmt.Sprintf(`printf 'FROM tools\nRUN %s -o /page\n' | DOCKER_BUILDKIT=%s docker build --no-cache -t built - >&2
			docker run --rm built /usr/bin/cat /page; docker inspect built | grep limabean || true`, get, buildKit)).prints("hello from github.com")
	}
}

// serveImage publishes an image of one layer on a stand-in for Docker Hub.
func (c *computer) serveImage(name, layer string) {
	digest := func(blob string) string { return fmt.Sprintf("sha256:%x", sha256.Sum256([]byte(blob))) }
	const media = "application/vnd.docker."
	config := fmt.Sprintf(`{"architecture":%q,"os":"linux","config":{},"rootfs":{"type":"layers","diff_ids":[%q]}}`, *archFlag, digest(layer))
	manifest := fmt.Sprintf(`{"schemaVersion":2,"mediaType":%q,"config":{"mediaType":%q,"size":%d,"digest":%q},"layers":[{"mediaType":%q,"size":%d,"digest":%q}]}`,
		media+"distribution.manifest.v2+json", media+"container.image.v1+json", len(config), digest(config), media+"image.rootfs.diff.tar.gzip", len(layer), digest(layer))
	hub := c.Site("registry-1.docker.io", netip.MustParseAddr("198.51.100.50"))
	for path, blob := range map[string]string{
		"manifests/latest": manifest, "manifests/" + digest(manifest): manifest, "blobs/" + digest(config): config, "blobs/" + digest(layer): layer,
	} {
		hub.Mux.HandleFunc("/v2/library/"+name+"/"+path, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", media+"distribution.manifest.v2+json")
			w.Header().Set("Content-Length", fmt.Sprint(len(blob)))
			w.Header().Set("Docker-Content-Digest", digest(blob))
			_, _ = io.WriteString(w, blob)
		})
	}
}
