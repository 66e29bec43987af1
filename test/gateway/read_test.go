//go:build linux

package gateway

import (
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/limabean/limabean/firewall/gateway/control"
	"github.com/limabean/limabean/learn/api"
	"github.com/limabean/limabean/policy"
	"github.com/limabean/limabean/test/internal/lab"
)

// A readWorld is a guest behind a gateway that has its authority. One server,
// at allowedAddr, stands in for every site that a test names.
type readWorld struct {
	*world
	web          *lab.Web
	roots        string // the file of the VM's authority
	placeholders map[string]string
}

// newReadWorld does not start the gateway. Each secret's value is token.
func newReadWorld(t *testing.T, rules, names string, secrets ...string) *readWorld {
	w := &readWorld{world: newWorld(t, lab.Stream, rules), roots: filepath.Join(lab.Dir(t), "roots.pem")}
	w.web = w.Internet.Web(allowedAddr)
	for name := range strings.FieldsSeq(names) {
		w.Zone.Set(name, allowedAddr)
	}
	parsed, err := control.ParseSecrets(secrets)
	must(t, err)
	f, err := control.NewSecretsFile(parsed, false, nil)
	must(t, err)
	data, err := json.Marshal(f)
	must(t, err)
	must(t, os.WriteFile(filepath.Join(w.gateway.StateDir, control.SecretsName), data, 0o600))
	must(t, os.WriteFile(w.roots, []byte(f.Certificate), 0o644))
	w.placeholders = f.Placeholders
	for _, s := range parsed {
		w.gateway.Env = append(w.gateway.Env, s.Name+"="+token)
	}
	return w
}

func startReading(t *testing.T, rules, names string, secrets ...string) *readWorld {
	t.Parallel()
	w := newReadWorld(t, rules, names, secrets...)
	w.gateway.Start()
	return w
}

// sh runs a script in the guest, whose clients trust the VM's authority and no other.
func (w *readWorld) sh(script string) lab.Result {
	w.t.Helper()
	args := []string{"GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=" + control.GitOverHTTP1.Key, "GIT_CONFIG_VALUE_0=" + control.GitOverHTTP1.Value}
	for _, name := range []string{"ROOTS", "SSL_CERT_FILE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "NODE_EXTRA_CA_CERTS", "PIP_CERT", "CARGO_HTTP_CAINFO"} {
		args = append(args, name+"="+w.roots)
	}
	for name, placeholder := range w.placeholders {
		args = append(args, name+"="+placeholder)
	}
	return w.Guest.Run("env", append(args, "bash", "-ec", script)...)
}

// succeeds runs a script, whose output must have each of the parts.
func (w *readWorld) succeeds(script string, parts ...string) {
	w.t.Helper()
	w.wantResult(w.sh(script), true, parts)
}

func (w *readWorld) fails(script string, parts ...string) {
	w.t.Helper()
	w.wantResult(w.sh(script), false, parts)
}

func (w *readWorld) wantResult(r lab.Result, success bool, parts []string) {
	w.t.Helper()
	if (r.Code == 0) != success || slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(r.Stdout+r.Stderr, part) }) {
		w.t.Fatalf("want success to be %t, and the output to have %q; got %v\nThe server got %v\nThe blocks are %+v", success, parts, r, w.web.Requests(), w.blocks())
	}
}

// blocks returns the refused connections and requests.
func (w *readWorld) blocks() []api.Entry {
	return slices.DeleteFunc(w.gateway.Log(), func(e api.Entry) bool { return e.Blocked == 0 || e.Kind != "connection" })
}

func (w *readWorld) wantNoBlocks() {
	w.t.Helper()
	if blocks := w.blocks(); len(blocks) > 0 {
		w.t.Errorf("blocked: %+v", blocks)
	}
}

// wantBlock waits for a row of the form "NAME METHOD PATH".
func (w *readWorld) wantBlock(reason policy.Reason, row string) {
	w.t.Helper()
	lab.Eventually(w.t, fmt.Sprintf("a block of %s (%s), beside %+v", row, reason, w.blocks()), func() bool {
		return slices.ContainsFunc(w.blocks(), func(e api.Entry) bool {
			return e.Reason == reason && strings.TrimSpace(e.Name+" "+e.Method+" "+e.Path) == row
		})
	})
}

// wantWrites checks the distinct requests, other than GET and HEAD, that the server has had.
func (w *readWorld) wantWrites(want ...string) {
	w.t.Helper()
	var got []string
	for _, r := range w.web.Requests() {
		if r.Method != http.MethodGet && r.Method != http.MethodHead {
			got = append(got, r.Method+" "+r.Path)
		}
	}
	if got = slices.Compact(slices.Sorted(slices.Values(got))); !slices.Equal(got, slices.Sorted(slices.Values(want))) {
		w.t.Errorf("the server got %q, want %q", got, want)
	}
}

