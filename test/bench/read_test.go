//go:build linux && bench

package bench

import (
	"encoding/hex"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/netip"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/limabean/limabean/policy/setup"
	"github.com/limabean/limabean/test/internal/lab"
)

const (
	smallFiles = 4000
	smallSize  = 8 << 10
	packages   = 400
	roundTrip  = 100 * time.Millisecond
)

// noise returns bytes that look like an archive's.
func noise(seed byte, size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(data)
	return data
}

func newSite(t *testing.T, name string) (*lab.Internet, *lab.Web) {
	in := lab.NewInternet(t)
	in.SetNameservers(in.Upstream(lab.Recursive, netip.MustParseAddrPort("127.0.0.53:53")).Addr.Addr())
	return in, in.Site(name, site.Addr())
}

// serveRepeated serves size bytes at path.
func serveRepeated(web *lab.Web, path string, size int) {
	data := noise(0, min(size, chunk))
	web.Mux.HandleFunc(path, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Length", strconv.Itoa(size))
		for range size / len(data) {
			_, _ = w.Write(data) // The client fails if any is missing.
		}
	})
}

// usualRoots returns the variables that have clients trust the system's roots beside
// the lab's. With a read rule or a secret they always do, and curl parses them all for
// each connection, so a baseline with only the lab's root would be spared that work.
func usualRoots(t *testing.T) (env []string) {
	system, err := os.ReadFile(setup.GuestBundle)
	check(t, err)
	own, err := os.ReadFile(lab.CAFile(t))
	check(t, err)
	bundle := writeFile(t, string(system)+string(own))
	return []string{"SSL_CERT_FILE=" + bundle, "CURL_CA_BUNDLE=" + bundle, "GIT_SSL_CAINFO=" + bundle}
}

// timeEach runs commands under `limabean run` with the flags, or with none if
// there are none, and returns the seconds that each took.
func timeEach(t *testing.T, in *lab.Internet, flags string, commands ...string) (seconds []float64) {
	script := "TIMEFORMAT=%R"
	for _, command := range commands {
		script += "\n{ time { " + command + "; } >/dev/null 2>&3; } 3>&2 2>&1"
	}
	args := []string{"bash", "-ec", script}
	if flags != "" {
		args = append(strings.Fields(lab.CLI.Path(t)+" run "+flags+" --"), args...)
	}
	env := append(usualRoots(t), "TOKEN="+secretToken)
	for field := range strings.FieldsSeq(in.MustRun("env", append(env, args...)...)) {
		figure, err := strconv.ParseFloat(field, 64)
		check(t, err)
		seconds = append(seconds, figure)
	}
	return seconds
}

// readAndRelayed measures a host under a read rule, and then under an allow rule.
func readAndRelayed(t *testing.T, host string, measure func(t *testing.T, flags string) []float64) (read, relayed []float64) {
	under := func(verb string) subject {
		return subject{verb, func(t *testing.T) []float64 { return measure(t, "--"+verb+" "+host) }}
	}
	m := compare(t, under("read"), under("allow"))
	return m[0], m[1]
}

func TestReadDownloads(t *testing.T) {
	read, relayed := readAndRelayed(t, siteName, func(t *testing.T, flags string) []float64 {
		in, web := newSite(t, siteName)
		serveRepeated(web, "/large", 4*runDownload)
		serveRepeated(web, "/small/", smallSize)
		large, small := " https://"+siteName+"/large", fmt.Sprintf(" -Z --parallel-max 16 'https://%s/small/[1-%d]'", siteName, smallFiles)
		const curl = "curl -fsS --no-progress-meter"
		s := timeEach(t, in, flags, curl+" --http1.1"+large, curl+" --http2"+large, curl+" --http1.1"+small, curl+" --http2"+small)
		return []float64{4 * runDownload / 1e6 / s[0], 4 * runDownload / 1e6 / s[1], smallFiles / s[2], smallFiles / s[3]}
	})
	report(
		row{"`read`: one download", read[0], "relayed", relayed[0], " MB/s", atLeast(0.75)},
		row{"`read`: one download over HTTP/2", read[1], "relayed", relayed[1], " MB/s", atLeast(0.75)},
		row{"`read`: 4,000 files of 8 KiB, 16 at a time", read[2], "relayed", relayed[2], "/s", atLeast(0.75)},
		row{"`read`: the same over HTTP/2", read[3], "relayed", relayed[3], "/s", atLeast(0.75)})
}

