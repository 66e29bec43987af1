package link

import (
	"encoding/binary"
	"errors"
	"fmt"
	"iter"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// A batch is a run of frames, each after its length in lengthSize bytes.
	// That is QEMU's stream format, and the other devices convert to it.
	lengthSize = 4
	batchSize  = 256 << 10
	// maxFrame is the most that QEMU sends, and more than any other device does.
	maxFrame = 4096 + 65536

	// socketBuffer holds a few batches. The kernel may grant less.
	socketBuffer = 1 << 20
	// noBufferPause is the wait after ENOBUFS, for which macOS has no poll event.
	noBufferPause = 100 * time.Microsecond
)

// A Device is the far end of the guest's network card.
type Device struct {
	file   *os.File
	raw    syscall.RawConn
	mtu    int
	stream bool
	virtio []byte // takes the header of a frame from a tap; nil for other devices

	buf        []byte
	start, end int // of the bytes in buf that a stream has yet to return
}

// NewStream returns the device for a stream of frames, each after its length.
// Like NewPackets, it takes over a file that is in non-blocking mode.
func NewStream(f *os.File, mtu int) *Device {
	d := NewPackets(f, mtu)
	d.stream = true
	return d
}

// NewPackets returns the device for a file that has one frame in each read and
// write: a datagram socket.
func NewPackets(f *os.File, mtu int) *Device {
	raw, _ := f.SyscallConn() // This fails only for a nil file.
	_ = raw.Control(func(fd uintptr) {
		_ = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_SNDBUF, socketBuffer) // A tap device has none.
	})
	return &Device{file: f, raw: raw, mtu: mtu, buf: make([]byte, batchSize+lengthSize+maxFrame)}
}

// frames yields the frames of a batch.
func frames(batch []byte) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		for len(batch) > 0 {
			end := lengthSize + int(binary.BigEndian.Uint32(batch))
			if !yield(batch[lengthSize:end:end]) {
				return
			}
			batch = batch[end:]
		}
	}
}

// wholeFrames returns the length of the batch at the start of b.
func wholeFrames(b []byte) (n int, err error) {
	for len(b)-n >= lengthSize {
		size := binary.BigEndian.Uint32(b[n:])
		if size > maxFrame {
			return n, fmt.Errorf("a frame of %d bytes", size)
		}
		if len(b)-n < lengthSize+int(size) {
			break
		}
		n += lengthSize + int(size)
	}
	return n, nil
}

// read waits for frames. The batch is valid until the next call.
func (d *Device) read() ([]byte, error) {
	if !d.stream {
		return d.readPackets()
	}
	d.start, d.end = 0, copy(d.buf, d.buf[d.start:d.end])
	for d.start == 0 {
		n, err := d.file.Read(d.buf[d.end:])
		if err != nil {
			return nil, err
		}
		d.end += n
		if d.start, err = wholeFrames(d.buf[:d.end]); err != nil {
			return nil, err
		}
	}
	return d.buf[:d.start], nil
}

func (d *Device) readPackets() ([]byte, error) {
	var end int
	var readErr error
	err := d.raw.Read(func(fd uintptr) bool {
		for end < batchSize {
			var n int
			if n, readErr = d.readFrame(int(fd), d.buf[end+lengthSize:][:maxFrame]); readErr != nil {
				return end > 0 || !errors.Is(readErr, unix.EAGAIN)
			}
			binary.BigEndian.PutUint32(d.buf[end:], uint32(n))
			end += lengthSize + n
		}
		return true
	})
	if end > 0 {
		return d.buf[:end], nil
	}
	return nil, errors.Join(err, readErr)
}

func (d *Device) readFrame(fd int, frame []byte) (int, error) {
	if d.virtio == nil {
		return unix.Read(fd, frame)
	}
	n, err := unix.Readv(fd, [][]byte{d.virtio, frame})
	return n - virtioSize, err
}

// write sends a batch. Like any link it may lose frames, but never part of one.
func (d *Device) write(batch []byte) {
	if d.stream {
		_, _ = d.file.Write(batch) // After a failure, read fails too.
		return
	}
	for frame := range frames(batch) {
		if d.virtio != nil {
			d.writev([][]byte{make([]byte, virtioSize), frame})
			continue
		}
		for {
			_, err := d.file.Write(frame)
			if !errors.Is(err, unix.ENOBUFS) {
				break
			}
			time.Sleep(noBufferPause)
		}
	}
}

// readable reports whether frames are waiting in the kernel.
func (d *Device) readable() (waiting bool) {
	_ = d.raw.Control(func(fd uintptr) { // A closed device has none.
		fds := []unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}
		_, err := unix.Poll(fds, 0)
		waiting = err == nil && fds[0].Revents == unix.POLLIN
	})
	return waiting
}
