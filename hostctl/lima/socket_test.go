package lima

import (
	"os"
	"path/filepath"
	"testing"
)

func TestSocketIsForwardedOnceForEachForeignStart(t *testing.T) {
	inst := &Instance{Dir: t.TempDir()}
	write := func(name, text string) {
		if err := os.WriteFile(filepath.Join(inst.Dir, name), []byte(text), 0o700); err != nil {
			t.Fatal(err)
		}
	}
	write("ssh", "#!/bin/sh\n[ -e \"$4\" ] && echo \"${8#*:}\" >\"${8%:*}\"\n")
	t.Setenv("PATH", inst.Dir)
	expect := func(when, want string, fails bool) {
		write("status", "Lima's\n")
		err := inst.ForwardOverSSH(filepath.Join(inst.Dir, "status"), "/run/status")
		if got, _ := os.ReadFile(filepath.Join(inst.Dir, "status")); string(got) != want+"\n" || (err != nil) != fails {
			t.Errorf("%s: the socket is %q, with the error %v", when, got, err)
		}
	}
	write(hostAgentPID, "1")
	markOverSSH(inst.Dir)
	expect("after limabean's start", "Lima's", false)
	write(hostAgentPID, "2")
	expect("before Lima has connected", "Lima's", true)
	write("ssh.sock", "")
	expect("after another start", "/run/status", false)
	expect("the second time", "Lima's", false)
}
