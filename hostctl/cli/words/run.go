package words

import "github.com/limabean/limabean/hostctl/internal/local"

const orUseVM = "\nor use a VM, which takes the same --allow flags: limabean up NAME --mount .:w --locked"

var runCodes = codes{
	local.LinuxOnly: "a VM takes the same --allow flags:\n" +
		"limabean up work --mount .:w --allow DOMAIN --locked\n" +
		"limabean ssh work COMMAND",
	local.NamespacesRestricted: "this system restricts user namespaces; to allow them until it restarts: sudo sysctl {}" + orUseVM,
	local.NamespacesWithheld:   "run needs user namespaces, which containers and other sandboxes often withhold; run it outside" + orUseVM,
	local.TunMissing:           "load it with `sudo modprobe tun`, or give a container `--device {}`" + orUseVM,
	local.TunClosed:            "most systems let every user open it: sudo chmod 666 {}" + orUseVM,
	local.FolderHidden:         "change to another folder",
}
