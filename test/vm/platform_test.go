//go:build vm && linux

package vm

import "runtime"

// A guestPlatform is what differs between the two test guests.
type guestPlatform struct {
	limaArch    string
	cacheSuffix string
	// emulator has a plain processor: Lima's choice has vector instructions that are slow to emulate.
	emulator      string
	kernelOptions string
	settings      string      // further lines of the Lima template
	tools         [][2]string // the programs that it needs, each with its Debian packages
}

var platforms = map[string]guestPlatform{
	"amd64": { // Debian 12
		limaArch: "x86_64",
		emulator: "qemu-system-x86_64 -machine q35,vmport=off -accel tcg,thread=multi,tb-size=1024" +
			" -cpu qemu64,+ssse3,+sse4.1,+sse4.2,+popcnt",
		kernelOptions: "console=ttyS0 tsc=reliable no_timer_check apparmor=0 audit=0",
		settings:      "firmware: {legacyBIOS: true}\n",
		tools:         [][2]string{{"qemu-system-x86_64", "qemu-system-x86"}},
	},
	"arm64": { // Debian 13, with AppArmor
		limaArch:      "aarch64",
		cacheSuffix:   "-arm64",
		emulator:      "qemu-system-aarch64 -machine virt -accel tcg,thread=multi,tb-size=1024 -cpu cortex-a72",
		kernelOptions: "console=ttyAMA0",
		settings:      "arch: aarch64\n",
		tools:         [][2]string{{"qemu-system-aarch64", "qemu-system-arm qemu-efi-aarch64"}, {"cpio", "cpio"}},
	},
}

func platform() guestPlatform { return platforms[*archFlag] }

// foreign reports whether the guest's architecture is not this machine's.
func foreign() bool { return *archFlag != runtime.GOARCH }

// guestBinary returns the guest binary's path in an installation of limabean.
func guestBinary(prefix string) string {
	return prefix + "/libexec/limabean/limabean-network-linux-" + *archFlag
}

// quickToEmulate are kernel options. Above all, without random addresses QEMU
// translates a program once, and not at each start.
const quickToEmulate = "norandmaps nokaslr mitigations=off init_on_alloc=0 cryptomgr.notests"

// bootOptions returns the kernel options of every boot of the guest, apart from its root.
func bootOptions() string { return "quiet " + quickToEmulate + " " + platform().kernelOptions }

// imageYAML returns the part of a Lima template that boots the test image.
func imageYAML() string {
	return `images:
- location: ` + tools + `/image/disk.qcow2
  arch: ` + platform().limaArch + `
  kernel:
    location: ` + tools + `/image/vmlinuz
    cmdline: root=/dev/vda rw ` + bootOptions() + `
  initrd:
    location: ` + tools + `/image/initrd.img
` + platform().settings
}
