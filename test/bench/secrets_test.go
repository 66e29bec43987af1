//go:build linux && bench

package bench

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/netip"
	"strconv"
	"strings"
	"testing"

	"github.com/limabean/limabean/test/internal/lab"
)

const (
	secretToken    = "ghp_madeUp0123456789madeUp0123456789wxyz"
	secretRequests = 1000
)

// withSecret measures curl under `limabean run`, with a secret for host or with
// none: a download in MB/s over HTTP/1.1 and over HTTP/2, and the median
// milliseconds of a request on an open HTTP/2 connection.
func withSecret(name, host string) subject {
	return subject{name, func(t *testing.T) []float64 {
		in := lab.NewInternet(t)
		in.SetNameservers(in.Upstream(lab.Recursive, netip.MustParseAddrPort("127.0.0.53:53")).Addr.Addr())
		web := in.Site(siteName, site.Addr())
		// An archive's bytes look random, and take longer to search than zeros do.
		data := make([]byte, chunk)
		_, _ = rand.NewChaCha8([32]byte{}).Read(data)
		web.Mux.HandleFunc("/large", func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Length", strconv.Itoa(runDownload))
			for range runDownload / chunk {
				_, _ = w.Write(data) // curl fails if any is missing.
			}
		})
		command := append(usualRoots(t), "TOKEN="+secretToken, lab.CLI.Path(t), "run", "--allow", siteName)
		if host != "" {
			command = append(command, "--secret", "TOKEN@"+host)
		}
		web.Demand(map[bool]string{true: secretToken, false: "plain"}[host == siteName])
		out := in.MustRun("env", append(command, "--", "sh", "-ec", fmt.Sprintf(`
			get() { curl -fsS -H "Authorization: Bearer $1" -o /dev/null -w "$2" "$3" "$4"; }
			[ %q = %q ] || TOKEN=plain
			get $TOKEN '%%{speed_download}\n' --http1.1 https://%[2]s/large
			get $TOKEN '%%{speed_download}\n' --http2 https://%[2]s/large
			get $TOKEN '%%{time_total}\n' --http2 'https://%[2]s/[1-%d]'`, host, siteName, secretRequests))...)
		var figures []float64
		for field := range strings.FieldsSeq(out) {
			figure, err := strconv.ParseFloat(field, 64)
			check(t, err)
			figures = append(figures, figure)
		}
		return []float64{figures[0] / 1e6, figures[1] / 1e6, percentile(figures[2:], 50) * 1000}
	}}
}

func TestSecrets(t *testing.T) {
	m := compare(t, withSecret("a secret's host", siteName), withSecret("another host", "api.example.org"), withSecret("no secret", ""))
	ours, other, none := m[0], m[1], m[2]
	within := target{"< 1 ms more", func(r row) bool { return r.ours-r.theirs < 1 }}
	report(
		row{"Secrets: one download from a secret's host", ours[0], "another host", other[0], " MB/s", atLeast(0.5)},
		row{"Secrets: the same over HTTP/2", ours[1], "another host", other[1], " MB/s", atLeast(0.5)},
		row{"Secrets: a request on an open connection", ours[2], "another host", other[2], " ms", within},
		// The margin is for the spread between rounds.
		row{"Secrets: one download from another host", other[0], "no secret", none[0], " MB/s", atLeast(0.95)})
}
