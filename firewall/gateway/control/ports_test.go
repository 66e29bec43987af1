package control

import (
	"os"
	"syscall"
	"testing"
)

func TestPrivilegedPortIsExplained(t *testing.T) {
	const want = "can't forward port 80 of this computer: only root may listen on a port of localhost below 1024"
	if err := (Forward{80, 80}).explain(os.NewSyscallError("bind", syscall.EACCES)); err.Error() != want {
		t.Errorf("got %q", err)
	}
}
