package regular

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"testing"
)

func FuzzLog(f *testing.F) {
	f.Add([]byte("{}\n{\"na"))
	f.Add([]byte("\x00\x00"))
	f.Fuzz(func(t *testing.T, data []byte) {
		log := Log{Mode: 0o600, Path: filepath.Join(t.TempDir(), "dns.log")}
		if err := errors.Join(os.WriteFile(log.Path, data, 0o600), log.Append([]byte("new\n")), log.Close()); err != nil {
			t.Fatal(err)
		}
		got, _ := os.ReadFile(log.Path)
		if kept := len(got) - len("new\n"); string(got) != string(data[:kept])+"new\n" || kept > 0 && got[kept-1] != '\n' {
			t.Fatalf("%q became %q", data, got)
		}
	})
}

func TestFullLogKeepsOneOlderFile(t *testing.T) {
	log := Log{Path: filepath.Join(t.TempDir(), "log"), Mode: 0o600}
	defer log.Close()
	for _, letter := range []string{"a", "b", "c"} {
		if err := log.Append(bytes.Repeat([]byte(letter+"\n"), MaxLogSize/2)); err != nil {
			t.Fatal(err)
		}
	}
	for path, want := range map[string]byte{log.Path: 'c', log.Path + ".1": 'b'} {
		if got, err := Read(path, MaxLogSize); err != nil || len(got) != MaxLogSize || got[0] != want {
			t.Errorf("%s has %d bytes, %v", path, len(got), err)
		}
	}
}
