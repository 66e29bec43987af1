package cli

import (
	"context"
	"os"
	"os/signal"
	"syscall"
)

// Interrupt is the cause of a context that a signal has cancelled.
type Interrupt struct{ Signal syscall.Signal }

func (i Interrupt) Error() string { return i.Signal.String() }

// interruptible is like signal.NotifyContext, but it catches only one signal,
// and gives that as the context's cause, for run to end with.
func interruptible() (ctx context.Context, stop func()) {
	ctx, cancel := context.WithCancelCause(context.Background())
	caught := make(chan os.Signal, 1)
	signal.Notify(caught, os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	go func() {
		defer signal.Stop(caught)
		select {
		case sig := <-caught:
			cancel(Interrupt{Signal: sig.(syscall.Signal)})
		case <-ctx.Done():
		}
	}()
	return ctx, func() { cancel(nil) }
}
