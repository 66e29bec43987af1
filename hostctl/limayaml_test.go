package hostctl

import (
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"

	"github.com/limabean/limabean/hostctl/lima"
	"github.com/limabean/limabean/hostctl/spec"
	"github.com/limabean/limabean/hostctl/ui"
	"github.com/limabean/limabean/policy/setup"
)

const toolchainTemplate = `images:
- location: https://example.com/image.img
param: {VERSION: 1.10}
provision:
- mode: user
  script: |
    npm install -g tool@{{.Param.VERSION}}
- script: |
    #!/bin/sh
    apt-get install -y jq
- {mode: dependency, script: echo limabean-network}
- {mode: data, path: "{{.Home}}/.npmrc", content: x, permissions: 0600}
probes: [{script: sudo true}]
`

func TestTemplateStepsRunOnce(t *testing.T) {
	c := newComputer(t)
	o := lockedTo("ruby")
	o.Template = c.write("t.yaml", toolchainTemplate)
	c.up("a", o)
	wantEqual(t, "notes", c.said(), "")

	var got struct {
		Base, Probes any
		Param        map[string]string
		Provision    []map[string]string
	}
	must(t, yaml.Unmarshal([]byte(c.read(".lima/a/lima.yaml")), &got))
	wantEqual(t, "base", got.Base, nil)
	wantEqual(t, "probes", got.Probes, nil)
	wantEqual(t, "parameter", got.Param["VERSION"], "1.10")
	wantEqual(t, "steps", len(got.Provision), 5)
	wantEqual(t, "first step", got.Provision[0]["mode"], "boot")
	for i, want := range []string{
		"data files/{{.Home}}/.npmrc 0600 x",
		"data scripts/000.system 600 echo limabean-network",
		"data scripts/001.user 600 npm install -g tool@{{.Param.VERSION}}\n",
		"data scripts/002.system 600 #!/bin/sh\napt-get install -y jq\n",
	} {
		p := got.Provision[i+1]
		wantEqual(t, "step", strings.Join([]string{p["mode"], strings.TrimPrefix(p["path"], setup.PrivateDir+"/"), p["permissions"], p["content"]}, " "), want)
	}
}

func TestTemplateReadsTheSameHoweverItWasSaved(t *testing.T) {
	c := newComputer(t)
	want, err := lima.ReadTemplate(t.Context(), c.write("t.yaml", toolchainTemplate))
	must(t, err)
	crlf := strings.ReplaceAll(toolchainTemplate, "\n", "\r\n")
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(crlf)
	must(t, err)
	for _, text := range []string{crlf, "\ufeff" + toolchainTemplate, utf16, "---\n# mine\n" + toolchainTemplate} {
		got, err := lima.ReadTemplate(t.Context(), c.write("t.yaml", text))
		must(t, err)
		wantEqual(t, "template", got, want)
	}
}

func TestWhatWeakensTheSandboxIsNamedBeforeCreation(t *testing.T) {
	c := newComputer(t)
	override := c.write(".lima/_config/override.yaml", "mounts: [{location: '~/extra', writable: true}]\n")
	template := c.write("t.yaml", `
mountType: reverse-sshfs
mounts: [{location: "~"}]
ssh: {forwardAgent: true, forwardX11: true}
env: {https_proxy: "http://proxy.example:3128"}
networks: [{vzNAT: true}]
additionalDisks: [data]
containerd: {system: true, user: true}
copyToHost: [{guest: /a, host: /b}]
portForwards:
- {guestSocket: /run/a.sock, hostSocket: /run/docker.sock, reverse: true}
- {guestPort: 80, hostIP: 0.0.0.0}
provision: [{mode: boot, script: "true"}, {mode: ansible, playbook: p.yaml}]
`)
	c.write(".lima/_fake/fail-create", "stop here")
	wantError(t, c.upError("a", spec.Flags{Template: template}), nil, "stop here")
	wantText(t, c.said(), template, override, "in place of reverse-sshfs",
		c.home+" is mounted read-only", c.path("extra")+" is mounted writable", "ssh keys", "display", "proxy",
		"networks", "additionalDisks", "containerd.system", "containerd.user", "write /b", "/run/docker.sock",
		"on 0.0.0.0", "a boot provision step", "ansible")
}

func TestSettingsThatDefeatTheLockAreRefused(t *testing.T) {
	c := newComputer(t)
	for template, want := range map[string]string{
		"containerd: {user: true}": "containerd.user",
		`mounts: [{location: /usr/share, mountPoint: "{{.Home}}/src/app"}]`:                "/home/user.guest/src/app",
		`mounts: [{location: "~/app", writable: true}, {location: "~/app/docs"}]`:          "app/docs",
		`provision: [{mode: yq, path: /home/user.guest/.config/a.json, expression: ".a"}]`: "a.json",
	} {
		o := lockedTo("ruby")
		o.Template = c.write("t.yaml", template)
		wantError(t, c.upError("a", o), ui.ErrUsage, "can't be locked", want)
	}
}
