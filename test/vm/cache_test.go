//go:build vm && linux

package vm

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"syscall"

	"github.com/gofrs/flock"
)

const (
	limaModule  = "github.com/lima-vm/lima/v2"
	limaVersion = "v2.2.0"
)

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
	return cached("lima-"+limaVersion+platform().cacheSuffix, func(dir string) error {
		download, err := exec.Command("go", "mod", "download", "-json", limaModule+"@"+limaVersion).Output()
		var source struct{ Dir string }
		if err := errors.Join(err, json.Unmarshal(download, &source)); err != nil {
			return err
		}
		build := func(program, goarch, output string) error {
			cmd := loud("go", "build", "-C", source.Dir, "-o", output,
				"-ldflags", "-X "+limaModule+"/pkg/version.Version="+limaVersion, "./cmd/"+program)
			cmd.Env = append(os.Environ(), "CGO_ENABLED=0", "GOARCH="+goarch)
			return cmd.Run()
		}
		return errors.Join(
			os.CopyFS(dir+"/share/lima/templates/_images", os.DirFS(source.Dir+"/templates/_images")),
			build("limactl", runtime.GOARCH, dir+"/bin/limactl"),
			build("lima-guestagent", *archFlag, dir+"/share/lima/lima-guestagent.Linux-"+platform().limaArch),
		)
	})
}

// cachedImage returns the folder that testdata/image/build.sh fills. A change to
// any script there makes a new one.
func cachedImage() (string, error) {
	scripts, err := exec.Command("sh", "-c", "cat testdata/image/*.sh").Output()
	if err != nil {
		return "", err
	}
	sum := sha256.Sum256(scripts)
	return cached(fmt.Sprintf("image-%x%s", sum[:6], platform().cacheSuffix), func(dir string) error {
		build := loud("sh", "testdata/image/build.sh", dir, *archFlag, platform().emulator, bootOptions())
		// However the build ends, the chroot's mounts go with it.
		build.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS}
		return build.Run()
	})
}

// firstRelease is the commit of the oldest release whose VMs must still start.
const firstRelease = "b9d818d"

// cachedRelease returns an installation of that release, built from the repository's history.
func cachedRelease() (string, error) {
	return cached("release-"+firstRelease, func(dir string) error {
		return loud("sh", "-ec", `mkdir "$2/source"; git -C ../.. archive "$1" | tar -x -C "$2/source"
			make -s -C "$2/source" install PREFIX="$2" VERSION="$1"; rm -r "$2/source"`, "sh", firstRelease, dir).Run()
	})
}

// loud returns a command that prints to standard error.
func loud(name string, args ...string) *exec.Cmd {
	cmd := exec.Command(name, args...)
	cmd.Stdout, cmd.Stderr = os.Stderr, os.Stderr
	return cmd
}
