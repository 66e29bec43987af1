package words

import (
	"runtime"

	"github.com/limabean/limabean/hostctl/internal/doctor"
	"github.com/limabean/limabean/hostctl/internal/report"
)

var doctorCodes = codes{
	doctor.Version:        "version {}",
	doctor.InForce:        "the host's is in force: {}",
	doctor.Attached:       "holds the VM's only link",
	doctor.Intact:         "the table is intact",
	doctor.Refused:        "refused",
	doctor.LockHeld:       "held",
	doctor.LockOff:        "off: the guest's user has root, and could lift the limits",
	doctor.NothingExposed: "no mount exposes limabean or Lima to writes",
	doctor.Enforcing:      "enforcing",
	doctor.NoKVM:          "absent: VMs will be emulated, and slow",

	doctor.Trying:       "Testing {}",
	doctor.Reached:      "reached",
	doctor.NeverReached: "no connection arrived",
	doctor.Unchanged:    "the guest couldn't change it",
	doctor.WritesArrive: "the guest's writes arrive",
	doctor.NoRoot:       "gives no root on a writable mount",
	doctor.AtOnce:       "each took effect without a restart",

	doctor.RemoveByHand: "limabean rm {} --yes",
	doctor.Restart:      "limabean stop {} && limabean up {}",
	doctor.Relock:       "a restart puts the lock back: limabean stop {} && limabean up {}\nif the guest may have had root, erase it with limabean rebuild",
	doctor.MakeRoom:     "if the VM's disk is full, make room on it",
	doctor.Weakens:      "these weaken the sandbox:",
	doctor.LabelFolders: "label the mounted folders, if you haven't:",
	doctor.EnableKVM:    "turn on virtualization in the firmware, or nested virtualization for this machine",
	doctor.JoinKVM:      "join its group and log in again: sudo usermod -aG kvm \"$USER\"",
	doctor.InstallSSH:   "install OpenSSH:\n  apt: sudo apt install openssh-client\n  dnf: sudo dnf install openssh-clients",
	doctor.InstallQEMU:  qemuAdvice(),
}

func doctorText(m report.Message) string {
	switch m := m.(type) {
	case doctor.Update:
		return "to bring it to version " + m.Version + ": " + Text(doctor.Restart.About(m.VM))
	}
	return ""
}

// Findings words the results of checks.
func Findings(results []doctor.Result) (findings []doctor.Finding) {
	for _, r := range results {
		findings = append(findings, doctor.Finding{Name: Text(r.Name), OK: r.OK, Detail: Text(r.Detail), Fix: Text(r.Fix)})
	}
	return findings
}

// qemuAdvice says how to get QEMU.
func qemuAdvice() string {
	system := "qemu-system-x86"
	if runtime.GOARCH == "arm64" {
		system = "qemu-system-arm qemu-efi-aarch64"
	}
	return "install QEMU:\n" +
		"  Homebrew: brew install qemu\n" +
		"  apt:      sudo apt install " + system + " qemu-utils\n" +
		"  dnf:      sudo dnf install qemu-img qemu-kvm"
}
