package doctor

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/limabean/limabean/hostctl/lima"
)

// git runs a command in a repository that the selftest made, without the
// person's settings, which could ask for a signature or run hooks.
func git(ctx context.Context, dir string, args ...string) (string, error) {
	environ := slices.DeleteFunc(os.Environ(), func(variable string) bool { return strings.HasPrefix(variable, "GIT_") })
	environ = append(environ, "GIT_CONFIG_GLOBAL="+os.DevNull, "GIT_CONFIG_NOSYSTEM=1")
	args = append([]string{"-C", dir, "-c", "user.name=Selftest", "-c", "user.email=selftest@example.com"}, args...)
	out, err := lima.HostCommandIn(ctx, environ, "git", args...).CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("git: %w: %s", err, out)
	}
	return strings.TrimSpace(string(out)), nil
}

// makeRepository makes a repository with one commit, whose subject is "in".
func makeRepository(ctx context.Context, dir string) error {
	if _, err := git(ctx, filepath.Dir(dir), "init", "--quiet", dir); err != nil {
		return err
	}
	_, err := git(ctx, dir, "commit", "--quiet", "--allow-empty", "--message=in")
	return err
}

// roundTrip has the guest commit in its clone, and fetches that commit.
func (t *trial) roundTrip(ctx context.Context) error {
	repo, _ := t.vm.Workspace()
	if err := t.succeeds(ctx, `cd "$1"; git switch -q -c work; git commit -q --allow-empty -m out`, repo.GuestDir()); err != nil {
		return err
	}
	if _, err := repo.Fetch(ctx, t.vm.Name); err != nil {
		return err
	}
	subjects, err := git(ctx, repo.Dir, "log", "--format=%s", "limabean/"+t.vm.Name+"/work")
	if err == nil && subjects != "out\nin" {
		return fmt.Errorf("the fetched branch has the commits %q", subjects)
	}
	return err
}
