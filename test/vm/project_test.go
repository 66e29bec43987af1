//go:build vm && linux

package vm

import (
	"net/netip"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/limabean/limabean/learn/api"
	"github.com/limabean/limabean/test/internal/lab"
)

// projectTemplate is an ordinary Lima YAML. Its first script tries the computer,
// a private network and the person's folders, and its boot step an unlisted site.
// The script also has udev reach the network card only after cloud-init, as on a busy computer.
var projectTemplate = imageYAML() + `cpus: 2
memory: 2GiB
mountType: 9p
provision:
- mode: boot
  script: curl -sS -m 5 http://198.51.100.15 >/run/early 2>&1 || true
- mode: data
  path: "{{.Home}}/.config/tool/settings"
  owner: "{{.User}}"
  content: from the template
- mode: system
  script: |
    curl -fsS http://example.org/provisioned >>/etc/provisioned
    curl -sS -m 5 http://host.lima.internal:8080 http://10.99.0.5 >/etc/tried 2>&1 || true
    { findmnt -nt 9p,virtiofs -o TARGET; ls -R ` + home + `; env; cat /mnt/host/limabean/*.json; } >/etc/seen 2>&1 || true
    echo 'SUBSYSTEM=="net", ACTION=="add", KERNEL=="eth*", PROGRAM="/bin/sleep 15"' >/etc/udev/rules.d/10-slow.rules
- mode: user
  script: |
    echo "{{.User}} was $(sudo id -un)" >>~/provisioned
`

// needsLicence is a step that counts on a mount.
const needsLicence = `- script: test -e '` + home + `/my app/licence' || { echo "the SDK needs a licence file"; exit 3; }
`

const projectUp = `cd 'my app' && limabean up app --template dotnet-sandbox.yaml --mount .:w --mount ../notes \
	--allow dotnet,npm,openai,github --locked --git-identity 'AI Agent <agent@internal.sandbox>' --no-push`

var projectDomains = slices.Concat(githubDomains,
	[]string{"nuget.org", "dot.net", "microsoft.com", "npmjs.org", "npmjs.com", "yarnpkg.com", "openai.com", "chatgpt.com"})

// TestProject makes VMs from a template at the second attempt: one for a project
// folder, which is then rebuilt, and another. All three disks come from one base.
func TestProject(t *testing.T) {
	c := newComputer(t)
	closed := []*lab.Web{c.Web(netip.MustParseAddr("127.0.0.1")), c.Site("lan.example.net", netip.MustParseAddr("10.99.0.5"))}
	c.write(t, "my app/dotnet-sandbox.yaml", strings.Replace(projectTemplate, "- mode: system", needsLicence+"- mode: system", 1))
	c.write(t, "my app/licence", "")
	c.write(t, "notes/plan", "read me\n")
	c.write(t, "everywhere/file", "")
	c.write(t, ".lima/_config/override.yaml", "mounts: [{location: ~/everywhere}]\n")
	c.run(t, "cd 'my app' && git init -qb main && git remote add origin https://github.com/app.git")

	c.try(t, projectUp).exits(1).says("system script 1 failed", "the SDK needs a licence file", "see no mount")
	c.run(t, "limactl list -q; LIMA_HOME=~/.lima/_build limactl list -q; find .lima -name disk").prints("")

	c.write(t, "my app/dotnet-sandbox.yaml", projectTemplate)
	c.run(t, projectUp).says("Building a base disk, once: toolchain", "Built the base disk in")
	g := c.guest(t, "app")
	identities := [][]string{g.identity(t)}

	t.Run("provisioning", func(t *testing.T) { g.provisioned(t, closed) })
	t.Run("folder", g.projectFolder)
	t.Run("git", g.commitButNoPush)
	t.Run("doctor", func(t *testing.T) {
		c.run(t, "limabean doctor app && limabean doctor").says("base disk", "dotnet-sandbox.yaml")
	})
	t.Run("another VM", func(t *testing.T) { identities = append(identities, c.anotherVM(t)) })
	t.Run("rebuild", func(t *testing.T) { identities = append(identities, g.rebuild(t)) })

	wantDistinct(t, identities...)
	if n := len(slices.DeleteFunc(c.sites["example.org"].Requests(), func(r lab.Request) bool { return r.Path != "/provisioned" })); n != 1 {
		t.Errorf("the template's script ran %d times", n)
	}
	// Each builder's boot step reached it, and no VM's did.
	if n := c.sites["unlisted.example.net"].Connections(); n != 2 {
		t.Errorf("the unlisted site got %d connections", n)
	}
}

