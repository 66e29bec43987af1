// Package regular opens files that should be regular and of a bounded size, but
// may have been replaced by anything.
package regular

import (
	"fmt"
	"io"
	"os"
	"syscall"
)

// Open opens a regular file for reading. It refuses anything else without
// waiting, as it would for a FIFO's writer, and a file of more than limit bytes.
func Open(path string, limit int64) (*os.File, error) {
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	info, err := file.Stat()
	switch {
	case err != nil:
	case !info.Mode().IsRegular():
		err = fmt.Errorf("%s: not a regular file", path)
	case info.Size() > limit:
		err = fmt.Errorf("%s: larger than the limit of %d MiB", path, limit>>20)
	default:
		return file, nil
	}
	file.Close()
	return nil, err
}

// Read returns the contents of a file that Open accepts.
func Read(path string, limit int64) ([]byte, error) {
	file, err := Open(path, limit)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(io.LimitReader(file, limit))
}
