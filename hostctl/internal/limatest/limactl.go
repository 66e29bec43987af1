// Package limatest is a stand-in for limactl, for quick tests of the host's
// side. A test binary calls Main when it is run under the name "limactl", and
// Gateway under the name "limabean-gateway".
//
// It keeps its VMs in $LIMA_HOME, as Lima does. Starting one starts a process
// that serves the status socket from the mounted policy file, and that ends
// when the VM is stopped or its folder is removed. `shell` runs its command on
// this machine, with NAME/home for a home.
//
// Files in $LIMA_HOME/_fake steer it:
//
//	version    replaces the version number
//	fail-VERB  makes `limactl VERB` fail, with the file's text
//	host-agent.log  is what Lima's log then holds
//	boot.json  is a builder's report, if it has a state; while it exists, no VM has a socket
//	packages.json  is the guest's report on installing packages
//	lock       is the lock's failure
//	error      is a fault that the guest reports beside its policy
//	fail-at    makes the call that is that line of calls fail
//	kill-at    makes that call kill the program that made it, and then do its work
//	calls      is written: a line for each call
//
// A builder is in a Lima home of its own. Its calls are written to builder-calls,
// and the files that steer them have the same prefix, as in builder-fail-start.
// Its disk holds the settings that it was given, and a new VM's is a copy of its image.
//
// A file NAME/guest/X is served as it is for GET /v1/X.
package limatest

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/limabean/limabean/hostctl/lima"
	"github.com/limabean/limabean/policy/setup"
)

// Main runs the stand-in with the process's arguments, and exits.
func Main() {
	err := run(os.Args[1:])
	var exit *exec.ExitError
	switch {
	case errors.As(err, &exit):
		os.Exit(exit.ExitCode())
	case err != nil:
		fmt.Fprintf(os.Stderr, "time=\"2027-01-05T10:00:00Z\" level=fatal msg=%q\n", err)
		os.Exit(1)
	}
	os.Exit(0)
}

func run(args []string) error {
	verb, last := args[0], args[len(args)-1]
	if verb == "guest" {
		return serveGuest(last)
	}
	if err := record(args); err != nil {
		return err
	}
	if text, ok := knob("fail-" + verb); ok {
		if said, given := knob("host-agent.log"); given {
			_ = os.WriteFile(inHome(last, "ha.stderr.log"), []byte(said), 0o644) // The test misses it otherwise.
		}
		return errors.New(text)
	}
	calls, _ := knob("calls")
	line := strconv.Itoa(strings.Count(calls, "\n") + 1)
	if at, _ := knob("fail-at"); at == line {
		return errors.New("a made-up fault")
	}
	if at, _ := knob("kill-at"); at == line {
		signal.Ignore(syscall.SIGPIPE)
		_ = syscall.Kill(os.Getppid(), syscall.SIGKILL)
	}
	switch verb {
	case "--version":
		version, _ := knob("version")
		_, err := fmt.Println("limactl version", cmp.Or(version, lima.MinVersion))
		return err
	case "list":
		return list()
	case "network":
		return nil // No traffic passes here, so a network needs no record.
	case "template":
		return copyTemplate(args[3], args[2] == "--fill")
	case "create":
		return create(strings.TrimPrefix(args[len(args)-2], "--name="), last)
	case "start":
		return start(last)
	case "stop":
		if !running(last) && !slices.Contains(args, "--force") {
			return errors.New("expected status `Running`, got `Stopped`")
		}
		return stop(last)
	case "delete":
		return errors.Join(stop(last), os.RemoveAll(inHome(last)))
	case "shell":
		return shell(args[3], args[2], args[4:])
	}
	return fmt.Errorf("unknown command %q", verb)
}

func inHome(elem ...string) string {
	home, _ := lima.Home()
	return filepath.Join(append([]string{home}, elem...)...)
}

// knobFile returns the path of a file that steers the stand-in.
func knobFile(name string) string {
	if !forBuilders() {
		return inHome("_fake", name)
	}
	return inHome("..", "_fake", "builder-"+name)
}

func knob(name string) (string, bool) {
	data, err := os.ReadFile(knobFile(name))
	return strings.TrimSpace(string(data)), err == nil
}

func record(args []string) error {
	if err := os.MkdirAll(filepath.Dir(knobFile("calls")), 0o755); err != nil {
		return err
	}
	f, err := os.OpenFile(knobFile("calls"), os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o644)
	if err != nil {
		return err
	}
	defer f.Close()
	_, err = fmt.Fprintln(f, strings.Join(args, " "))
	return err
}

func list() error {
	entries, _ := os.ReadDir(inHome())
	for _, e := range entries {
		if inst, err := inspect(e.Name()); err == nil {
			if err := json.NewEncoder(os.Stdout).Encode(inst); err != nil {
				return err
			}
		}
	}
	return nil
}

func create(name, file string) error {
	data, err := os.ReadFile(file)
	if err != nil {
		return err
	}
	if err := errors.Join(os.MkdirAll(inHome(), 0o700), os.Mkdir(inHome(name), 0o700)); err != nil {
		return err
	}
	return errors.Join(createDisk(name, data), os.WriteFile(inHome(name, "lima.yaml"), data, 0o644))
}

func shell(name, dir string, argv []string) error {
	if !running(name) {
		return fmt.Errorf("instance `%s` is stopped", name)
	}
	switch line := strings.Join(argv, " "); {
	case strings.HasSuffix(line, setup.BootFile):
		_, err := fmt.Println(bootReport())
		return err
	case strings.Contains(line, setup.RootDir+"/packages-"):
		argv[len(argv)-1] = inHome("_fake", "packages.json")
	case strings.Contains(line, "systemctl start "+setup.BinaryName):
		return start(name)
	case strings.Contains(line, setup.Binary+" apply"):
		// What root would have found is kept for the test to see.
		argv = []string{"cp", "-R", guest(name).sharedDir(), inHome(name, "applied")}
	case strings.HasPrefix(line, "getent hosts"):
		// The guest counts the lookup as blocked; nothing is really looked up.
		argv = []string{"eval", `echo >>"$HOME/../blocked"; exit 2`}
	}
	cmd := exec.Command("sh")
	if len(argv) > 0 {
		cmd.Args = append([]string{"sh", "-c", `"$@"`, "sh"}, argv...)
	}
	home := inHome(name, "home")
	cmd.Dir, cmd.Env = home, append(os.Environ(), "HOME="+home)
	if dir != "." {
		cmd.Dir = dir
	}
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	return cmd.Run()
}