func (g guest) provisioned(t *testing.T, closed []*lab.Web) {
	g.user(t, "cat /etc/provisioned ~/provisioned ~/.config/tool/settings; touch ~/.config/tool/more").
		prints("hello from example.org\ntester was root\nfrom the template")
	g.user(t, "cat /etc/seen").says("/mnt/host/limabean\n", "No such file").omits("my app", "notes", "everywhere", "AI Agent")
	g.user(t, "cat /etc/tried /run/early").says("connect to host.lima.internal", "connect to 10.99.0.5", "connect to 198.51.100.15")
	for _, web := range closed {
		if n := web.Connections(); n > 0 {
			t.Errorf("the builder made %d connections to the computer or its network", n)
		}
	}
	g.bootedCleanly(t)
	g.hasPolicy(t, api.LockHeld, projectDomains...)
	g.isLocked(t)
	g.reaches(t, "www.npmjs.com")
	g.cannotReach(t, "unlisted.example.net")
}

func (c *computer) anotherVM(t *testing.T) (identity []string) {
	c.run(t, "limabean up other --template 'my app/dotnet-sandbox.yaml' --gateway --allow github").omits("base disk")
	g := c.guest(t, "other")
	g.user(t, "hostname; cat ~/provisioned; git config user.email || ls ~").prints("lima-other\ntester was root\nprovisioned")
	g.user(t, "cat /run/early").says("connect to 198.51.100.15")
	g.bootedCleanly(t)
	g.isUnlocked(t)
	g.reaches(t, "github.com")
	identity = g.identity(t)
	c.stopAndStart(t, "other")
	c.run(t, "limabean rm other --yes")
	return identity
}

// stopAndStart puts the time of a plain start in the log, beside that of a new disk's first one.
func (c *computer) stopAndStart(t *testing.T, name string) {
	c.run(t, "limabean stop "+name)
	c.run(t, "limabean up "+name)
}

func (g guest) projectFolder(t *testing.T) {
	g.run(t, `cd 'my app' && limabean ssh app 'pwd; cat ../notes/plan; echo edited >>licence'`).prints(home + "/my app\nread me")
	if got, err := os.ReadFile(g.path("my app/licence")); string(got) != "edited\n" {
		t.Errorf("the host's file has %q (%v), want the guest's edit", got, err)
	}
	g.user(t, "echo edited >>"+home+"/notes/plan").fails("Read-only file system")
	g.user(t, "ls -A "+home).prints("everywhere\nmy app\nnotes")
}

func (g guest) commitButNoPush(t *testing.T) {
	git := func(command string) result { return g.try(t, `cd 'my app' && limabean ssh app "$1"`, command) }
	git("git pull -q origin main && echo work >work && git add work && " + geminiShell + " git commit -qm 'Do the work'").exits(0)
	g.run(t, "git -C 'my app' log -1 --format='%an <%ae> %s'").prints("AI Agent <agent@internal.sandbox> Do the work")

	git("git push origin main").fails("git push is turned off in this VM")
	git(geminiShell + " git push origin main").fails("git push is turned off in this VM")
	if got := g.lastPushed(); got != "Start\n" {
		t.Errorf("the server's last commit is %q", got)
	}
	g.user(t, "cat ~/.codex/rules/*.rules").exits(0).says("prefix_rule", `"push"`, "forbidden")
}

// rebuild needs only what limabean stored: the template is gone by then.
func (g guest) rebuild(t *testing.T) (identity []string) {
	g.user(t, "touch ~/on-the-old-disk").exits(0)
	g.run(t, "limabean network allow app example.org && rm 'my app/dotnet-sandbox.yaml'")
	g.try(t, "limabean rebuild app").fails("--yes")
	g.user(t, "ls ~").says("on-the-old-disk")

	g.stopAndStart(t, "app")
	g.run(t, "limabean rebuild app --yes").omits("base disk")
	g.run(t, "limabean prune").says("deleted 1 base disk")
	g = g.guest(t, "app")
	g.user(t, "ls ~; cat /etc/provisioned; git config user.email").
		prints("provisioned\nhello from example.org\nagent@internal.sandbox")
	g.hasPolicy(t, api.LockHeld, append(projectDomains, "example.org")...)
	g.isLocked(t)
	g.reaches(t, "example.org")
	g.cannotReach(t, "unlisted.example.net")
	return g.identity(t)
}
