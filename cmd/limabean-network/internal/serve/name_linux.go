package serve

import (
	"encoding/json"
	"os"
	"strings"
	"sync/atomic"

	"github.com/limabean/limabean/cmd/limabean-network/internal/machine"
	"github.com/limabean/limabean/policy/regular"
	"github.com/limabean/limabean/policy/setup"
)

// A vmName is the host's name for this VM, from the set-up file beside the policy.
type vmName struct {
	setupFile string
	name      atomic.Pointer[string]
}

// load tries the file until it has been read once: at boot its mount comes late.
func (v *vmName) load() {
	if v.name.Load() != nil {
		return
	}
	var given setup.Setup
	if data, err := regular.Read(v.setupFile, machine.MaxJSON); err == nil && json.Unmarshal(data, &given) == nil {
		v.name.Store(&given.Name)
	}
}

// String falls back on the host name, which Lima makes from the VM's name.
func (v *vmName) String() string {
	if name := v.name.Load(); name != nil && *name != "" {
		return *name
	}
	host, _ := os.Hostname()
	if name, ok := strings.CutPrefix(host, "lima-"); ok {
		return name
	}
	return "NAME"
}
