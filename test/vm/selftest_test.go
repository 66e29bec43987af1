//go:build vm && linux

package vm

import (
	"archive/zip"
	"io"
	"net/http"
	"net/netip"
	"os"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/limabean/limabean/test/internal/lab"
)

// TestSelftest runs what the first person on another kind of computer is asked to run.
func TestSelftest(t *testing.T) {
	c := newComputer(t)
	c.shareBase(t)
	c.serveSelftestDownloads(t)
	r := c.try(t, "SSL_CERT_FILE=~/lab-roots.pem limabean doctor --selftest --online")
	t.Log(r.Stdout)
	r.exits(0).omits("FAIL").says("locked VM: lock: mount options", "locked VM: sudo", "locked VM: setuid file", "gateway VM: other port, as root",
		"ok    base: both", "download from GitHub", "download from npm", "download from PyPI", "gateway VM: upload")
	for _, kind := range []string{"locked", "gateway"} {
		for _, check := range []string{"unlisted name", "allowed port", "other port", "policy file", "mount", "clone", "rule added and removed", "allowed name", "removed"} {
			r.says("ok    " + kind + " VM: " + check + ":")
		}
	}
	for _, request := range c.sites["github.com"].Requests() {
		if request.Path == "/limabean-selftest" {
			t.Errorf("the upload arrived: %+v", request)
		}
	}
	c.run(t, "limactl list -q; find .lima/_networks .config/limabean/network .config/limabean/gateways -mindepth 1 -maxdepth 1 || true").omits("selftest", "lb")
}

// serveSelftestDownloads publishes stand-ins for what --online downloads, and writes the lab's roots to ~/lab-roots.pem.
func (c *computer) serveSelftestDownloads(t *testing.T) {
	roots, err := os.ReadFile(lab.CAFile(t))
	must(t, err)
	c.write(t, "lab-roots.pem", string(roots))
	serve := func(mux *http.ServeMux, path, contentType, body string) {
		mux.HandleFunc(path, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", contentType)
			_, _ = io.WriteString(w, body)
		})
	}

	c.sites["github.com"].Repo("octocat/Hello-World", map[string]string{"README": "hello\n"})

	c.write(t, "package/package.json", `{"name": "is-number", "version": "7.0.0"}`)
	registry := c.Site("registry.npmjs.org", netip.MustParseAddr("198.51.100.41")).Mux
	serve(registry, "/is-number.tgz", "application/octet-stream", c.run(t, "tar -cz package").Stdout)
	serve(registry, "/is-number", "application/json", `{"name": "is-number", "dist-tags": {"latest": "7.0.0"},
		"versions": {"7.0.0": {"name": "is-number", "version": "7.0.0", "dist": {"tarball": "https://registry.npmjs.org/is-number.tgz"}}}}`)

	var wheel strings.Builder
	archive := zip.NewWriter(&wheel)
	must(t, archive.AddFS(fstest.MapFS{
		"six-1.16.0.dist-info/METADATA": {Data: []byte("Metadata-Version: 2.1\nName: six\nVersion: 1.16.0\n")},
		"six-1.16.0.dist-info/WHEEL":    {Data: []byte("Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")},
	}))
	must(t, archive.Close())
	const file = "six-1.16.0-py2.py3-none-any.whl"
	serve(c.sites["pypi.org"].Mux, "/simple/six/", "text/html", `<!DOCTYPE html><a href="https://files.pythonhosted.org/`+file+`">`+file+`</a>`)
	serve(c.sites["files.pythonhosted.org"].Mux, "/"+file, "application/octet-stream", wheel.String())
}
