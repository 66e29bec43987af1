//go:build vm && linux

package vm

import (
	"os"
	"slices"
	"testing"

	"github.com/limabean/limabean/learn/api"
)

// projectTemplate is an ordinary Lima YAML. Its second script fails until the
// project folder has a licence file.
var projectTemplate = imageYAML() + `cpus: 2
memory: 2GiB
mountType: 9p
provision:
- mode: system
  script: |
    apt-get update
    apt-get install -y gh
    curl -fsS http://unlisted.example.net >>/etc/provisioned
- mode: system
  script: |
    #!/bin/sh
    test -e '` + home + `/my app/licence' || { echo "the SDK needs a licence file"; exit 3; }
- mode: user
  script: |
    echo "{{.User}} was $(sudo id -un)" >>~/provisioned
`

const projectUp = `cd 'my app' && limabean up app --template dotnet-sandbox.yaml --mount .:w --mount ../notes \
	--allow dotnet,npm,openai,github --locked --git-identity 'AI Agent <agent@internal.sandbox>' --no-push`

var projectDomains = slices.Concat(githubDomains,
	[]string{"nuget.org", "dot.net", "microsoft.com", "npmjs.org", "npmjs.com", "yarnpkg.com", "openai.com", "chatgpt.com"})

// TestProject makes a VM for a project folder from a template, at the second attempt.
func TestProject(t *testing.T) {
	c := newComputer(t)
	c.write(t, "my app/dotnet-sandbox.yaml", projectTemplate)
	c.write(t, "notes/plan", "read me\n")
	c.run(t, "cd 'my app' && git init -qb main && git remote add origin https://github.com/app.git")

	c.try(t, projectUp).exits(1).says("the SDK needs a licence file")
	c.run(t, "limactl list app --format '{{.Status}}'").prints("Stopped")
	c.try(t, "limabean ssh app true").exits(5).says("limabean up app")

	c.write(t, "my app/licence", "")
	c.run(t, projectUp)
	g := c.guest(t, "app")

	t.Run("provisioning", g.provisionedOnce)
	t.Run("folder", g.projectFolder)
	t.Run("git", g.commitButNoPush)
	t.Run("doctor", func(t *testing.T) { c.run(t, "limabean doctor app") })
	t.Run("rebuild", g.rebuild)
	t.Run("another template", g.anotherTemplate)
}

func (g guest) provisionedOnce(t *testing.T) {
	g.user(t, "cat /etc/provisioned ~/provisioned").prints("hello from unlisted.example.net\ntester was root")
	g.bootedCleanly(t)
	g.hasPolicy(t, api.LockHeld, projectDomains...)
	g.isLocked(t)
	g.reaches(t, "www.npmjs.com")
	g.cannotReach(t, "unlisted.example.net")
}

func (g guest) projectFolder(t *testing.T) {
	g.run(t, `cd 'my app' && limabean ssh app 'pwd; cat ../notes/plan; echo edited >>licence'`).prints(home + "/my app\nread me")
	if got, err := os.ReadFile(g.path("my app/licence")); string(got) != "edited\n" {
		t.Errorf("the host's file has %q (%v), want the guest's edit", got, err)
	}
	g.user(t, "echo edited >>"+home+"/notes/plan").fails("Read-only file system")
	g.user(t, "ls -A "+home).prints("my app\nnotes")
}

func (g guest) commitButNoPush(t *testing.T) {
	git := func(command string) result { return g.try(t, `cd 'my app' && limabean ssh app "$1"`, command) }
	git("git pull -q origin main && echo work >work && git add work && git commit -qm 'Do the work'").exits(0)
	g.run(t, "git -C 'my app' log -1 --format='%an <%ae> %s'").prints("AI Agent <agent@internal.sandbox> Do the work")

	git("git push origin main").fails("git push is turned off in this VM")
	if got := g.lastPushed(); got != "Start\n" {
		t.Errorf("the server's last commit is %q", got)
	}
	g.user(t, "cat ~/.codex/rules/*.rules").exits(0).says("prefix_rule", `"push"`, "forbidden")
}

// rebuild needs only what limabean stored: the template is gone by then.
func (g guest) rebuild(t *testing.T) {
	g.user(t, "touch ~/on-the-old-disk").exits(0)
	g.run(t, "limabean network allow app example.org && rm 'my app/dotnet-sandbox.yaml'")
	g.try(t, "limabean rebuild app").fails("--yes")
	g.user(t, "ls ~").says("on-the-old-disk")

	g.run(t, "limabean rebuild app --yes")
	g = g.guest(t, "app")
	g.user(t, "ls ~; cat /etc/provisioned; git config user.email").
		prints("provisioned\nhello from unlisted.example.net\nagent@internal.sandbox")
	g.hasPolicy(t, api.LockHeld, append(projectDomains, "example.org")...)
	g.isLocked(t)
	g.reaches(t, "example.org")
	g.cannotReach(t, "unlisted.example.net")
}

func (g guest) anotherTemplate(t *testing.T) {
	g.write(t, "other.yaml", imageYAML()+"memory: 2GiB\nprovision:\n- mode: system\n  script: echo other >>/etc/provisioned\n")
	g.run(t, "limabean rebuild app --template other.yaml --yes")
	g = g.guest(t, "app")
	g.user(t, "cat /etc/provisioned "+home+"/notes/plan; git config user.email").prints("other\nread me\nagent@internal.sandbox")
	g.isLocked(t)
	g.reaches(t, "www.npmjs.com")
	g.cannotReach(t, "unlisted.example.net")
}
