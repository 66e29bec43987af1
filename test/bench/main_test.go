//go:build linux && bench

// Package bench measures limabean beside the programs that it replaces, in the
// lab. Each test adds rows to one table, which is printed at the end in the
// form that docs/dev/performance.md holds. A missed target is marked there; only a
// wrong or lost answer fails a test.
package bench

import (
	"flag"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/limabean/limabean/test/internal/lab"
)

var (
	rounds    = flag.Int("rounds", 5, "rounds to take the median of")
	roundTime = flag.Duration("round-time", time.Second, "length of a timed round")
)

// programs are built before the tests start.
var programs = []lab.Program{lab.PlainNetwork, lab.PlainGateway, lab.CLI}

func TestMain(m *testing.M) {
	os.Exit(lab.Enter(func() int {
		code := m.Run()
		printTable()
		return code
	}, programs...))
}

// A subject is one of the things that a test compares. Its measure sets it up
// afresh, and returns one or more figures.
type subject struct {
	name    string
	measure func(t *testing.T) []float64
}

// compare measures the subjects in turn, round after round, each round starting
// with another. It returns each subject's medians, in the order given.
func compare(t *testing.T, subjects ...subject) [][]float64 {
	t.Helper()
	samples := make([][][]float64, len(subjects))
	for round := range *rounds {
		for turn := range subjects {
			i := (round + turn) % len(subjects)
			// A subtest takes its lab down before the next one starts.
			if !t.Run(subjects[i].name, func(t *testing.T) { samples[i] = append(samples[i], subjects[i].measure(t)) }) {
				t.FailNow()
			}
			fmt.Fprintf(os.Stderr, "%s, round %d, %s: %.1f\n", t.Name(), round+1, subjects[i].name, samples[i][round])
		}
	}
	medians := make([][]float64, len(subjects))
	for i, byRound := range samples {
		for figure := range byRound[0] {
			var values []float64
			for _, figures := range byRound {
				values = append(values, figures[figure])
			}
			medians[i] = append(medians[i], percentile(values, 50))
		}
	}
	return medians
}

func percentile(values []float64, p int) float64 {
	return slices.Sorted(slices.Values(values))[len(values)*p/100]
}

// A row compares limabean's figure with a baseline's, in the same unit.
type row struct {
	work     string
	ours     float64
	baseline string
	theirs   float64
	unit     string // follows each figure, as in "/s" or " ms"
	target   target
}

// A target is a condition on a row. The zero target is none.
type target struct {
	text string
	met  func(row) bool
}

func atLeast(ratio float64) target {
	return target{fmt.Sprintf("≥ %gx", ratio), func(r row) bool { return r.ours >= ratio*r.theirs }}
}

func atMost(ratio float64) target {
	return target{fmt.Sprintf("≤ %gx", ratio), func(r row) bool { return r.ours <= ratio*r.theirs }}
}

var table []row

func report(rows ...row) { table = append(table, rows...) }

func printTable() {
	if len(table) == 0 {
		return
	}
	fmt.Printf("\n| Work | limabean | Baseline | Ratio | Target |\n|---|--:|---|--:|---|\n")
	for _, r := range table {
		verdict := r.target.text
		if r.target.met != nil && !r.target.met(r) {
			verdict += ", **missed**"
		}
		fmt.Printf("| %s | %s%s | %s: %s%s | %.2fx | %s |\n",
			r.work, figure(r.ours), r.unit, r.baseline, figure(r.theirs), r.unit, r.ours/r.theirs, verdict)
	}
	fmt.Printf("\nMedians of %d rounds on %s.\n", *rounds, hardware())
}

// figure rounds to three significant digits, and groups thousands.
func figure(v float64) string {
	v, _ = strconv.ParseFloat(fmt.Sprintf("%.3g", v), 64)
	text := strconv.FormatFloat(v, 'f', -1, 64)
	for at := len(text) - 3; v >= 1000 && at > 0; at -= 3 {
		text = text[:at] + "," + text[at:]
	}
	return text
}

func hardware() string {
	cpu := runtime.GOARCH
	info, _ := os.ReadFile("/proc/cpuinfo") // not every architecture names its model
	if _, rest, ok := strings.Cut(string(info), "model name\t: "); ok {
		cpu, _, _ = strings.Cut(rest, "\n")
	}
	var uname unix.Utsname
	_ = unix.Uname(&uname)
	release, _, _ := strings.Cut(unix.ByteSliceToString(uname.Release[:]), "-")
	return fmt.Sprintf("%d cores of %s, Linux %s, %s", runtime.NumCPU(), cpu, release, runtime.Version())
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
