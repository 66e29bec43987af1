package learn

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
)

const (
	maxLogSize = 4 << 20  // of dns.log, and of the one older file
	logChunk   = 64 << 10 // written at once; longer than any line
)

// logFile is dns.log. It holds only whole lines, however a write ends. One
// goroutine at a time may use it.
type logFile struct {
	path string
	file *os.File // nil until the file can be opened
	size int64
}

// open continues the log after its last whole line.
func (l *logFile) open() error {
	if err := os.MkdirAll(filepath.Dir(l.path), 0o755); err != nil {
		return err
	}
	file, err := openRegular(l.path, os.O_RDWR|os.O_CREATE|os.O_APPEND, 0o644)
	if err != nil {
		return err
	}
	if l.size, err = trimPartialLine(file); err == nil {
		err = file.Chmod(0o644) // whatever the umask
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
	if info.Size() > maxLogSize {
		return 0, file.Truncate(0) // no log of ours
	}
	tail := make([]byte, min(info.Size(), logChunk))
	start := info.Size() - int64(len(tail))
	if _, err := file.ReadAt(tail, start); err != nil {
		return 0, err
	}
	if end := bytes.LastIndexByte(tail, '\n'); end >= 0 {
		size = start + int64(end) + 1
	}
	return size, file.Truncate(size)
}

// write appends whole lines, all or none.
func (l *logFile) write(lines []byte) error {
	if l.file == nil {
		if err := l.open(); err != nil {
			return err
		}
	}
	if l.size+int64(len(lines)) > maxLogSize {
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

func (l *logFile) rotate() error {
	if err := os.Rename(l.path, l.path+".1"); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return errors.Join(l.close(), l.open())
}

func (l *logFile) close() error {
	if l.file == nil {
		return nil
	}
	file := l.file
	l.file = nil
	return file.Close()
}
