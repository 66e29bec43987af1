// Package regular opens files that should be regular and of a bounded size, but
// may have been replaced by anything. It imports nothing of limabean's, so every
// part may use it.
package regular

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"syscall"
)

// ErrNotRegular is wrapped by the error for a FIFO, a folder, a device and the like.
var ErrNotRegular = errors.New("not a regular file")

// Open opens a regular file for reading. It refuses anything else without
// waiting, as it would for a FIFO's writer, and a file of more than limit bytes.
func Open(path string, limit int64) (*os.File, error) { return open(os.OpenFile, path, limit) }

// An opener is os.OpenFile, or a Root's method of that name.
type opener func(string, int, fs.FileMode) (*os.File, error)

func open(openFile opener, path string, limit int64) (*os.File, error) {
	file, err := openFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	info, err := file.Stat()
	switch {
	case err != nil:
	case !info.Mode().IsRegular():
		err = fmt.Errorf("%s: %w", path, ErrNotRegular)
	case info.Size() > limit:
		err = tooLarge(path, limit)
	default:
		return file, nil
	}
	file.Close()
	return nil, err
}

// Read returns the contents of a file that Open accepts.
func Read(path string, limit int64) ([]byte, error) { return read(os.OpenFile, path, limit) }

// ReadIn is Read for a file that must be inside root.
func ReadIn(root *os.Root, name string, limit int64) ([]byte, error) {
	return read(root.OpenFile, name, limit)
}

func read(openFile opener, path string, limit int64) ([]byte, error) {
	file, err := open(openFile, path, limit)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	// One byte more shows a file that has grown since it was opened.
	data, err := io.ReadAll(io.LimitReader(file, limit+1))
	if int64(len(data)) > limit {
		return nil, tooLarge(path, limit)
	}
	return data, err
}

func tooLarge(path string, limit int64) error {
	cause := fmt.Errorf("larger than the limit of %d MiB", limit>>20)
	if limit < 1<<20 {
		cause = fmt.Errorf("larger than %d KiB", limit>>10)
	}
	return fmt.Errorf("%s: %w", path, cause)
}

// OpenOwn is os.OpenFile for a file that the caller alone writes. Anything but a
// regular file is removed and reported, so that the next attempt starts afresh.
func OpenOwn(path string, flag int, perm fs.FileMode) (*os.File, error) {
	if info, err := os.Lstat(path); err == nil && !info.Mode().IsRegular() {
		return nil, errors.Join(fmt.Errorf("%s: %w", path, ErrNotRegular), os.Remove(path))
	}
	return os.OpenFile(path, flag, perm)
}
