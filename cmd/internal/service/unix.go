package service

import (
	"errors"
	"io/fs"
	"net"
	"os"
	"path/filepath"
)

// ListenUnix makes a socket under another name and renames it, so that it appears
// with its final mode, and an earlier socket at path is never missing. Closing
// the listener leaves the file.
func ListenUnix(path string, mode fs.FileMode) (*net.UnixListener, error) {
	temporary := filepath.Join(filepath.Dir(path), ".sock")
	_ = os.Remove(temporary) // If it stays, Listen says so.
	l, err := net.ListenUnix("unix", &net.UnixAddr{Name: temporary})
	if err != nil {
		return nil, err
	}
	if err := errors.Join(os.Chmod(temporary, mode), os.Rename(temporary, path)); err != nil {
		l.Close()
		return nil, err
	}
	l.SetUnlinkOnClose(false)
	return l, nil
}
