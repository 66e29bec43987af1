//go:build vm && linux

package vm

import (
	"net/netip"
	"strings"
	"testing"
)

// noBoot is a limactl that does all but start a VM. A builder says at once that it has finished.
const noBoot = `#!/bin/sh
case "$*" in
start*limabean-base-* | "stop limabean-base-"*) exit ;;
shell*limabean-base-*) echo '{"state":"done"}'; exit ;;
start*) echo "no boot" >&2; exit 1 ;;
esac
PATH=${PATH#*:} exec limactl "$@"
`

// unbooted runs a command line whose `limabean up` gets as far as the start.
func (c *computer) unbooted(t *testing.T, line string) result {
	t.Helper()
	c.write(t, "noboot/limactl", noBoot)
	return c.try(t, `chmod +x noboot/limactl; PATH=$HOME/noboot:$PATH; `+line)
}

// pretendFinished marks a VM that never booted as one in use, which up doesn't make afresh.
func (c *computer) pretendFinished(t *testing.T, vm string) {
	t.Helper()
	c.run(t, `sed -Ei 's/"(provisioned|ready)": false/"\1": true/' ".config/limabean/vms/$1.json"`, vm)
}

// setting prints a value of the VM's configuration, as Lima reads it.
func (c *computer) setting(t *testing.T, vm, expression string) result {
	t.Helper()
	return c.run(t, `limactl list --json --yq "$2" "$1"`, vm, ".config | "+expression)
}

// TestTemplates checks the generated YAML with the real limactl. It boots nothing.
func TestTemplates(t *testing.T) {
	c := newComputer(t)

	t.Run("valid for QEMU and vz", func(t *testing.T) {
		c.unbooted(t, "limabean up plain --allow github --locked").fails("no boot").omits("weaken")
		for _, driver := range []string{"qemu", "vz"} {
			c.run(t, `{ echo "vmType: $1"; cat .lima/plain/lima.yaml; } >"$1.yaml"; limactl template validate "$1.yaml"`, driver).
				says("OK").omits("level=warning")
		}
		c.setting(t, "plain", `.mounts | map([.mountPoint, .writable])`).prints(`[["/mnt/host/limabean",false]]`)
	})

	t.Run("valid with Ubuntu's images", func(t *testing.T) {
		// The YAML is taken at creation, which would download the image.
		c.write(t, "capture/limactl", `#!/bin/sh
[ "$1" != create ] || { cp "$4" ubuntu.yaml; echo "no download" >&2; exit 1; }
PATH=${PATH#*:} exec limactl "$@"
`)
		c.try(t, `unset LIMA_TEMPLATES_PATH; chmod +x capture/limactl; PATH=$HOME/capture:$PATH limabean up ubuntu --locked`).
			fails("no download").omits("weaken")
		for _, driver := range []string{"qemu", "vz"} {
			c.run(t, `unset LIMA_TEMPLATES_PATH; { echo "vmType: $1"; cat ubuntu.yaml; } >u.yaml
				limactl template validate u.yaml; limactl template yq u.yaml '.images[].location'`, driver).
				says("OK", "ubuntu-24.04-server-cloudimg-arm64.img")
		}
	})

	t.Run("text stays text", func(t *testing.T) {
		const folder = `it's {{.Home}} "$x"`
		c.write(t, folder+"/file", "")
		c.write(t, "project/steps/tool.sh", "  echo {{.Name}} {{.Param.VERSION}}\n\t# a: b\n")
		c.write(t, "project/t.yaml", "\ufeffparam: {VERSION: \"1.10\", PROBED: x}\r\n"+
			"provision:\r\n- file: steps/tool.sh\r\nprobes:\r\n- script: |\r\n    #!/bin/sh\r\n    echo $PARAM_PROBED\r\n")
		c.unbooted(t, `limabean up text --template project/t.yaml --mount it*`).fails("no boot")
		c.setting(t, "text", ".mounts[1].location").says(`/it's {{.Home}} `)
		c.setting(t, "text", ".provision[1] | [.path, .content]").says("scripts/000.system", `  echo text 1.10\n\t# a: b\n`)
	})

	t.Run("the suggested edit makes the change", func(t *testing.T) {
		c.write(t, "my app/file", "")
		c.unbooted(t, "limabean up sized --cpus 1").fails("no boot")
		c.pretendFinished(t, "sized")
		const up = "limabean up sized --cpus 2 --memory 0.75 --mount 'my app:w'"
		lines := strings.Split(strings.TrimSpace(c.unbooted(t, up).exits(5).Stderr), "\n")
		c.unbooted(t, lines[len(lines)-1]).exits(0)
		c.unbooted(t, up).exits(1).says("no boot")
	})

	t.Run("the gateway is the only network", func(t *testing.T) {
		c.unbooted(t, "limabean up walled --gateway --allow github").fails("no boot").omits("weaken")
		c.run(t, `{ echo "vmType: vz"; cat .lima/walled/lima.yaml; } >walled.yaml; limactl template validate walled.yaml`).omits("level=warning")
		for setting, refusal := range map[string]string{
			"networks: [{lima: user-v2}]":       "only network",
			"portForwards: [{guestPort: 3000}]": "use --port",
		} {
			for _, file := range []string{"override", "default"} {
				c.write(t, ".lima/_config/"+file+".yaml", setting+"\n")
				c.unbooted(t, "limabean up walled").fails(refusal).says(file + ".yaml").omits("no boot")
				c.run(t, `rm ".lima/_config/$1.yaml"`, file)
			}
		}
		c.pretendFinished(t, "walled")
		c.run(t, "limactl edit --tty=false walled --set 'del(.networks)'")
		c.unbooted(t, "limabean up walled").fails("no longer keep walled behind its gateway")
		c.Listen(netip.MustParseAddrPort("127.0.0.1:3000"))
		c.unbooted(t, "limabean up taken --gateway --port 3000").fails("3000").omits("no boot")
		c.run(t, "limabean rm walled --yes 2>/dev/null; limactl network list; ls .lima/_networks .config/limabean/gateways").omits("lb", "walled", "taken")
	})

	t.Run("the person's Lima files", func(t *testing.T) {
		for _, file := range []string{"override", "default", "base"} {
			path := ".lima/_config/" + file + ".yaml"
			c.write(t, path, "mounts: [{location: '~', writable: true}]\n")
			c.unbooted(t, "limabean up "+file).fails("can't be mounted writable").says(path)
			c.write(t, path, "mounts: [{location: '~'}]\n")
			c.unbooted(t, "limabean up "+file).fails("no boot").says(path, home+" is mounted read-only")
			c.run(t, `limabean rm "$1" --yes; rm "$2"`, file, path)
		}
	})
}