func TestReadNPM(t *testing.T) {
	read, relayed := readAndRelayed(t, "npm", func(t *testing.T, flags string) []float64 {
		in, web := newSite(t, "registry.npmjs.org")
		var names []string
		for n := range packages {
			names = append(names, fmt.Sprint("bean", n))
			web.NPMPackage(names[n], "// "+hex.EncodeToString(noise(byte(n), 1<<(10+n%8))))
		}
		const npm = "npm --registry https://registry.npmjs.org --no-audit --no-update-notifier --cafile $SSL_CERT_FILE "
		in.MustRun("sh", "-c", npm+"--prefix . install --package-lock-only "+strings.Join(names, " "))
		return []float64{packages / timeEach(t, in, flags, npm+"--prefix . ci --cache empty")[0]}
	})
	report(row{"`read`: `npm ci` of 400 packages", read[0], "relayed", relayed[0], "/s", atLeast(0.75)})
}

func TestReadClone(t *testing.T) {
	const files, size = 500, 128 << 10
	read, relayed := readAndRelayed(t, siteName, func(t *testing.T, flags string) []float64 {
		in, web := newSite(t, siteName)
		data, tree := noise(0, files*size), map[string]string{}
		for n := range files {
			tree[strconv.Itoa(n)] = string(data[n*size:][:size])
		}
		in.MustRun("git", "-C", web.Repo("app", tree), "repack", "-adq", "--window=0")
		return []float64{files * size / 1e6 / timeEach(t, in, flags, "git clone -q --bare https://"+siteName+"/app.git")[0]}
	})
	report(row{"`read`: `git clone` of 66 MB", read[0], "relayed", relayed[0], " MB/s", atLeast(0.75)})
}

// delay passes on what src sends after half a round trip. It holds a bounded
// amount, as a path's TCP window would.
func delay(dst, src net.Conn) {
	type piece struct {
		data []byte
		due  time.Time
	}
	pieces := make(chan piece, 256)
	go func() {
		defer close(pieces)
		for {
			data := make([]byte, 16<<10)
			n, err := src.Read(data)
			if pieces <- (piece{data[:n], time.Now().Add(roundTrip / 2)}); err != nil {
				return
			}
		}
	}()
	defer dst.Close()
	out := io.Writer(dst)
	for p := range pieces {
		time.Sleep(time.Until(p.due))
		if _, err := out.Write(p.data); err != nil {
			out = io.Discard
		}
	}
}

func TestReadFarAway(t *testing.T) {
	const size, port = 128 << 20, 4443
	far := func(name, flags string) subject {
		return subject{name, func(t *testing.T) []float64 {
			in, web := newSite(t, siteName)
			serveRepeated(web, "/large", size)
			in.TCP(netip.AddrPortFrom(site.Addr(), port), func(client net.Conn) {
				if server, err := in.Dial("tcp", netip.AddrPortFrom(site.Addr(), 443)); err == nil {
					go delay(server, client)
					delay(client, server)
				}
			})
			return []float64{size / 1e6 / timeEach(t, in, flags, fmt.Sprintf(`curl -fsS --http2 -u "me:$TOKEN" https://%s:%d/large`, siteName, port))[0]}
		}}
	}
	m := compare(t, far("read", "--read "+siteName), far("secret", "--allow "+siteName+" --secret TOKEN@"+siteName), far("direct", ""))
	report(
		row{"`read`: HTTP/2 at a round trip of 100 ms", m[0][0], "direct", m[2][0], " MB/s", atLeast(0.9)},
		row{"Secrets: the same", m[1][0], "direct", m[2][0], " MB/s", atLeast(0.9)})
}
