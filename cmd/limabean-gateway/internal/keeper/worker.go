package keeper

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"time"

	"go.uber.org/zap"

	"github.com/limabean/limabean/firewall/gateway/control"
)

const (
	// restartEvery is the least time between two starts of a worker.
	restartEvery = 500 * time.Millisecond
	// stopTimeout is how long a worker has to save its counts before it is killed.
	stopTimeout = 3 * time.Second
)

// ErrWorkerRefused means that the first worker could not start, and has said why.
var ErrWorkerRefused = errors.New("the worker could not start")

type worker struct {
	cmd     *exec.Cmd
	control *control.Control
}

// keepWorker runs one worker after another until ctx ends.
func (k *keeper) keepWorker(ctx context.Context) error {
	program, err := os.Executable()
	if err != nil {
		return err
	}
	for first := true; ; first = false {
		started := time.Now()
		wasReady, err := k.runWorker(ctx, program)
		exit, exited := errors.AsType[*exec.ExitError](err)
		switch {
		case ctx.Err() != nil:
			return nil
		case first && !wasReady && exited && exit.ExitCode() == 1:
			return ErrWorkerRefused
		case first && !wasReady && !exited:
			return fmt.Errorf("starting the worker: %w", cmp.Or(err, errors.New("it ended at once")))
		}
		k.cfg.Log.Error("the worker has ended; starting another", zap.Error(err))
		if !pause(ctx, restartEvery-time.Since(started)) {
			return nil
		}
		k.mu.Lock()
		k.restarts++
		k.mu.Unlock()
	}
}

// runWorker returns when the worker has ended.
func (k *keeper) runWorker(ctx context.Context, program string) (wasReady bool, err error) {
	conn, theirs, err := control.NewControl()
	if err != nil {
		return false, err
	}
	defer conn.Close()
	cmd := exec.CommandContext(ctx, program, k.cfg.WorkerArgs...)
	cmd.Stderr, cmd.ExtraFiles = os.Stderr, append([]*os.File{theirs}, k.inherited...)
	cmd.Cancel, cmd.WaitDelay = conn.Close, stopTimeout
	err = cmd.Start()
	theirs.Close()
	if err != nil {
		return false, err
	}
	k.setWorker(&worker{cmd, conn})
	defer k.setWorker(nil)
	if wasReady = conn.Await(control.Ready) == nil; wasReady {
		k.mu.Lock()
		k.ready = true
		k.mu.Unlock()
	}
	return wasReady, cmd.Wait()
}

func (k *keeper) setWorker(w *worker) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.worker, k.ready = w, false
	k.introduce()
}

// introduce gives the link to the worker, if there are both. The caller holds k.mu.
func (k *keeper) introduce() {
	if k.link == nil || k.worker == nil {
		return
	}
	if err := k.link.giveTo(k.worker.control); err != nil {
		k.cfg.Log.Error("can't give the VM's link to the worker", zap.Error(err))
		k.worker.control.Close() // The next one will be given it.
	}
}
