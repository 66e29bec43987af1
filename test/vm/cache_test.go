//go:build vm && linux

package vm

import (
	"crypto/sha256"
	_ "embed"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/gofrs/flock"
)

const (
	limaModule  = "github.com/lima-vm/lima/v2"
	limaVersion = "v2.2.0"
)

//go:embed testdata/image.sh
var imageRecipe string

// cached returns the folder called name in the user's cache, which build fills
// the first time. A folder appears only once it is complete.
func cached(name string, build func(dir string) error) (string, error) {
	base, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	dir := filepath.Join(base, "limabean-test-vm", name)
	if err := os.MkdirAll(filepath.Dir(dir), 0o755); err != nil {
		return "", err
	}
	lock := flock.New(dir + ".lock")
	if err := lock.Lock(); err != nil {
		return "", err
	}
	defer lock.Close()
	if _, err := os.Stat(dir); err == nil {
		return dir, nil
	}

	log.Printf("building %s, which takes a few minutes, once", dir)
	partial := dir + ".partial"
	if err := os.RemoveAll(partial); err != nil {
		return "", err
	}
	if err := os.Mkdir(partial, 0o755); err != nil {
		return "", err
	}
	if err := build(partial); err != nil {
		return "", fmt.Errorf("building %s: %w", name, err)
	}
	return dir, os.Rename(partial, dir)
}

// cachedLima returns an installation of Lima.
func cachedLima() (string, error) {
	return cached("lima-"+limaVersion, func(dir string) error {
		install := loud("go", "install", "-ldflags", "-X "+limaModule+"/pkg/version.Version="+limaVersion,
			limaModule+"/cmd/limactl@"+limaVersion, limaModule+"/cmd/lima-guestagent@"+limaVersion)
		install.Env = append(os.Environ(), "CGO_ENABLED=0", "GOBIN="+dir+"/bin")
		if err := install.Run(); err != nil {
			return err
		}
		source, err := exec.Command("go", "list", "-m", "-f", "{{.Dir}}", limaModule+"@"+limaVersion).Output()
		if err != nil {
			return err
		}
		images := os.DirFS(strings.TrimSpace(string(source)) + "/templates/_images")
		if err := os.CopyFS(dir+"/share/lima/templates/_images", images); err != nil {
			return err
		}
		return os.Rename(dir+"/bin/lima-guestagent", dir+"/share/lima/lima-guestagent.Linux-x86_64")
	})
}

// cachedImage returns the folder that testdata/image.sh fills. A change to the
// script makes a new one.
func cachedImage() (string, error) {
	sum := sha256.Sum256([]byte(imageRecipe))
	return cached(fmt.Sprintf("image-%x", sum[:6]), func(dir string) error {
		build := loud("sh", "-c", imageRecipe, "image.sh", dir)
		// However the build ends, the chroot's mounts go with it.
		build.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS}
		return build.Run()
	})
}

// loud returns a command that prints to standard error.
func loud(name string, args ...string) *exec.Cmd {
	cmd := exec.Command(name, args...)
	cmd.Stdout, cmd.Stderr = os.Stderr, os.Stderr
	return cmd
}
