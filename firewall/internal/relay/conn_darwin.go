package relay

import "golang.org/x/sys/unix"

func unsent(fd int) (int, error) { return unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_NWRITE) }
func unread(fd int) (int, error) { return unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_NREAD) }

// splice moves nothing, since macOS has no such call, and so the flow is copied.
func splice(_, _ Conn, _ int64) (int, error) { return 0, nil }
