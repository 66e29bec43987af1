package programs

import (
	"os"
	"os/exec"
	"path/filepath"

	"github.com/limabean/limabean/hostctl/internal/hostpath"
	"github.com/limabean/limabean/hostctl/internal/report"
)

const gatewayName = "limabean-gateway"

// GatewayPlace returns where the gateway must be: beside limabean, so that the two are of one release.
func GatewayPlace() string {
	self, _ := os.Executable() // Without it, no gateway is found.
	self, _ = hostpath.Resolve(self)
	return filepath.Join(filepath.Dir(self), gatewayName)
}

// Gateway returns the path of the gateway's program.
func Gateway() (string, error) {
	path, err := exec.LookPath(GatewayPlace())
	if err != nil {
		return "", report.Fail(nil, Reinstall, "%s is not installed beside limabean: %w", gatewayName, err)
	}
	return path, nil
}
