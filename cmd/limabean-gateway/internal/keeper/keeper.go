// Package keeper holds a VM's link, and restarts the worker that serves it.
// Neither QEMU nor vz reconnects, so without it a worker's crash would cost a
// restart of the VM. It reads nothing of a frame but its length.
package keeper

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/limabean/limabean/cmd/internal/service"
	"github.com/limabean/limabean/cmd/limabean-gateway/internal/lima"
	"github.com/limabean/limabean/firewall/gateway/control"
	"github.com/limabean/limabean/learn/api"
)

// Config is what a keeper needs.
type Config struct {
	NetworkDir, RunDir string
	Ports              []control.Forward
	// WorkerArgs are this program's arguments that make it a worker. After its
	// control socket, a worker inherits Lima's endpoint.
	WorkerArgs []string
	Log        *zap.Logger
}

type keeper struct {
	cfg      Config
	endpoint *os.File // outlasts each worker, so that Lima's calls wait during a restart
	stop     context.CancelFunc
	tasks    sync.WaitGroup
	// vacant has a token while no VM is attached.
	vacant chan struct{}

	mu       sync.Mutex
	link     vmLink  // nil while no VM is attached
	worker   *worker // nil while none is running
	ready    bool    // whether the worker is
	restarts int
	problem  string // why the VM has no network, if it has none
}

// Run serves one VM. It returns when that VM has stopped or ctx ends.
func Run(ctx context.Context, cfg Config) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	k := &keeper{cfg: cfg, stop: stop, vacant: make(chan struct{}, 1)}
	k.vacant <- struct{}{}
	network, err := lima.Claim(cfg.NetworkDir)
	if err != nil {
		return err
	}
	defer network.Close()
	state, err := k.claimRunDir(ctx)
	if err != nil {
		return err
	}
	defer os.Remove(filepath.Join(cfg.RunDir, control.KeeperSocket))
	defer state.Close()
	if err := lima.ResetPorts(cfg.RunDir, cfg.Ports); err != nil {
		return err
	}
	if k.endpoint, err = network.Endpoint.File(); err != nil {
		return err
	}
	defer k.endpoint.Close()

	defer k.tasks.Wait()
	defer stop()
	k.accept(ctx, state, k.tellState)
	k.accept(ctx, network.Stream, func(conn *net.UnixConn) { k.attach(ctx, newStreamLink(conn)) })
	k.accept(ctx, network.Descriptor, func(conn *net.UnixConn) {
		if link, err := receiveDatagramLink(conn); err == nil {
			k.attach(ctx, link)
		}
	})
	return k.keepWorker(ctx)
}

// claimRunDir removes what an earlier gateway left, and returns the keeper's socket.
func (k *keeper) claimRunDir(ctx context.Context) (*net.UnixListener, error) {
	dir := k.cfg.RunDir
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	if other, err := control.AskKeeper(ctx, dir); err == nil {
		return nil, fmt.Errorf("another gateway (process %d) is using %s", other.PID, dir)
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	if err := os.RemoveAll(filepath.Join(dir, api.SocketName)); err != nil {
		return nil, err
	}
	return service.ListenUnix(filepath.Join(dir, control.KeeperSocket), 0o600)
}

// accept starts serving the connections of l until ctx ends, and closes each afterwards.
func (k *keeper) accept(ctx context.Context, l *net.UnixListener, serve func(*net.UnixConn)) {
	context.AfterFunc(ctx, func() { l.Close() })
	k.tasks.Go(func() {
		for ctx.Err() == nil {
			conn, err := l.AcceptUnix()
			if err != nil {
				pause(ctx, 100*time.Millisecond)
				continue
			}
			k.tasks.Go(func() {
				defer conn.Close()
				defer context.AfterFunc(ctx, func() { conn.Close() })()
				serve(conn)
			})
		}
	})
}

func (k *keeper) tellState(conn *net.UnixConn) {
	k.mu.Lock()
	state := control.Keeper{PID: os.Getpid(), Attached: k.link != nil, Restarts: k.restarts, Problem: k.problem}
	if k.ready {
		state.Worker = k.worker.cmd.Process.Pid
	}
	k.mu.Unlock()
	_ = json.NewEncoder(conn).Encode(state) // The caller has gone.
}

// pause reports whether d has passed before ctx ended.
func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}
