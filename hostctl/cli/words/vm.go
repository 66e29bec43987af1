package words

import (
	"fmt"
	"strings"

	"github.com/limabean/limabean/hostctl/internal/lima"
	"github.com/limabean/limabean/hostctl/internal/programs"
	"github.com/limabean/limabean/hostctl/internal/report"
	"github.com/limabean/limabean/hostctl/internal/rules"
	"github.com/limabean/limabean/hostctl/internal/vm"
)

var vmCodes = codes{
	vm.Creating:       "Creating {}",
	vm.Starting:       "Starting {}",
	vm.Stopping:       "Stopping {}",
	vm.Deleting:       "Deleting {}",
	vm.DeletingOld:    "Deleting the old {}",
	vm.Installing:     "Installing {}",
	vm.Downloading:    "Getting the disk image, which is downloaded once",
	vm.Unpacking:      "Unpacking the disk image",
	vm.Booting:        "Waiting for the VM to boot",
	vm.SettingUp:      "Waiting for the VM to set itself up",
	vm.AwaitingPolicy: "Waiting for the policy to be in force",

	vm.Remaking:         "{} was never finished; making it afresh",
	vm.BootsClosed:      "{} could not save the policy, so its next boot is closed until it has read the host's file",
	vm.LockIgnored:      "the policy's `locked` line does nothing behind the gateway: the user of {} keeps sudo and Docker",
	vm.StoppingDetached: "{} is running without its gateway; restarting it",
	vm.PortTaken:        "port {} of this computer is taken, so it won't lead to the VM; end what uses it, or forward another with --port HOST:GUEST",
	vm.ScriptsRunOnce:   "the provision scripts of {} will no longer run at each boot; a rebuild runs them once",

	vm.Start:             "start it with: limabean up {}",
	vm.Reattach:          "restart both with: limabean up {}",
	vm.GatewayHolds:      "it needs no lock: the gateway is outside the VM, and holds against root",
	vm.PortOnce:          "for example: --port 3000 --port 8080:80",
	vm.Finish:            "finish it with: limabean up {}",
	vm.TryRestart:        "try: limabean stop {} && limabean up {}",
	vm.ForceStop:         "stop it with: limactl stop --force {}",
	vm.Adopt:             "to adopt it and keep its disk: limabean rebuild {} --keep-disk",
	vm.Upgrade:           "to upgrade it and keep its disk and policy: limabean rebuild {} --keep-disk",
	vm.ReplaceDefinition: "upgrade limabean, or replace the definition with: limabean rebuild {} --keep-disk",
	vm.CorrectWithLima:   "correct it with: limactl edit {}",
	vm.ChangeWithLima:    "change its settings with: limactl edit {}",
	vm.ExamineOrStop:     "look closer with: limabean doctor {}\nor make sure with:  limabean stop {}",
	vm.CheckClock:        "compare the VM's clock with this computer's; a rule that has ended early must be given again",
	vm.SetWithUp:         "it holds nothing yet, so give the flags to: limabean up {}",
	vm.CheckPackages:     "check the name; a mirror other than Ubuntu's or Debian's own must be allowed first: limabean network log {} --blocked",
	vm.WaitOrInterrupt:   "wait for it, or interrupt it",

	vm.TryName:          "try a name such as \"{}\"",
	vm.OtherName:        "choose another name",
	vm.SameSpelling:     "use that spelling, or another name",
	vm.CPUsExample:      "for example: --cpus 4",
	vm.PackageExample:   "for example: --package postgresql-client,jq",
	vm.UnitIsGiB:        "the unit is GiB, as in {} 8",
	vm.IdentityExample:  "for example: --git-identity 'AI Agent <agent@example.com>'",
	vm.TemplateIsYAML:   "--template takes a Lima YAML file",
	vm.CorrectPolicy:    "correct {q}; until then the VM keeps its last good policy",
	vm.CorrectOldPolicy: "correct {q}; for a VM without limits, it needs just the line `open`",
	vm.ExamineComputer:  "`limabean doctor` checks this computer",
	programs.Reinstall:  "install limabean again, from a whole archive or with `make install`; in a checkout, run `make build`",
	vm.InstallLima:      limaAdvice(),
}

func vmText(m report.Message) string {
	switch m := m.(type) {
	case *vm.Conflict:
		return conflictText(m)
	case vm.Provisioning:
		return fmt.Sprintf("Provisioning: %.100s", strings.ReplaceAll(string(m), "\n", " "))
	case vm.GuestReports:
		return m.VM + " enforces its policy, but reports: " + m.Error
	case vm.KeptPolicy:
		return "keeping the policy of an earlier VM named " + m.VM + ": " + rules.Describe(m.Policy)
	case vm.Create:
		return when(len(m.Others) > 0, "the VMs are "+strings.Join(m.Others, ", ")+"; or ") + "create it with: limabean up " + m.VM
	case vm.Retry:
		return "to try again: limabean up " + m.VM +
			when(m.Template != "", "\nafter correcting the template: limabean up "+m.VM+" --template "+Quote(m.Template))
	}
	return ""
}

// limaAdvice says how to get Lima.
func limaAdvice() string {
	return "install Lima " + lima.MinVersion + " or later:\n" +
		"  Homebrew:  brew install lima (or brew upgrade lima)\n" +
		"  otherwise: unpack the release tarball from https://github.com/lima-vm/lima/releases\n" +
		"             with: sudo tar -C /usr/local -xzf lima-VERSION-OS-ARCH.tar.gz"
}
