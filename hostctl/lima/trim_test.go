package lima

import (
	"os"
	"path/filepath"
	"strconv"
	"syscall"
	"testing"
	"time"
)

func TestMain(m *testing.M) {
	if !Trimmer(os.Args[1:]) {
		os.Exit(m.Run())
	}
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("it never came true that %s", what)
		}
	}
}

// This process stands in for Lima's host agent, and writes its logs as that and QEMU do.
func TestFloodedLogsAreTrimmedAfterTheStart(t *testing.T) {
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, hostAgentPID), []byte(strconv.Itoa(os.Getpid())+"\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	start := func() (pid int) {
		earlier := readPID(dir, trimmerPID)
		starting, err := startTrimmer(dir)
		if err != nil {
			t.Fatal(err)
		}
		starting.Close()
		eventually(t, "a trimmer runs", func() bool { pid = readPID(dir, trimmerPID); return pid != 0 && pid != earlier })
		return pid
	}
	first, second := start(), start()
	eventually(t, "the trimmer of the earlier start has ended", func() bool { return syscall.Kill(first, 0) != nil })

	for _, name := range []string{"serialv.log", "ha.stderr.log"} {
		log, err := os.Create(filepath.Join(dir, name))
		if err != nil {
			t.Fatal(err)
		}
		defer log.Close()
		for range 2 {
			if _, err := log.Write(make([]byte, maxLogSize+1<<20)); err != nil {
				t.Fatal(err)
			}
			eventually(t, name+" is within its limit", func() bool {
				info, err := log.Stat()
				return err == nil && info.Sys().(*syscall.Stat_t).Blocks*512 <= maxLogSize
			})
		}
	}
	if err := os.RemoveAll(dir); err != nil {
		t.Fatal(err)
	}
	eventually(t, "the trimmer has ended with its VM", func() bool { return syscall.Kill(second, 0) != nil })
}
