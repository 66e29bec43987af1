package workspace

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"
)

// inNewHome runs a script in a new home folder, where it may commit, and returns that folder.
func inNewHome(t testing.TB, script string) string {
	t.Helper()
	home := t.TempDir()
	t.Setenv("HOME", home)
	t.Setenv("XDG_CONFIG_HOME", filepath.Join(home, ".config"))
	t.Setenv("LIMA_HOME", filepath.Join(home, ".lima"))
	t.Setenv("GIT_CONFIG_NOSYSTEM", "1")
	shell(t, "cd; git config --global user.name A; git config --global user.email a@example.com; git config --global gc.auto 0\n"+script)
	return home
}

func TestTrackedTakesNamesLiterallyAndRunsNothing(t *testing.T) {
	home := inNewHome(t, `git init -q app; cd app; mkdir -p vm/scripts; touch vm/a.sh vm/scripts/b.sh; git add .; touch vm/key 'vm/*.sh'
git config core.fsmonitor 'touch ~/ran'`)
	got, err := Tracked(t.Context(), filepath.Join(home, "app/vm"), "./a.sh", "key", "*.sh", "scripts", "scripts/b.sh")
	if want := []string{"./a.sh", "scripts/b.sh"}; err != nil || !slices.Equal(got, want) {
		t.Errorf("got %q, %v; want %q", got, err, want)
	}
	if _, err := os.Stat(filepath.Join(home, "ran")); err == nil {
		t.Error("the repository's file system monitor ran")
	}
	if _, err := Tracked(t.Context(), home, "a.sh"); !errors.Is(err, ErrNoRepository) {
		t.Errorf("outside a repository: %v", err)
	}
}
