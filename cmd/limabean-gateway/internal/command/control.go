package command

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/limabean/limabean/firewall/gateway/control"
)

const (
	// streamMTU is what a QEMU guest is offered. Its link has no offloads, so
	// large frames are what makes it fast. vz's card can't take them.
	streamMTU   = 65000
	datagramMTU = 1500

	drainTimeout = 2 * time.Second
)

// errDismissed ends a worker whose parent has closed the control socket, or has died.
var errDismissed = errors.New("the control socket was closed")

// obey follows the parent's messages until ctx ends or the parent does.
func (e *enforcer) obey(ctx context.Context) error {
	defer context.AfterFunc(ctx, e.control.StopReceiving)()
	detach := func() {}
	defer func() { detach() }()
	for {
		message, link, err := e.control.Receive()
		switch {
		case ctx.Err() != nil:
			return nil
		case err != nil:
			return errDismissed
		case message == control.Ping:
			// These calls take the locks that all work needs, so a deadlock stops the reply.
			if e.service.Status(); e.gateway.Responsive() {
				_ = e.control.Send(control.Pong, nil) // The next Receive fails too.
			}
		case message == control.Drain:
			draining, cancel := context.WithTimeout(ctx, drainTimeout)
			e.gateway.Drain(draining)
			cancel()
			_ = e.control.Send(control.Drained, nil) // The next Receive fails too.
		case link != nil && (message == control.AttachStream || message == control.AttachDatagram || message == control.AttachTap):
			detach()
			detach = e.attach(ctx, message, link)
		default:
			return fmt.Errorf("an unknown control message, %q", message)
		}
	}
}

// attach starts serving a link, and returns the function that stops that.
func (e *enforcer) attach(ctx context.Context, kind control.Message, link *os.File) (detach func()) {
	serve, mtu := e.gateway.ServePackets, datagramMTU
	switch kind {
	case control.AttachStream:
		serve, mtu = e.gateway.ServeStream, streamMTU
	case control.AttachTap:
		serve, mtu = e.gateway.ServeTap, control.TapMTU
	}
	ctx, cancel := context.WithCancel(ctx)
	var serving sync.WaitGroup
	serving.Go(func() {
		if err := serve(ctx, link, mtu); ctx.Err() == nil && !errors.Is(err, io.EOF) {
			e.log.Info("the link has ended", zap.Error(err))
		}
	})
	return func() {
		cancel()
		serving.Wait()
	}
}
