package project

import (
	"reflect"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/limabean/limabean/hostctl/spec"
	"github.com/limabean/limabean/hostctl/store"
	"github.com/limabean/limabean/policy"
)

const cleanFile = `name: app
workspace: clone
cpus: 4
memory: 8
packages: [jq]
ports: [3000]
secrets: [GH_TOKEN]
network:
  gateway: true
  allow: [npm, db.example.com:5432]
  deny: [gist.github.com]
`

func mustParse(t *testing.T, text string) *Project {
	t.Helper()
	p, err := Parse([]byte(text))
	if err != nil {
		t.Fatalf("%q: %v", text, err)
	}
	return p
}

func TestAFileReadsTheSameHoweverItIsSaved(t *testing.T) {
	want := mustParse(t, cleanFile)
	if got := (spec.Spec{Policy: want.Policy}).Summary(); got != "npm, 1 domain" || want.CPUs != 4 || want.Memory != 8 || !want.Gateway {
		t.Fatalf("got %s and %+v", got, want)
	}
	crlf := strings.ReplaceAll(cleanFile, "\n", "\r\n")
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(crlf)
	for _, text := range []string{
		crlf, utf16, "\uFEFF" + cleanFile, "\uFEFF# ours\n" + cleanFile, "---\n" + cleanFile + "---\n", strings.TrimSpace(cleanFile),
		strings.ReplaceAll(cleanFile, "\n", "\r"), strings.ReplaceAll(cleanFile, "\n", "  # why\n\n"),
		"```yaml\r\n" + crlf + "```", strings.ReplaceAll(cleanFile, " ", "\u00A0"), strings.ReplaceAll(cleanFile, ": ", "\u200B:\u202F"),
		strings.NewReplacer("8", "8GiB", "true", "Yes", "[jq]", "jq", "[3000]", "\n- '3000:3000'\n- 3000", "db.example.com", "DB.Example.com.").Replace(cleanFile),
	} {
		if got := mustParse(t, text); got.Name != want.Name || !reflect.DeepEqual(got.Machine, want.Machine) || got.Policy.Digest() != want.Policy.Digest() {
			t.Errorf("%q gave %+v", text, got)
		}
	}
}

func TestModes(t *testing.T) {
	for text, want := range map[string]string{
		"cpus: 1":               "offline",
		"network: {open: true}": "open",
		"network: {allow: []}":  "offline",
		"network:\n  allow:\n":  "offline",
		"network:\n  locked: true\n  allow:\n  - ruby\n  - a.example\n": "ruby, 1 domain, locked",
	} {
		if got := (spec.Spec{Policy: mustParse(t, text).Policy}).Summary(); got != want {
			t.Errorf("%q is %s, want %s", text, got, want)
		}
	}
}

func TestErrorsNameTheLine(t *testing.T) {
	for text, want := range map[string]string{
		"# nothing\n":                                  "no settings",
		"cpus: 1\nmounts: [a]\nvm: {}":                 `line 3: the key "vm" is unsupported`,
		"network:\n  alow: [npm]":                      `line 2: the key "network.alow" is unsupported`,
		"network:\nallow: [npm]":                       `line 2: the key "allow"`,
		"network:\n\tallow: [npm]":                     "line 2",
		"cpus: 1\ncpus: 2":                             "line 2: cpus was given on line 1",
		"cpus: 1\n---\ncpus: 2":                        "line 2: a second document",
		"cpus: 1.5":                                    "line 1: cpus is a whole number",
		"memory: 512MB":                                "line 1: give a number of GiB",
		"name: ../a":                                   "line 1: ",
		"template: ../a.yaml":                          "line 1: the template must be",
		"template: /a.yaml":                            "line 1: the template must be",
		"packages: [--option]":                         "line 1: ",
		"secrets: [GH_TOKEN]\nnetwork: {locked: true}": "line 1: secrets need",
		"secrets: ['GH_TOKEN=cmd:id']":                 "line 1: a secret here is one of",
		"secrets: [GH_TOKEN@a.example]":                "line 1: a secret here is one of",
		"network:\n allow:\n - npm\n - pip":            "line 4: ",
		"network:\n allow:\n - a.example: 1":           "line 3: expected a single value",
		"network:\n allow: [localhost:80]":             "line 2: ",
		"network:\n locked: maybe":                     "line 2: expected true or false",
		"network:\n gateway: true\n locked: true":      "line 3: a VM behind the gateway",
	} {
		if _, err := Parse([]byte(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}

func TestRunAsksAgainOnlyToWiden(t *testing.T) {
	t.Setenv("XDG_CONFIG_HOME", t.TempDir())
	s, err := store.Open()
	if err != nil {
		t.Fatal(err)
	}
	for _, step := range []struct {
		dir, allow string
		asks       bool
	}{{"/a", "npm, ruby", true}, {"/a", "ruby, npm", false}, {"/a", "npm", false}, {"/a", "npm, ruby", true}, {"/b", "npm", true}} {
		p, asked := mustParse(t, "network: {allow: ["+step.allow+"]}"), false
		p.Dir = step.dir
		f, err := p.RunPolicy(t.Context(), s, func(c spec.Changes) ([]policy.Rule, error) { asked = c.NeedApproval(); return nil, nil })
		if err != nil || asked != step.asks || f.Digest() != p.Policy.Digest() {
			t.Errorf("%+v: asked %t, %v", step, asked, err)
		}
	}
}
