package echo

import (
	"bytes"
	"errors"
	"io"
)

// lag is how far the compressed bytes that are passed on stay behind those that
// have been checked. A deflate block's table tells which characters the block
// holds, so none of a block should be passed on before all of it is known to be
// clean. zlib's blocks are shorter than this.
const lag = 64 << 10

// syncMarker ends the data that a compressor has flushed (RFC 7692, section 7.2.1).
var syncMarker = []byte{0, 0, 0xff, 0xff}

// ErrFound is the error of a [Compressed] stream that holds an echo.
var ErrFound = errors.New("the compressed data holds an echo")

// A Decoder undoes a content coding. Like those of package compress, it must
// read no more than it needs from an io.ByteReader.
type Decoder func(io.Reader) (io.Reader, error)

// Compressed passes on a compressed stream unchanged, for as long as it is clean.
type Compressed struct {
	src     source
	open    Decoder
	decoder io.Reader
	// text watches what is decoded. raw watches the stream itself, whose header can hold a file's name.
	text, raw *Filter
	decoded   []byte
	clean     int // how much of src.data may be passed on
	err       error
}

// Compressed returns a reader of r's own bytes. It leaves f's stream alone.
func (f *Filter) Compressed(r io.Reader, open Decoder) *Compressed {
	c := &Compressed{open: open, text: f.fork(), raw: f.fork(), decoded: make([]byte, 8<<10)}
	c.src = source{r: r, seen: func(b []byte) { c.raw.Next(b, false) }}
	return c
}

// Start checks the stream until some of it can be passed on. After ErrFound, the caller may Rewind.
func (c *Compressed) Start() error {
	for c.clean == 0 && c.err == nil {
		c.err = c.check()
	}
	if c.clean > 0 || errors.Is(c.err, io.EOF) {
		return nil
	}
	return c.err
}

// Rewind returns the whole stream, unchecked. Nothing may have been read from c.
func (c *Compressed) Rewind() io.Reader { return io.MultiReader(bytes.NewReader(c.src.data), c.src.r) }

func (c *Compressed) Read(p []byte) (int, error) {
	if err := c.Start(); err != nil {
		return 0, err
	}
	n := copy(p, c.src.data[:c.clean])
	c.src.data, c.src.used, c.clean = c.src.data[n:], c.src.used-n, c.clean-n
	if c.clean > 0 {
		return n, nil
	}
	return n, c.err
}

// check decodes some more, and sets c.clean.
func (c *Compressed) check() (err error) {
	if c.decoder == nil {
		if c.decoder, err = c.open(&c.src); errors.Is(err, io.EOF) && len(c.src.data) > 0 {
			return io.ErrUnexpectedEOF
		} else if err != nil {
			return err
		}
	}
	// A read that doesn't fill the buffer has taken all that the decoder had.
	n, err := c.decoder.Read(c.decoded)
	c.text.Next(c.decoded[:n], err != nil)
	switch used := c.src.data[:c.src.used]; {
	case c.text.found || c.raw.found:
		return ErrFound
	case errors.Is(err, io.EOF):
		if _, err := c.src.ReadByte(); !errors.Is(err, io.EOF) {
			return errors.New("the compressed data goes on after its end, or is cut short")
		}
		c.clean = len(used)
	case err != nil:
	case n < len(c.decoded) && len(c.text.tail) == 0 && bytes.HasSuffix(used, syncMarker):
		c.clean = len(used)
	case len(used) >= lag+lag/4:
		c.clean = len(used) - lag
	}
	return err
}

// A source keeps the bytes that the decoder reads until they are passed on.
type source struct {
	r    io.Reader
	seen func([]byte)
	data []byte
	used int // how much of data the decoder has read
	err  error
}

func (s *source) fill() error {
	const step = 16 << 10
	for s.used == len(s.data) && s.err == nil {
		if len(s.data) > 4*lag {
			return errors.New("the compressed data yields nothing")
		}
		if cap(s.data)-len(s.data) < step {
			s.data = append(make([]byte, 0, len(s.data)*3/2+step), s.data...)
		}
		var n int
		n, s.err = s.r.Read(s.data[len(s.data):][:step])
		s.data = s.data[:len(s.data)+n]
		s.seen(s.data[s.used:])
	}
	if s.used == len(s.data) {
		return s.err
	}
	return nil
}

func (s *source) ReadByte() (byte, error) {
	if s.used == len(s.data) {
		if err := s.fill(); err != nil {
			return 0, err
		}
	}
	s.used++
	return s.data[s.used-1], nil
}

func (s *source) Read(p []byte) (int, error) {
	if err := s.fill(); err != nil {
		return 0, err
	}
	n := copy(p, s.data[s.used:])
	s.used += n
	return n, nil
}
