package echo

import (
	"bufio"
	"bytes"
	"errors"
	"io"

	"github.com/gobwas/ws"
)

// maxFragment is the most of a frame that is read at once. A longer frame
// reaches the client as several fragments (RFC 6455, section 5.4).
const maxFragment = 64 << 10

// WebSocket returns the server's frames with each message filtered. It fails at
// a frame that is masked or uses an extension, whose payload could hide an echo.
func (f *Filter) WebSocket(server io.Reader) io.Reader {
	return &frameReader{filter: f, src: bufio.NewReader(server)}
}

type frameReader struct {
	filter    *Filter
	src       io.Reader
	frame     ws.Header // Its Length is what is still to be read.
	inMessage bool
	payload   []byte
	out       bytes.Buffer
}

func (r *frameReader) Read(p []byte) (int, error) {
	if r.out.Len() == 0 {
		if err := r.nextFragment(); err != nil {
			return 0, err
		}
	}
	return r.out.Read(p)
}

func (r *frameReader) nextFragment() (err error) {
	if r.frame.Length == 0 {
		if r.frame, err = ws.ReadHeader(r.src); err != nil {
			return err
		}
		state := ws.StateClientSide
		if r.inMessage {
			state = state.Set(ws.StateFragmented)
		}
		if ws.CheckHeader(r.frame, state) != nil {
			return errors.New("the server sent a WebSocket frame that can't be checked")
		}
	}
	n := int(min(r.frame.Length, maxFragment))
	if cap(r.payload) < n {
		r.payload = make([]byte, n)
	}
	if _, err := io.ReadFull(r.src, r.payload[:n]); err != nil {
		return err
	}
	r.frame.Length -= int64(n)
	last, filter := r.frame.Fin && r.frame.Length == 0, r.filter
	if r.frame.OpCode.IsControl() {
		// It may come in the middle of a message, and can't grow past 125 bytes.
		filter = filter.fork()
		filter.KeepLength = true
	} else {
		r.inMessage = !last
	}
	fragment := ws.NewFrame(r.frame.OpCode, last, filter.Next(r.payload[:n], last))
	r.frame.OpCode = ws.OpContinuation
	return ws.WriteFrame(&r.out, fragment)
}
