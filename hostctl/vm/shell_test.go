package vm

import (
	"os"
	"testing"
)

func TestGuestFolderUsesTheInnermostMount(t *testing.T) {
	home := t.TempDir()
	mounts := []Mount{{Location: home + "/app", MountPoint: "/work"}, {Location: home + "/app/data", MountPoint: "/data"}}
	for dir, want := range map[string]string{"/app/data/x": "/data/x", "/app/database": "/work/database", "": ""} {
		if err := os.MkdirAll(home+dir, 0o755); err != nil {
			t.Fatal(err)
		}
		if got := guestFolder(mounts, home+dir); got != want {
			t.Errorf("%s is at %q, want %q", dir, got, want)
		}
	}
}
