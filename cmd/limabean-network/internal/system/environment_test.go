//go:build linux

package system

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/limabean/limabean/policy/setup"
)

func (vm *testVM) bootWith(t *testing.T, env setup.Environment) {
	t.Helper()
	vm.Must(vm.WriteJSON(setupFile, setup.Setup{Version: setup.FormatVersion, GitName: "A", GitEmail: "a@example.com", Environment: env}))
	vm.boot(t)
}

func TestVariablesStayTextAndFollowTheHost(t *testing.T) {
	vm := newTestVM(t, adoptedVM, unlockedPolicy)
	vm.Put(pamVariables, "# the system's\n")
	for _, value := range []string{"plain/one two", "", `it's "$(id)" \ @{HOME} # é`, "a\n# END limabean\nb\n"} {
		vm.bootWith(t, setup.Environment{Variables: map[string]string{"X": value, "a;id": "bad name"}})
		for _, shell := range []string{"sh", "bash"} {
			out, err := exec.Command(shell, "-c", `. "$0"; printenv X`, vm.Path(variablesFile)).CombinedOutput()
			if string(out) != value+"\n" || err != nil {
				t.Errorf("%s has %q (%v), want %q", shell, out, err, value)
			}
		}
		if pam := vm.Text(pamVariables); strings.Contains(pam, "X DEFAULT=") != strings.HasPrefix(value, "plain") {
			t.Errorf("for %q, PAM has %q", value, pam)
		}
	}
	vm.bootWith(t, setup.Environment{})
	if vm.Exists(variablesFile) || vm.Text(pamVariables) != "# the system's\n" {
		t.Error("a variable outlived its setting")
	}
}

func TestGitAnswersWithThePlaceholder(t *testing.T) {
	vm := newTestVM(t, adoptedVM, unlockedPolicy)
	const key = "credential.https://git.example.com.helper"
	env := setup.Environment{Git: []setup.GitSetting{{Key: key}, {Key: key, Value: `!f() { echo username=x; echo "password=made-up"; }; f`}}}
	vm.bootWith(t, env)
	vm.bootWith(t, env)
	system := vm.Text("/etc/gitconfig")
	if strings.Count(system, gitInclude) != 1 || !strings.Contains(system, "a@example.com") {
		t.Fatalf("/etc/gitconfig is %q", system)
	}
	vm.Put("/etc/gitconfig", strings.Replace(system, gitInclude, vm.Path(gitInclude), 1))
	fill := exec.Command("git", "credential", "fill")
	fill.Dir, fill.Env = vm.Root, []string{"GIT_CONFIG_SYSTEM=" + vm.Path("/etc/gitconfig"), "GIT_TERMINAL_PROMPT=0", "PATH=" + os.Getenv("PATH")}
	fill.Stdin = strings.NewReader("url=https://git.example.com/a/b\n")
	if out, err := fill.CombinedOutput(); !strings.Contains(string(out), "password=made-up\n") {
		t.Errorf("git said %q (%v)", out, err)
	}
	vm.bootWith(t, setup.Environment{})
	if out, err := vm.git("config", "--list"); err != nil || strings.Contains(out, "made-up") {
		t.Errorf("without the secret, git has %q (%v)", out, err)
	}
}

func TestGitKeepsItsSettingsUnderGemini(t *testing.T) {
	vm := newTestVM(t, adoptedVM, unlockedPolicy)
	vm.Put("/usr/bin/git", "")
	vm.bootWith(t, setup.Environment{Git: []setup.GitSetting{{Key: "credential.https://git.example.com.helper", Value: "!echo username=x; echo password=made-up #"}}})
	script := strings.ReplaceAll(vm.Text(gitWrapper), gitInclude, vm.Path(gitInclude))
	run := func(script string, args ...string) string {
		git := exec.Command("sh", append([]string{"-c", script, "git"}, args...)...)
		git.Dir, git.Stdin = vm.Root, strings.NewReader("url=https://git.example.com/a\n")
		git.Env = []string{"PATH=" + os.Getenv("PATH"), "GEMINI_CLI=1", "GIT_CONFIG_NOSYSTEM=1", "GIT_CONFIG_SYSTEM=/dev/null", "GIT_TERMINAL_PROMPT=0",
			"GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=credential.helper", "GIT_CONFIG_VALUE_0="}
		out, _ := git.CombinedOutput()
		return string(out)
	}
	if out := run(script, "credential", "fill"); !strings.Contains(out, "password=made-up\n") {
		t.Errorf("git said %q", out)
	}
	if out := run(script, "-c", "alias.env=!env", "env"); !strings.Contains(out, "GEMINI_CLI") || strings.Contains(out, "SYSTEM=") {
		t.Errorf("git's variables are %q", out)
	}
}
