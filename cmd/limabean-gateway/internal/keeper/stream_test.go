package keeper

import (
	"bytes"
	"encoding/binary"
	"io"
	"slices"
	"testing"
)

// chunkReader gives at most size bytes at a time.
type chunkReader struct {
	io.Reader
	size int
}

func (r chunkReader) Read(b []byte) (int, error) { return r.Reader.Read(b[:min(len(b), r.size)]) }

func framed(size int) []byte {
	return append(binary.BigEndian.AppendUint32(nil, uint32(size)), bytes.Repeat([]byte{0xee}, size)...)
}

// goodFrames returns the frames of a stream that are whole and not too long.
func goodFrames(stream []byte) (frames []byte) {
	for len(stream) >= lengthSize {
		end := lengthSize + int64(binary.BigEndian.Uint32(stream))
		if end > int64(len(stream)) {
			break
		}
		if end <= lengthSize+maxFrame {
			frames = append(frames, stream[:end]...)
		}
		stream = stream[end:]
	}
	return frames
}

func FuzzCopyFrames(f *testing.F) {
	f.Add(slices.Concat(framed(60), framed(0), framed(1514), framed(60)[:30]), uint16(6))
	f.Add(slices.Concat(framed(maxFrame), framed(maxFrame+1), framed(1), framed(2*copyBuffer), framed(2)), uint16(60000))
	f.Add([]byte{0xff, 0xff, 0xff, 0xff, 0, 0, 0, 0}, uint16(0))
	f.Fuzz(func(t *testing.T, stream []byte, chunk uint16) {
		var copied []byte
		copyFrames(chunkReader{bytes.NewReader(stream), int(chunk) + 1}, func(frames []byte) {
			if !bytes.Equal(goodFrames(frames), frames) {
				t.Errorf("a write of %d bytes is not whole frames", len(frames))
			}
			copied = append(copied, frames...)
		})
		if want := goodFrames(stream); !bytes.Equal(copied, want) {
			t.Errorf("copied %d bytes, want %d", len(copied), len(want))
		}
	})
}
