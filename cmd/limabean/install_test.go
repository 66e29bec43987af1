package main

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/limabean/limabean/hostctl"
)

func TestInstalledCLIFindsItsGuestBinary(t *testing.T) {
	home := tempDir(t)
	run(t, "make", "-C", "../..", "install", "VERSION=v1.2.3", "PREFIX="+filepath.Join(home, "it's here"))
	checkInstallation(t, filepath.Join(home, "it's here"))
}

func TestArchiveFindsItsGuestBinary(t *testing.T) {
	dist, unpacked := tempDir(t), tempDir(t)
	platform := runtime.GOOS + "-" + runtime.GOARCH
	run(t, "make", "-C", "../..", "dist", "VERSION=v1.2.3", "DIST="+dist, "PLATFORMS="+platform)

	name := "limabean-v1.2.3-" + platform
	archive, err := os.ReadFile(filepath.Join(dist, name+".tar.gz"))
	if err != nil {
		t.Fatal(err)
	}
	want := fmt.Sprintf("%x  %s.tar.gz\n", sha256.Sum256(archive), name)
	if sums, err := os.ReadFile(filepath.Join(dist, "SHA256SUMS")); string(sums) != want {
		t.Errorf("the checksums are %q (%v), want %q", sums, err, want)
	}
	run(t, "tar", "-C", unpacked, "-xzf", filepath.Join(dist, name+".tar.gz"))
	checkInstallation(t, filepath.Join(unpacked, name))
}

// checkInstallation runs the CLI under root through a link, from elsewhere, with
// nothing in its environment but a home.
func checkInstallation(t *testing.T, root string) {
	t.Helper()
	elsewhere := tempDir(t)
	link := filepath.Join(elsewhere, "limabean")
	if err := os.Symlink(filepath.Join(root, "bin", "limabean"), link); err != nil {
		t.Fatal(err)
	}
	if version := run(t, link, "--version"); version != "limabean v1.2.3\n" {
		t.Errorf("--version printed %q", version)
	}
	doctor := exec.Command(link, "doctor", "--json")
	doctor.Dir, doctor.Env = elsewhere, []string{"HOME=" + elsewhere}
	out, _ := doctor.Output() // it exits 1, having no PATH to find Lima on
	var findings []hostctl.Finding
	if err := json.Unmarshal(out, &findings); err != nil {
		t.Fatalf("doctor printed %q: %v", out, err)
	}
	for _, f := range findings {
		if f.Name == "guest binary" && f.OK && strings.HasPrefix(f.Detail, root) {
			return
		}
	}
	t.Errorf("no guest binary under %s: %s", root, out)
}

func tempDir(t *testing.T) string {
	t.Helper()
	dir, err := filepath.EvalSymlinks(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	return dir
}

func run(t *testing.T, name string, args ...string) string {
	t.Helper()
	out, err := exec.Command(name, args...).CombinedOutput()
	if err != nil {
		t.Fatalf("%s %q: %v\n%s", name, args, err, out)
	}
	return string(out)
}
