package source

import (
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"
)

func open(t *testing.T, spec string) *Source {
	s, err := New(spec, func(string) {})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(s.Close)
	return s
}

func write(t *testing.T, path, text string) {
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	path := filepath.Join(t.TempDir(), "token")
	for text, wantErr := range map[string]string{
		"made-up":                         "",
		"\ufeff  made-up \r\n\r\n":        "",
		"\n":                              "empty",
		"made-up\nlogin: me\n":            "several lines",
		"\xff\xfem\x00a\x00d\x00e\x00":    "UTF-8",
		"made":                            "shorter",
		strings.Repeat("made-up", 10_000): "longer",
	} {
		write(t, path, text)
		got, err := open(t, "file:"+path).Value(t.Context())
		switch {
		case wantErr == "" && (err != nil || got != "made-up"):
			t.Errorf("%q gave %q, %v", text, got, err)
		case wantErr != "" && (err == nil || got != "" || !strings.Contains(err.Error(), wantErr) || strings.Contains(err.Error(), "made")):
			t.Errorf("%.20q gave %q, %v; want an error with %q", text, got, err, wantErr)
		}
	}
}

func TestFailingSources(t *testing.T) {
	fifo := filepath.Join(t.TempDir(), "fifo")
	if err := syscall.Mkfifo(fifo, 0o600); err != nil {
		t.Fatal(err)
	}
	for spec, want := range map[string]string{
		"env:LIMABEAN_NOT_SET":                       "not set",
		"file:" + fifo:                               "not a regular file",
		"file:" + fifo + ".missing":                  "no such file",
		"cmd:echo made-up; echo made-up >&2; exit 3": "exit status 3",
		"cmd:yes made-up":                            "longer",
	} {
		if _, err := open(t, spec).Value(t.Context()); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "made-up") {
			t.Errorf("%s gave %v, want %q", spec, err, want)
		}
	}
}

func TestCommandIsCachedAndRunAgain(t *testing.T) {
	path := filepath.Join(t.TempDir(), "token")
	s := open(t, "cmd:echo >>'"+path+".runs'; cat '"+path+"'")
	var elapsed atomic.Int64
	s.now = func() time.Time { return time.Unix(1e9, elapsed.Load()) }
	after := func(d time.Duration, want string) {
		t.Helper()
		elapsed.Add(int64(d))
		if got, err := s.Value(t.Context()); got != want || (err != nil) != (want == "") {
			t.Errorf("got %q, %v; want %q", got, err, want)
		}
	}

	write(t, path, "value-1")
	var wg sync.WaitGroup
	for range 20 {
		wg.Go(func() { after(0, "value-1") })
	}
	wg.Wait()
	write(t, path, "value-2")
	after(refreshAfter/2, "value-1")
	if runs, _ := os.ReadFile(path + ".runs"); len(runs) != 1 {
		t.Errorf("the command ran %d times", len(runs))
	}

	after(refreshAfter, "value-1") // This request doesn't wait for the command.
	<-s.flight.DoChan("", func() (any, error) { return reading{}, nil })
	after(0, "value-2")

	write(t, path, "value-3")
	after(expireAfter, "value-3")

	write(t, path, "value-4")
	s.Rejected("value-3")
	after(retryAfter, "value-4")

	write(t, path, "")
	after(expireAfter, "value-4") // One failure costs no request.
	after(keepAfter, "")
	after(0, "")
	if s.Err() == nil {
		t.Error("Err is nil while the command fails")
	}
	write(t, path, "value-5")
	after(retryAfter, "value-5")
}

func TestFileRewrittenInPlace(t *testing.T) {
	path := filepath.Join(t.TempDir(), "token")
	s := open(t, "file:"+path)
	want := func(want string) {
		t.Helper()
		if got, err := s.Value(t.Context()); got != want || (err != nil) != (want == "") {
			t.Errorf("got %q, %v; want %q", got, err, want)
		}
	}
	write(t, path, "value-1")
	want("value-1")
	write(t, path, "")
	want("value-1")
	write(t, path, "value-2")
	want("value-2")

	// A file that stays empty, or is deleted, takes the secret away.
	write(t, path, "")
	if err := os.Chtimes(path, time.Time{}, time.Now().Add(-2*commandTimeout)); err != nil {
		t.Fatal(err)
	}
	want("")
	if err := os.Remove(path); err != nil {
		t.Fatal(err)
	}
	want("")
}
