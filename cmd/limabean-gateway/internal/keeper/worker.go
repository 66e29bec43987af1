package keeper

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"time"

	"go.uber.org/zap"

	"github.com/limabean/limabean/firewall/gateway/control"
)

const (
	// A worker starts at most every restartEvery. While none gets ready, that
	// time doubles up to maxRestartEvery.
	restartEvery    = 500 * time.Millisecond
	maxRestartEvery = 4 * time.Second

	// A worker's silence is counted in pings and not in time, so that waking from
	// sleep is no hang. After slowPings the keeper's state says so, and after
	// hungPings, or startPings at its start, the worker is killed.
	pingEvery  = time.Second
	slowPings  = 2
	hungPings  = 10
	startPings = 30

	// stopTimeout is how long a worker has to save its counts before it is killed.
	stopTimeout = 3 * time.Second
)

var errHung = errors.New("it stopped answering")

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
	interval, logged := restartEvery, ""
	for first := true; ; first = false {
		started := time.Now()
		wasReady, err := k.runWorker(ctx, program)
		_, crashed := errors.AsType[*exec.ExitError](err)
		switch {
		case ctx.Err() != nil:
			return nil
		case wasReady:
			interval, logged = restartEvery, ""
			k.setProblem("")
		case first && !crashed:
			return err
		default:
			interval = min(2*interval, maxRestartEvery)
			k.setProblem("its worker can't start: " + err.Error())
		}
		if err.Error() != logged {
			logged = err.Error()
			k.cfg.Log.Error("the worker has ended; starting another", zap.Error(err))
		}
		if !pause(ctx, interval-time.Since(started)) {
			return nil
		}
		k.mu.Lock()
		k.restarts++
		k.mu.Unlock()
	}
}

// runWorker returns why the worker has ended.
func (k *keeper) runWorker(ctx context.Context, program string) (wasReady bool, cause error) {
	conn, theirs, err := control.NewControl()
	if err != nil {
		return false, err
	}
	defer conn.Close()
	cmd := exec.CommandContext(ctx, program, k.cfg.WorkerArgs...)
	cmd.Stderr, cmd.ExtraFiles = os.Stderr, []*os.File{theirs, k.endpoint}
	cmd.Cancel, cmd.WaitDelay = conn.Close, stopTimeout
	err = cmd.Start()
	theirs.Close()
	if errors.Is(err, fs.ErrNotExist) {
		return false, fmt.Errorf("%s has been deleted, perhaps by an upgrade", program)
	} else if err != nil {
		return false, err
	}
	k.setWorker(&worker{cmd, conn})
	defer k.setWorker(nil)

	replies := make(chan error)
	k.tasks.Go(func() {
		defer close(replies)
		err := conn.Await(control.Ready)
		for ; err == nil; err = conn.Await(control.Pong) {
			replies <- nil
		}
		replies <- err
	})
	wasReady, cause = k.watch(conn, replies)
	if errors.Is(cause, errHung) {
		_ = cmd.Process.Kill() // It may have ended by itself.
	}
	conn.Close()
	defer time.AfterFunc(stopTimeout, func() { _ = cmd.Process.Kill() }).Stop()
	for range replies {
	}
	exit := cmd.Wait()
	if _, said := errors.AsType[control.WorkerError](cause); said || errors.Is(cause, errHung) {
		return wasReady, cause
	}
	return wasReady, cmp.Or(exit, errors.New("it ended without an error"))
}

// watch pings a worker until it hangs, or replies has an error.
func (k *keeper) watch(conn *control.Control, replies <-chan error) (wasReady bool, err error) {
	ticker := time.NewTicker(pingEvery)
	defer ticker.Stop()
	for silent := 0; silent < startPings && (!wasReady || silent <= hungPings); {
		select {
		case err := <-replies:
			if err != nil {
				return wasReady, err
			}
			wasReady, silent = true, 0
			k.mu.Lock()
			k.ready, k.problem = true, ""
			k.mu.Unlock()
		case <-ticker.C:
			if silent++; !wasReady {
				continue
			}
			if silent > slowPings {
				k.setProblem("its worker has stopped answering, and will be replaced in a few seconds")
			}
			_ = conn.Send(control.Ping, nil) // Its end shows in replies.
		}
	}
	return wasReady, errHung
}

func (k *keeper) setProblem(text string) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.problem = text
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
