package limatest

import (
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/limabean/limabean/firewall/gateway/control"
	"github.com/limabean/limabean/hostctl/lima"
	"github.com/limabean/limabean/learn/api"
)

// Gateway runs a stand-in for limabean-gateway, and exits. It answers at
// the keeper's socket and the status socket, and carries no traffic. Every
// command but serve succeeds.
func Gateway() {
	if os.Args[1] != "serve" {
		os.Exit(0)
	}
	flags := map[string]string{}
	for _, arg := range os.Args[1:] {
		name, value, _ := strings.Cut(arg, "=")
		flags[name] = value
	}
	if err := serveGateway(flags["--name"], flags["--run-dir"], flags["--network"]); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(0)
}

// serveGateway returns once the VM has run and stopped, or the folder is gone.
func serveGateway(name, runDir, networkDir string) error {
	if err := os.MkdirAll(runDir, 0o700); err != nil {
		return err
	}
	keeper, err := net.Listen("unix", filepath.Join(runDir, control.KeeperSocket))
	if err != nil {
		return err
	}
	go func() {
		for conn, err := keeper.Accept(); err == nil; conn, err = keeper.Accept() {
			_ = json.NewEncoder(conn).Encode(control.Keeper{PID: os.Getpid(), Worker: os.Getpid(), Attached: running(name)})
			conn.Close()
		}
	}()
	endpoint, err := listenAnew(control.NetworkSocket(networkDir, "ep"))
	if err != nil {
		return err
	}
	// The last ports that were set are kept for the test to see.
	go http.Serve(endpoint, http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { //nolint:errcheck // it ends with the process
		ports, _ := io.ReadAll(r.Body)
		_ = os.WriteFile(inHome("_fake", "ports"), ports, 0o644)
	}))
	status, err := net.Listen("unix", filepath.Join(runDir, api.SocketName))
	if err != nil {
		return err
	}
	go http.Serve(status, guest(name)) //nolint:errcheck // it ends with the process
	for ran := false; !ran || running(name); time.Sleep(20 * time.Millisecond) {
		if _, err := os.Stat(runDir); err != nil {
			break
		}
		ran = ran || running(name)
	}
	return nil
}

func behindGateway(name string) bool {
	inst, err := inspect(name)
	return err == nil && lima.NetworkOf(name).Connects(&inst.Config)
}

func listenAnew(socket string) (net.Listener, error) {
	_ = os.Remove(socket) // Only an earlier gateway leaves one.
	return net.Listen("unix", socket)
}
