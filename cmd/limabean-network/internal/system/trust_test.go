//go:build linux

package system

import (
	"encoding/json"
	"encoding/pem"
	"net/http/httptest"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/limabean/limabean/policy/setup"
)

func root(name string) string {
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: []byte(name)}))
}

func TestTheBundleIsUpdatedOnlyWhenTheRootsChange(t *testing.T) {
	vm := newTestVM(t, adoptedVM, unlockedPolicy)
	vm.Put("/lib/systemd/system/docker.service", "")
	vm.Put("/etc/ca-certificates/update.d/jks-keystore", "")
	vm.Put(rootFiles+".crt", root("an earlier release's"))
	vm.Before = func(line string) error {
		if strings.HasPrefix(line, "update-ca-certificates") {
			bundle := root("usual")
			for _, path := range vm.Glob(rootFiles + "*") {
				bundle += vm.Text(path)
			}
			vm.Put(setup.GuestBundle, bundle)
		}
		return nil
	}
	one, two := root("one"), root("two")
	for _, step := range []struct{ roots, update string }{
		{one, "update-ca-certificates --fresh"}, {one, ""}, {one + two, "update-ca-certificates "}, {two + one, ""},
		{two, "update-ca-certificates --fresh"}, {"", "update-ca-certificates --fresh"}, {"", ""},
	} {
		vm.Must(vm.WriteJSON(setupFile, setup.Setup{Version: setup.FormatVersion, Roots: step.roots}))
		vm.boot(t)
		bundle, trusts := vm.Text(setup.GuestBundle), step.roots != ""
		if len(bundle) != len(root("usual")+step.roots) || strings.Contains(bundle, one) != strings.Contains(step.roots, one) {
			t.Errorf("for %q, the bundle is %q", step.roots, bundle)
		}
		if updated := step.update != ""; slices.Contains(vm.Calls, step.update) != updated || vm.Ran("systemctl try-restart --no-block docker") != updated {
			t.Errorf("for %q, it ran %q", step.roots, vm.Calls)
		}
		if vm.Exists(runcWrapper) != trusts || vm.Exists(trustDir+keyStoreName) != trusts || strings.Contains(vm.Text(variablesFile), "NODE_EXTRA_CA_CERTS") != trusts {
			t.Errorf("for %q, containers or Java are set up wrongly", step.roots)
		}
	}
}

func TestANewRootIsAddedWithoutAFullUpdate(t *testing.T) {
	vm := newTestVM(t, adoptedVM, unlockedPolicy)
	vm.Put(setup.GuestBundle, root("usual"))
	vm.Before = func(line string) error {
		if script, args, found := strings.Cut(strings.TrimPrefix(line, "sh -ec "), "done\n sh "); found {
			return exec.Command("sh", append([]string{"-ec", script + "done", "sh"}, strings.Fields(args)...)...).Run()
		}
		return nil
	}
	server := httptest.NewUnstartedServer(nil)
	server.StartTLS()
	server.Close()
	authority := root(string(server.Certificate().Raw))
	vm.bootWith(t, setup.Environment{Certificate: authority})
	out, err := exec.Command("openssl", "verify", "-no-CAfile", "-CApath", vm.Path("/etc/ssl/certs"), vm.Path(vm.Glob(rootFiles + "*")[0])).CombinedOutput()
	if err != nil || vm.Text(setup.GuestBundle) != root("usual")+authority || vm.Ran("update-ca-certificates") {
		t.Errorf("openssl says %s (%v), after %q", out, err, vm.Calls)
	}
}

func TestAnotherRuncIsLeftAlone(t *testing.T) {
	vm := newTestVM(t, adoptedVM, unlockedPolicy)
	vm.Put(runcWrapper, "\x7fELF")
	for _, roots := range []string{root("one"), ""} {
		if vm.bootWith(t, setup.Environment{Certificate: roots}); vm.Text(runcWrapper) != "\x7fELF" {
			t.Errorf("runc is %q", vm.Text(runcWrapper))
		}
	}
}

func TestAContainerIsGivenTheRoots(t *testing.T) {
	vm := newTestVM(t, adoptedVM, unlockedPolicy)
	vm.bootWith(t, setup.Environment{Certificate: root("one"), Variables: map[string]string{
		"SSL_CERT_FILE": setup.GuestBundle, "PIP_CERT": setup.GuestBundle, "DENO_CERT": setup.GuestBundle, "GH_TOKEN": "a placeholder",
	}})
	const process = `{"env":["PIP_CERT=/mine.pem","SSL_CERT_FILE=` + setup.GuestBundle + `","JAVA_TOOL_OPTIONS=-Xmx1g"],"rlimits":[{"hard":18446744073709551615}]}`
	want := []string{
		"PIP_CERT=/mine.pem", "SSL_CERT_FILE=/dev/limabean/roots.pem", "JAVA_TOOL_OPTIONS=-Djavax.net.ssl.trustStore=/dev/limabean/cacerts -Xmx1g",
		"APT_CONFIG=/dev/limabean/apt.conf", "SYSTEM_WGETRC=/dev/limabean/wgetrc", "DENO_CERT=/dev/limabean/roots.pem",
	}
	for given, mounts := range map[string]int{process: 0, `{"mounts":[{"destination":"/dev"}],"process":` + process + `}`: 2} {
		vm.Put("/config.json", given)
		vm.Must(vm.root.trustContainer(vm.Path("/config.json")))
		var got struct {
			Env     []string
			Process struct{ Env []string }
			Mounts  []any
		}
		text := vm.Text("/config.json")
		vm.Must(json.Unmarshal([]byte(text), &got))
		if !slices.Equal(append(got.Env, got.Process.Env...), want) || len(got.Mounts) != mounts || !strings.Contains(text, ":18446744073709551615}") {
			t.Errorf("runc would read %s", text)
		}
	}
}
