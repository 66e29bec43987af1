package store

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
)

// errDamaged marks a file that is there, but holds nothing that any release wrote.
var errDamaged = errors.New("damaged")

// loadJSON reads the file at path into v, and reports whether there is one.
// version points at v's field for the format, which may be newest or any before it.
func loadJSON(path string, v any, version *int, newest int) (found bool, err error) {
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	if err != nil {
		return false, err
	}
	err = json.Unmarshal(data, v)
	switch {
	case *version > newest: // Its other fields may have other types, so this comes first.
		return false, fmt.Errorf("%s was written by a newer limabean (format %d)", path, *version)
	case err != nil:
		return false, fmt.Errorf("%s is %w: %w", path, errDamaged, err)
	case *version < 1:
		return false, fmt.Errorf("%s is %w: it has no version", path, errDamaged)
	}
	return true, nil
}

// privateJSON returns a file that only its owner can read, since templates and variables can hold secrets.
func privateJSON(path string, v any) File {
	data, err := json.MarshalIndent(v, "", "  ")
	if err != nil {
		panic(err) // The stored types hold nothing that JSON can't.
	}
	return File{Path: path, Data: append(data, '\n'), Mode: 0o600}
}