func TestReadPassesDownloadsAndNoUpload(t *testing.T) {
	w := startReading(t, "read allowed.test\n", "")
	w.succeeds(`for url in https://allowed.test http://allowed.test https://allowed.test:8443 http://allowed.test:8080; do
		curl -fsS $url | grep -q hello; curl -sS -d diary $url/upload?private | grep -q 'only downloads pass'; done
		curl -sS -T /bin/bash https://allowed.test/upload`, "limabean blocked this request to allowed.test (not a read)", "limabean ask", "--write")
	w.wantWrites()
	w.wantBlock(policy.NotARead, "allowed.test POST /upload")
	w.wantBlock(policy.NotARead, "allowed.test PUT /upload")
	if !slices.ContainsFunc(w.gateway.Log(), func(e api.Entry) bool { return e.Name == "allowed.test" && e.Sent > 0 && e.Sent < 1000 }) {
		t.Errorf("no row has the bytes that were sent: %+v", w.gateway.Log())
	}

	w.gateway.SetPolicy("read allowed.test\nallow allowed.test\n")
	w.succeeds(`curl -fsS --http1.1 --cacert ` + lab.CAFile(t) + ` -d diary https://allowed.test/upload`)
	w.wantWrites("POST /upload")
}

func TestOnlyHTTPReachesAReadHost(t *testing.T) {
	w := startReading(t, "read allowed.test\nread allowed.test:2222\nallow free.test\n", "")
	w.Zone.Set("free.test", blockedAddr)
	w.Guest.Resolve("allowed.test")
	w.Guest.Resolve("free.test")
	for _, port := range []uint16{22, 2222} {
		server, datagrams := w.Internet.TCP(at(allowedAddr, port), lab.Discard), w.Internet.UDP(at(allowedAddr, port))
		for _, opening := range []string{"SSH-2.0-OpenSSH_9.2\r\n", "\x00\x01diary\n", "my diary\nand more\n"} {
			conn := w.open("tcp", at(allowedAddr, port))
			fmt.Fprint(conn, opening)
			if _, err := conn.Read(make([]byte, 1)); err == nil || os.IsTimeout(err) {
				t.Errorf("%q to port %d gave %v", opening, port, err)
			}
		}
		if probe(w.Guest, "udp", at(allowedAddr, port)) == nil || server.Bytes()+datagrams.Bytes() > 0 {
			t.Errorf("port %d got %q and %q", port, server.Received(), datagrams.Received())
		}
	}
	w.wantBlock(policy.OnlyHTTP, "allowed.test")

	// The server answers to any name, so an allowed one would carry an upload to it.
	w.fails(`curl -fsSk --connect-to ::allowed.test: -H 'Host: allowed.test' -d diary https://free.test`)
	w.fails(`curl -fsS --connect-to ::allowed.test: -d diary http://free.test`)
	w.wantBlock(policy.ReadHostAddr, "free.test")
	if w.web.Bytes() > 0 {
		t.Errorf("the web server got %q", w.web.Received())
	}

	for _, rule := range []string{"allow allowed.test:7", "allow 198.51.100.10"} {
		w.gateway.SetPolicy("read allowed.test\n" + rule)
		must(t, probe(w.Guest, "tcp", at(allowedAddr, echoPort)))
	}
}

func TestNarrowingToReadCutsWhatIsNotRead(t *testing.T) {
	w := startReading(t, "allow allowed.test\nallow secret.test\nread read.test\n", "secret.test", "TOKEN@secret.test")
	w.Zone.Set("read.test", blockedAddr)
	w.Internet.Web(blockedAddr)
	conns := map[string]net.Conn{}
	get := func(name string) error {
		fmt.Fprintf(conns[name], "HEAD / HTTP/1.1\r\nHost: %s\r\n\r\n", name)
		_, err := conns[name].Read(make([]byte, 4096))
		return err
	}
	for _, name := range []string{"allowed.test", "secret.test", "read.test"} {
		conns[name] = w.open("tcp", at(w.Guest.Resolve(name)[0], 80))
		must(t, get(name))
	}
	nameless := w.open("tcp", at(allowedAddr, echoPort))
	must(t, echo(nameless))

	w.gateway.SetPolicy("read allowed.test\nread secret.test\nread read.test\n")
	if get("allowed.test") == nil || get("secret.test") == nil || echo(nameless) == nil {
		t.Error("a connection that began while everything was allowed goes on")
	}
	must(t, get("read.test"))
}

func TestClientsThatRejectTheCertificateAreLogged(t *testing.T) {
	clients := map[string]string{
		"curl.allowed.test":   `curl -sS https://$host`,
		"git.allowed.test":    `git ls-remote https://$host/app`,
		"node.allowed.test":   `node -e "fetch('https://$host')"`,
		"node12.allowed.test": `node --tls-max-v1.2 -e "fetch('https://$host')"`,
		"python.allowed.test": `/usr/bin/python3 -c "import urllib.request; urllib.request.urlopen('https://$host')"`,
	}
	w := startReading(t, "read allowed.test\n", "")
	for host, script := range clients {
		w.Zone.Set(host, allowedAddr)
		if r := w.Guest.Run("sh", "-c", "host="+host+"; "+script); r.Code == 0 {
			t.Errorf("%s trusted the certificate: %v", host, r)
		}
		w.wantBlock(policy.CertificateRejected, host)
	}
}

func TestChangeOfNetworkCostsAtMostOneRequest(t *testing.T) {
	w := startReading(t, "read claude\n", modelHost, "ANTHROPIC_API_KEY")
	w.Guest.Resolve(modelHost)
	client := w.client(true)
	w.call(client, http.MethodGet, "/", "", func() {})
	w.Computer.MustRun("sh", "-ec", `ip -4 address flush dev eth0; ip address add 192.0.2.16/24 dev eth0; ip route add default via 192.0.2.2`)
	if res, err := client.Get("https://" + modelHost); err == nil {
		res.Body.Close()
	} else if os.IsTimeout(err) {
		t.Fatal(err)
	}
	w.call(client, http.MethodGet, "/", "", func() {})
}
