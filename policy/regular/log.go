package regular

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
)

const (
	// MaxLogSize bounds a Log's file, and the one older file.
	MaxLogSize = 4 << 20
	// MaxLogLine is longer than any line of a Log may be.
	MaxLogLine = 64 << 10
)

// A Log is a file of lines. When it is full it becomes Path + ".1", in place of
// the one before. It holds only whole lines, however a write ends. One
// goroutine at a time may use it.
type Log struct {
	Path string
	Mode fs.FileMode

	file *os.File // nil until the file can be opened
	size int64
}

// Open continues the log after its last whole line.
func (l *Log) Open() error {
	if err := os.MkdirAll(filepath.Dir(l.Path), 0o755); err != nil {
		return err
	}
	file, err := OpenOwn(l.Path, os.O_RDWR|os.O_CREATE|os.O_APPEND, l.Mode)
	if err != nil {
		return err
	}
	if l.size, err = trimPartialLine(file); err == nil {
		err = file.Chmod(l.Mode) // whatever the umask
	}
	if err != nil {
		return errors.Join(err, file.Close())
	}
	l.file = file
	return nil
}

func trimPartialLine(file *os.File) (size int64, err error) {
	info, err := file.Stat()
	if err != nil {
		return 0, err
	}
	if info.Size() > 2*MaxLogSize {
		return 0, file.Truncate(0) // no log of ours
	}
	tail := make([]byte, min(info.Size(), MaxLogLine))
	start := info.Size() - int64(len(tail))
	if _, err := file.ReadAt(tail, start); err != nil {
		return 0, err
	}
	if end := bytes.LastIndexByte(tail, '\n'); end >= 0 {
		size = start + int64(end) + 1
	}
	return size, file.Truncate(size)
}

// Append adds whole lines, all or none. It opens the file if need be.
func (l *Log) Append(lines []byte) error {
	if l.file == nil {
		if err := l.Open(); err != nil {
			return err
		}
	}
	if l.size+int64(len(lines)) > MaxLogSize {
		if err := l.rotate(); err != nil {
			return err
		}
	}
	if _, err := l.file.Write(lines); err != nil {
		return errors.Join(err, l.file.Truncate(l.size))
	}
	l.size += int64(len(lines))
	return nil
}

func (l *Log) rotate() error {
	if err := os.Rename(l.Path, l.Path+".1"); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return errors.Join(l.Close(), l.Open())
}

// Close closes the file, until the next Append.
func (l *Log) Close() error {
	if l.file == nil {
		return nil
	}
	file := l.file
	l.file = nil
	return file.Close()
}
