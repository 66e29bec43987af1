//go:build linux

package e2e

import (
	"flag"
	"os"
	"testing"

	"github.com/limabean/limabean/test/internal/lab"
)

var soak = flag.Bool("soak", false, "run floods, crashes and the model test at full size")

func TestMain(m *testing.M) {
	os.Exit(lab.Main(m, lab.Network, lab.PlainNetwork, lab.Labserve, lab.GatewayProgram, lab.PlainGateway, lab.Labgateway))
}

// scale picks a test's size.
func scale(quick, full int) int {
	if *soak {
		return full
	}
	return quick
}
