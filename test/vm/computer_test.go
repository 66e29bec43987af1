//go:build vm && linux

package vm

import (
	"fmt"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"strings"

	"github.com/limabean/limabean/test/internal/lab"
)

// Paths and accounts as the computer's programs see them.
const (
	testerID = 60123
	home     = "/home/tester"
	tools    = "/run/tools" // bin, lima, limabean, release, image and templates
)

// rootScript is `vm-root NAME COMMAND`. It runs a command as root in a VM,
// locked or not, through sshd and a key that only the tests have.
const rootScript = `#!/bin/sh
port=$(sed -n 's/^ *Port //p' "$HOME/.lima/$1/ssh.config")
shift
exec ssh -F /dev/null -i ` + tools + `/root-key -p "$port" -o BatchMode=yes -o LogLevel=error \
	-o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null \
	-o ControlMaster=auto -o ControlPersist=yes -o ControlPath="$HOME/.root-%p" root@127.0.0.1 "$@"
`

// sites are the miniature internet's web servers. Names in one row share an
// address and a server, as the tenants of a CDN do.
var sites = [][]string{
	{"github.com"},
	{"pypi.org", "tenant.example.net"},
	{"files.pythonhosted.org"},
	{"www.npmjs.com"},
	{"example.org"},
	{"unlisted.example.net"},
	{"apt.example.net"},
}

// A site is a web server and its address.
type site struct {
	*lab.Web
	addr netip.Addr
}

// A computer is a person's machine, with limabean and Lima installed, and the
// internet that it and its VMs reach.
type computer struct {
	*lab.Internet
	upstream *lab.Upstream
	sites    map[string]site
	repo     string // the bare repository behind https://github.com/app.git
	homes    string // what its programs see as /home
}

func buildComputer(t lab.T) *computer {
	c := &computer{Internet: lab.NewInternet(t), sites: map[string]site{}, homes: lab.Dir(t)}
	c.serve()
	c.install()
	return c
}

func (c *computer) serve() {
	c.upstream = c.Upstream(lab.Recursive, netip.MustParseAddrPort("198.51.100.53:53"))
	c.SetNameservers(c.upstream.Addr.Addr())
	for i, names := range sites {
		addr := netip.AddrFrom4([4]byte{198, 51, 100, byte(10 + i)})
		web := c.Web(addr)
		for _, name := range names {
			c.Zone.Set(name, addr)
			c.sites[name] = site{web, addr}
		}
	}
	packages := http.FileServer(http.Dir(filepath.Join(os.Getenv(imageVariable), "apt")))
	c.sites["apt.example.net"].Mux.Handle("/debian/", http.StripPrefix("/debian", packages))
	c.repo = c.sites["github.com"].Repo("app", map[string]string{"Makefile": appMakefile})
}

// appMakefile is a project whose dependencies come from two registries.
const appMakefile = `deps:
	curl -fsS -o index https://pypi.org/simple/
	curl -fsS -o wheel https://files.pythonhosted.org/app.whl
	curl -fsS -o module https://www.npmjs.com/app
test:
	grep -h hello index wheel module
`

// install makes the tester's account and mounts the programs where the tester
// can reach them, all in the computer's own mount namespace.
func (c *computer) install() {
	c.SetFile("/etc/passwd", fmt.Sprintf("root:x:0:0::/root:/bin/sh\ntester:x:%d:%[1]d::%s:/bin/bash\n", testerID, home))
	c.SetFile("/etc/group", fmt.Sprintf("root:x:0:\ntester:x:%d:\n", testerID))
	c.SetFile(tools+"/bin/vm-root", rootScript)
	// The test image stands in for limabean's default one.
	c.SetFile(tools+"/templates/_images/ubuntu-24.04.yaml", imageYAML())
	c.MustRun("sh", "-ec", `cd `+tools+`
		chmod +x bin/vm-root
		mkdir lima image limabean release
		mount --bind -r "$5" release
		mount --bind -r "$1" lima
		mount --bind -r "$2" image
		mount --bind -r "$3" limabean
		install -o tester -m 600 image/root-key root-key
		install -o tester -g tester -d "$4/tester"
		mount --bind "$4" /home`,
		"sh", os.Getenv(limaVariable), os.Getenv(imageVariable), os.Getenv(limabeanVariable), c.homes, os.Getenv(releaseVariable))
	if !emulated() {
		// A node of the tester's own, so that the machine's keeps its owner.
		c.MustRun("sh", "-ec", "mknod /run/kvm c 10 232; chown tester /run/kvm; mount --bind /run/kvm /dev/kvm")
	}
}

// path returns where the test finds a file of the tester's home folder.
func (c *computer) path(name string) string { return filepath.Join(c.homes, "tester", name) }

// testerEnv is the whole environment of the tester's commands.
func testerEnv() []string {
	path := []string{tools + "/bin", tools + "/limabean/bin", tools + "/lima/bin", "/usr/local/bin", "/usr/bin", "/bin"}
	env := []string{
		"HOME=" + home, "USER=tester", "LANG=C.UTF-8", "PATH=" + strings.Join(path, ":"),
		"LIMA_TEMPLATES_PATH=" + tools + "/templates",
	}
	if emulated() {
		for _, p := range platforms {
			env = append(env, "QEMU_SYSTEM_"+strings.ToUpper(p.limaArch)+"="+p.emulator)
		}
	}
	return env
}

func must(t lab.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}
