package workspace

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/limabean/limabean/hostctl/internal/hostpath"
	"github.com/limabean/limabean/hostctl/lima"
	"github.com/limabean/limabean/hostctl/ui"
)

// ErrNoRepository marks a folder that no git repository holds.
var ErrNoRepository = errors.New("not a git repository")

// A checkout is a working tree on this computer, in which git can be run safely.
//
// A repository's settings can name programs in many ways, and each release of
// git adds more, so limabean doesn't try to turn them off one by one. Only the
// two commands of find read those settings, and they start no program. Every
// other command gets a stand-in for git's common folder, which has links to
// the data and settings of limabean's own.
type checkout struct {
	dir, gitDir, commonDir string
	// settings are the person's and the repository's, as data. The last value of a key comes last.
	settings map[string][]string
	// overrides are variables for each command.
	overrides []string
}

// linked lists the parts of git's common folder that hold data.
var linked = []string{"objects", "refs", "packed-refs", "reftable", "logs", "shallow", "info"}

// passedOn lists the settings that say how files are stored. None names a program.
var passedOn = []string{
	"core.autocrlf", "core.eol", "core.excludesfile", "core.filemode", "core.ignorecase", "core.precomposeunicode",
	"core.sharedrepository", "core.sparsecheckout", "core.sparsecheckoutcone", "core.symlinks",
}

// find returns the working tree that holds dir.
func find(ctx context.Context, dir string) (checkout, error) {
	var paths, list strings.Builder
	err := runGit(ctx, nil, nil, &paths, "-C", dir, "rev-parse", "--path-format=absolute", "--show-toplevel", "--git-dir", "--git-common-dir")
	if err != nil && strings.HasPrefix(err.Error(), ErrNoRepository.Error()) {
		return checkout{}, ErrNoRepository
	}
	if err == nil {
		err = runGit(ctx, nil, nil, &list, "-C", dir, "config", "--list", "-z")
	}
	if err != nil {
		return checkout{}, err
	}
	found := lines(paths.String())
	if len(found) != 3 {
		return checkout{}, errors.New("git is older than 2.32, or the folder's path has a line break")
	}
	c := checkout{dir: found[0], gitDir: found[1], commonDir: found[2], settings: map[string][]string{}}
	for _, entry := range records(list.String()) {
		key, value, hasValue := strings.Cut(entry, "\n")
		if !hasValue {
			value = "true"
		}
		c.settings[key] = append(c.settings[key], value)
	}
	return c, nil
}

func (c checkout) setting(key string) string {
	if values := c.settings[key]; len(values) > 0 {
		return values[len(values)-1]
	}
	return ""
}

// with returns a checkout whose commands get one more variable.
func (c checkout) with(name, value string) checkout {
	c.overrides = append(slices.Clone(c.overrides), name+"="+value)
	return c
}

// git returns a command's output without its last newline.
func (c checkout) git(ctx context.Context, input string, args ...string) (string, error) {
	var out strings.Builder
	err := c.stream(ctx, strings.NewReader(input), &out, args...)
	return strings.TrimSuffix(out.String(), "\n"), err
}

// stream runs git with no hook, filter, driver, helper or remote.
func (c checkout) stream(ctx context.Context, in io.Reader, out io.Writer, args ...string) error {
	standIn, err := lima.TempDir()
	if err != nil {
		return err
	}
	defer os.RemoveAll(standIn)
	for _, name := range linked {
		err = errors.Join(err, os.Symlink(filepath.Join(c.commonDir, name), filepath.Join(standIn, name)))
	}
	if err := errors.Join(err, os.WriteFile(filepath.Join(standIn, "config"), c.ownSettings(), 0o600)); err != nil {
		return err
	}
	env := []string{
		"GIT_DIR=" + c.gitDir, "GIT_COMMON_DIR=" + standIn, "GIT_WORK_TREE=" + c.dir,
		// Attributes could choose among the person's own filters, and those read the repository's settings.
		"GIT_CONFIG_NOSYSTEM=1", "GIT_CONFIG_GLOBAL=" + os.DevNull, "GIT_CONFIG_COUNT=0", "GIT_CONFIG_PARAMETERS=",
		"GIT_ALLOW_PROTOCOL=", "GIT_NO_REPLACE_OBJECTS=1", "GIT_OPTIONAL_LOCKS=0", "GIT_LITERAL_PATHSPECS=1",
		"GIT_REF_PARANOIA=0", // A damaged ref counts as none.
	}
	options := []string{"-C", c.dir}
	for _, key := range passedOn {
		if value := c.setting(key); value != "" {
			options = append(options, "-c", key+"="+value)
		}
	}
	return runGit(ctx, append(env, c.overrides...), in, out, append(options, args...)...)
}

var formatName = regexp.MustCompile(`^[a-z0-9]+$`)

// ownSettings returns the stand-in's settings. Git reads a repository's format only from that file.
func (c checkout) ownSettings() []byte {
	text := "[user]\nname = limabean\nemail = limabean@localhost\n[core]\nrepositoryformatversion = 1\nhooksPath = " + os.DevNull + "\n[extensions]\n"
	for _, name := range []string{"objectformat", "refstorage"} {
		if value := c.setting("extensions." + name); formatName.MatchString(value) {
			text += name + " = " + value + "\n"
		}
	}
	return []byte(text)
}

// runGit is the one place where limabean starts git. Nothing that git says reaches the terminal as it is.
func runGit(ctx context.Context, env []string, in io.Reader, out io.Writer, args ...string) error {
	cmd := lima.HostCommand(ctx, "git", args...)
	// Inside a hook or an alias, git's variables point at another repository.
	cmd.Env = slices.DeleteFunc(cmd.Environ(), func(v string) bool {
		return strings.HasPrefix(v, "GIT_") && !strings.HasPrefix(v, "GIT_CONFIG_") && !strings.HasPrefix(v, "GIT_CEILING_")
	})
	var said head
	cmd.Env = append(append(cmd.Env, "LC_ALL=C"), env...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr, cmd.WaitDelay = in, out, &said, time.Second
	cmd.Cancel = func() error { return cmd.Process.Signal(os.Interrupt) } // git then removes its lock files.
	err := cmd.Run()
	if err != nil && len(said) > 0 {
		err = said.asError()
	}
	return cmp.Or(ctx.Err(), err)
}

// head keeps the start of a program's complaints.
type head []byte

func (h *head) Write(p []byte) (int, error) {
	*h = append(*h, p[:min(len(p), 2000-len(*h))]...)
	return len(p), nil
}

func (h head) asError() error {
	return fmt.Errorf("%s", strings.TrimPrefix(ui.Printable(string(bytes.TrimSpace(h))), "fatal: "))
}

// lines returns the lines of text that aren't empty.
func lines(text string) []string {
	return strings.FieldsFunc(text, func(r rune) bool { return r == '\n' })
}

// records returns the parts of text that end in NUL and aren't empty.
func records(text string) []string {
	return strings.FieldsFunc(text, func(r rune) bool { return r == 0 })
}

// Tracked returns those of the files that git tracks, as they were named. The
// names are relative to dir, which may be below the top of its repository. If
// it is in none, the error is ErrNoRepository.
func Tracked(ctx context.Context, dir string, names ...string) ([]string, error) {
	c, err := find(ctx, dir)
	if err != nil {
		return nil, err
	}
	abs, _ := hostpath.Resolve(dir)
	list, err := c.git(ctx, "", append([]string{"-C", abs, "ls-files", "-z", "--"}, names...)...)
	tracked := records(list)
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !slices.Contains(tracked, filepath.Clean(name)) }), err
}
