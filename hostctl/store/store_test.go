package store

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/limabean/limabean/hostctl/spec"
)

func TestOpenFollowsXDG(t *testing.T) {
	t.Setenv("HOME", "/home/me")
	for xdg, want := range map[string]string{"": "/home/me/.config/limabean", "relative": "/home/me/.config/limabean", "/etc/x/": "/etc/x/limabean"} {
		t.Setenv("XDG_CONFIG_HOME", xdg)
		if s, err := Open(); err != nil || s.Root() != want {
			t.Errorf("with %q: got %v, %v, want %s", xdg, s, err, want)
		}
	}
}

func TestLoad(t *testing.T) {
	s := &Store{root: t.TempDir()}
	if d, err := s.Load("a"); d != nil || err != nil {
		t.Errorf("a missing definition gave %v, %v", d, err)
	}
	load := func(text string) (*Definition, error) {
		path := s.definitionFile("a")
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(text), 0o600)); err != nil {
			t.Fatal(err)
		}
		return s.Load("a")
	}

	// Every later release must read format 1.
	got, err := load(`{"version":1,"template":"cpus: 1\n","templateFile":"/t.yaml",
		"mounts":[{"location":"/a","mountPoint":"/b","writable":true}],"cpus":2,"memory":3,"disk":4,
		"gitName":"A","gitEmail":"a@example.com","noPush":true,"adopted":true,"provisioned":true,"ready":true}`)
	want := &Definition{
		Version: 1, Spec: spec.Spec{
			Template: "cpus: 1\n", TemplateFile: "/t.yaml", Mounts: []spec.Mount{{Location: "/a", MountPoint: "/b", Writable: true}}, CPUs: 2, Memory: 3, Disk: 4,
			GitName: "A", GitEmail: "a@example.com", NoPush: true,
		}, Provisioned: true, Ready: true,
	}
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v", got, err)
	}

	// It must read format 2 as well, and store it again unchanged.
	released, err := os.ReadFile("testdata/definition-v2.json")
	if err != nil {
		t.Fatal(err)
	}
	if got, err = load(string(released)); err != nil {
		t.Fatal(err)
	}
	var before, after any
	if err := errors.Join(json.Unmarshal(released, &before), json.Unmarshal(s.DefinitionFiles("a", *got)[0].Data, &after)); err != nil || !reflect.DeepEqual(before, after) {
		t.Errorf("%v came back as %v, %v", before, after, err)
	}

	for text, want := range map[string]string{`{"version":3,"cpus":"many"}`: "newer limabean", `{"version":1,`: "damaged", `{}`: "no version"} {
		if _, err := load(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gave %v, want %q", text, err, want)
		}
	}
}

func TestLockVM(t *testing.T) {
	s := &Store{root: t.TempDir()}
	unlock, err := s.LockVM("a")
	if err != nil {
		t.Fatal(err)
	}
	if _, err := s.LockVM("a"); !errors.Is(err, ErrBusy) {
		t.Errorf("a second claim gave %v", err)
	}
	unlock()
	if unlock, err = s.LockVM("a"); err != nil {
		t.Fatal(err)
	}
	unlock()
}
