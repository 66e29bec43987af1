//go:build linux && bench

package bench

import (
	"flag"
	"net/http"
	"net/netip"
	"strconv"
	"testing"
	"time"

	"github.com/limabean/limabean/test/internal/lab"
)

const (
	runStarts   = 9
	runDownload = 256 << 20
)

var earlierCLI = flag.String("earlier", "", "`path` of another release's limabean, to compare run's start with")

// measureRun times commands that start with wrapper: the milliseconds that `true`
// takes from start to exit, and curl's own figures for downloads, in MB/s.
func measureRun(t *testing.T, wrapper ...string) []float64 {
	in := lab.NewInternet(t)
	in.SetNameservers(in.Upstream(lab.Recursive, netip.MustParseAddrPort("127.0.0.53:53")).Addr.Addr())
	in.Site(siteName, site.Addr()).Mux.HandleFunc("/large", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Length", strconv.Itoa(runDownload))
		zeros := make([]byte, chunk)
		for range runDownload / chunk {
			_, _ = w.Write(zeros) // curl fails if any is missing
		}
	})
	run := func(command ...string) string { return in.MustRun("env", append(wrapper, command...)...) }

	var starts []float64
	for range runStarts {
		began := time.Now()
		run("true")
		starts = append(starts, float64(time.Since(began))/float64(time.Millisecond))
	}
	figures := []float64{percentile(starts, 50)}
	for _, scheme := range []string{"https", "http"} {
		out := run("curl", "-fsS", "--http1.1", "-o", "/dev/null", "-w", "speed: %{speed_download}", scheme+"://"+siteName+"/large")
		figures = append(figures, number(t, out, "speed:")/1e6)
	}
	return figures
}

func TestRun(t *testing.T) {
	under := func(cli string) func(*testing.T) []float64 {
		return func(t *testing.T) []float64 { return measureRun(t, cli, "run", "--allow", siteName, "--") }
	}
	subjects := []subject{{"limabean", under(lab.CLI.Path(t))}, {"bare", func(t *testing.T) []float64 { return measureRun(t) }}}
	if *earlierCLI != "" {
		subjects = append(subjects, subject{"earlier", under(*earlierCLI)})
	}
	m := compare(t, subjects...)
	ours, bare := m[0], m[1]
	underASecond := target{"< 1 s", func(r row) bool { return r.ours < 1000 }}
	report(
		row{"`run`: start to exit of `true`", ours[0], "bare", bare[0], " ms", underASecond},
		row{"`run`: one HTTPS download", ours[1], "bare", bare[1], " MB/s", atLeast(0.7)},
		row{"`run`: one HTTP download", ours[2], "bare", bare[2], " MB/s", target{}})
	if *earlierCLI != "" {
		report(row{"`run`: start to exit of `true`", ours[0], "earlier release", m[2][0], " ms", atMost(1)})
	}
}
