//go:build linux

package lab

import (
	"fmt"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"runtime/debug"
	"slices"
)

const module = "github.com/limabean/limabean/"

// A Program is a main package that [Main] builds for the tests.
type Program struct {
	Package string // import path
	Plain   bool   // never built with the race detector
}

// The project's programs. Those that are not Plain get the race detector when
// the tests have it.
var (
	// Network is the guest binary.
	Network = Program{Package: module + "cmd/limabean-network"}
	// PlainNetwork is the guest binary as released, for measuring time and memory.
	PlainNetwork = Program{Package: Network.Package, Plain: true}
	// Labserve is the service with a clock that tests can step, and a check
	// for leaked goroutines when it stops.
	Labserve = Program{Package: module + "cmd/limabean-network/internal/labserve"}
	// GatewayProgram, PlainGateway and Labgateway are the gateway's counterparts of those three.
	GatewayProgram = Program{Package: module + "cmd/limabean-gateway"}
	PlainGateway   = Program{Package: GatewayProgram.Package, Plain: true}
	Labgateway     = Program{Package: module + "cmd/limabean-gateway/internal/labgateway"}
	// CLI is the host's command as released. It is built beside PlainNetwork.
	CLI = Program{Package: module + "cmd/limabean", Plain: true}
)

// Path returns the built program, which must have been given to [Main].
func (p Program) Path(t T) string {
	t.Helper()
	file := p.file(root(t))
	if _, err := os.Stat(file); err != nil {
		t.Fatalf("%+v was not built: pass it to lab.Main", p)
	}
	return file
}

func (p Program) race() bool {
	info, ok := debug.ReadBuildInfo()
	return !p.Plain && ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}

func (p Program) file(dir string) string {
	if p.race() {
		return filepath.Join(dir, "race", path.Base(p.Package))
	}
	return filepath.Join(dir, "bin", path.Base(p.Package))
}

func (p Program) build(dir string) error {
	flag, cgo := "-race=false", "CGO_ENABLED=0"
	if p.race() {
		flag, cgo = "-race", "CGO_ENABLED=1"
	}
	cmd := exec.Command("go", "build", flag, "-trimpath", "-ldflags=-w", "-o", p.file(dir), p.Package)
	cmd.Env = append(os.Environ(), cgo)
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("building %s: %w\n%s", p.Package, err, out)
	}
	return nil
}
