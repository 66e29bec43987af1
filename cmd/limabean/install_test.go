package main

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/limabean/limabean/hostctl/doctor"
)

// TestInstallationFromAGitURL publishes the files that git doesn't ignore, so that it tests uncommitted work too.
func TestInstallationFromAGitURL(t *testing.T) {
	origin, clone, prefix := tempDir(t), tempDir(t), filepath.Join(tempDir(t), "it's here")
	output(t, "sh", "-ec", `export GIT_DIR="$1" GIT_CONFIG_GLOBAL=/dev/null
		git init -q --bare
		cd ../..
		git --work-tree=. add --all
		git --work-tree=. -c user.name=Test -c user.email=test@example.org commit -qm Release
		git tag v1.2.3`, "sh", origin)
	output(t, "git", "clone", "-q", "file://"+origin, clone)
	output(t, "make", "-C", clone, "install", "PREFIX="+prefix)
	if err := os.RemoveAll(clone); err != nil {
		t.Fatal(err)
	}
	checkInstallation(t, prefix)
}

func TestInstallationFromAnArchive(t *testing.T) {
	dist, unpacked := tempDir(t), tempDir(t)
	platform := runtime.GOOS + "-" + runtime.GOARCH
	output(t, "make", "-C", "../..", "dist", "VERSION=v1.2.3", "DIST="+dist, "PLATFORMS="+platform, "DIST_URL=https://example.org/v1/")

	name := "limabean-v1.2.3-" + platform
	archive, err := os.ReadFile(filepath.Join(dist, name+".tar.gz"))
	if err != nil {
		t.Fatal(err)
	}
	want := fmt.Sprintf("%x  %s.tar.gz\n", sha256.Sum256(archive), name)
	if sums, err := os.ReadFile(filepath.Join(dist, "SHA256SUMS")); string(sums) != want {
		t.Errorf("the checksums are %q (%v), want %q", sums, err, want)
	}
	output(t, "tar", "-C", unpacked, "-xzf", filepath.Join(dist, name+".tar.gz"))
	root := filepath.Join(unpacked, name)
	checkInstallation(t, root)
	output(t, "bash", "-ec", `. "$1"; complete -p limabean`, "bash", filepath.Join(root, "completions/limabean.bash"))

	formula := output(t, "cat", filepath.Join(dist, "limabean.rb"))
	source := fmt.Sprintf("url \"https://example.org/v1/%s.tar.gz\"\n      sha256 \"%x\"\n", name, sha256.Sum256(archive))
	if !strings.Contains(formula, source) || !strings.Contains(formula, `version "1.2.3"`) || strings.Count(formula, "sha256") != 1 {
		t.Errorf("the formula is\n%s", formula)
	}
	for _, path := range regexp.MustCompile(`(?:install|,) "([^"]+)"`).FindAllStringSubmatch(formula, -1) {
		output(t, "test", "-e", filepath.Join(root, path[1]))
	}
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
	if version := output(t, link, "--version"); version != "limabean v1.2.3\n" {
		t.Errorf("--version printed %q", version)
	}
	check := exec.Command(link, "doctor", "--json")
	check.Dir, check.Env = elsewhere, []string{"HOME=" + elsewhere}
	out, _ := check.Output() // it exits 1, having no PATH to find Lima on
	var findings []doctor.Result
	if err := json.Unmarshal(out, &findings); err != nil {
		t.Fatalf("doctor printed %q: %v", out, err)
	}
	for _, program := range []string{"guest binary", "gateway program"} {
		i := slices.IndexFunc(findings, func(f doctor.Result) bool { return f.Name == program })
		if i < 0 || !findings[i].OK || !strings.HasPrefix(findings[i].Detail, root) {
			t.Fatalf("no %s under %s: %s", program, root, out)
		}
		if program == "guest binary" && runtime.GOOS != "linux" {
			continue
		}
		if version := output(t, findings[i].Detail, "--version"); !strings.Contains(version, "v1.2.3") {
			t.Errorf("the %s's version is %q", program, version)
		}
	}
}

func tempDir(t *testing.T) string {
	t.Helper()
	dir, err := filepath.EvalSymlinks(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	return dir
}

func output(t *testing.T, name string, args ...string) string {
	t.Helper()
	out, err := exec.Command(name, args...).CombinedOutput()
	if err != nil {
		t.Fatalf("%s %q: %v\n%s", name, args, err, out)
	}
	return string(out)
}
