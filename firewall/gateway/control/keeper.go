// Package control is what the host's CLI and the gateway agree on: secrets,
// forwarded ports, and how to talk to the keeper and the worker.
package control

import (
	"context"
	"encoding/json"
	"io"
	"net"
	"path/filepath"
)

// KeeperSocket is the socket in a gateway's run folder that [AskKeeper] calls.
const KeeperSocket = "keeper.sock"

// maxText bounds the text of an error from the gateway.
const maxText = 2048

// Keeper is the state of a gateway's keeper, the process that holds the VM's link.
type Keeper struct {
	PID      int  `json:"pid"`
	Worker   int  `json:"worker"`   // the worker's process ID, or 0 while none is ready
	Attached bool `json:"attached"` // a VM's card is connected
	Restarts int  `json:"restarts"` // of the worker
	// Problem says why the VM has no network: the worker hangs, or can't be started.
	Problem string `json:"problem,omitempty"`
}

// AskKeeper returns the state of the gateway that uses runDir. It fails if none is running.
func AskKeeper(ctx context.Context, runDir string) (Keeper, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "unix", filepath.Join(runDir, KeeperSocket))
	if err != nil {
		return Keeper{}, err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	var k Keeper
	err = json.NewDecoder(io.LimitReader(conn, 8*maxText)).Decode(&k)
	return k, err
}
