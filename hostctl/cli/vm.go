package cli

import (
	"context"
	"fmt"
	"math"
	"strconv"

	"github.com/limabean/limabean/hostctl"
	"github.com/spf13/cobra"
)

func jsonFlag(cmd *cobra.Command, asJSON *bool) {
	cmd.Flags().BoolVar(asJSON, "json", false, "print JSON")
}

func (a *app) lsCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:     "ls",
		Aliases: []string{"list"},
		Short:   "List the VMs",
		Example: "  limabean ls\n  limabean ls --json",
		Args:    takes(0),
		RunE: a.withHost(func(ctx context.Context, h *hostctl.Host, _ []string) error {
			vms, err := h.List(ctx)
			switch {
			case err != nil:
				return err
			case asJSON:
				return a.printJSON(vms)
			case len(vms) == 0:
				a.say(noVMs)
				return nil
			}
			rows := [][]string{{"NAME", "STATUS", "CPUS", "MEMORY", "DISK", "NETWORK"}}
			for _, vm := range vms {
				rows = append(rows, []string{vm.Name, vm.Status, strconv.Itoa(vm.CPUs), gib(vm.Memory), gib(vm.Disk), vm.Network})
			}
			return a.printTable(rows)
		}),
	}
	jsonFlag(cmd, &asJSON)
	return cmd
}

const noVMs = "there are no VMs; make one with: limabean up agent --allow github --locked"

func gib(bytes int64) string {
	return fmt.Sprintf("%gGiB", math.Round(float64(bytes)/(1<<30)*100)/100)
}

func (a *app) sshCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "ssh NAME [COMMAND]",
		Aliases: []string{"shell"},
		Short:   "Open a shell in a VM, or run a command there",
		Long: `Open a shell in a VM, or run a command there and pass on its exit code.

As with ssh, the command's words are joined and given to a login shell. It
starts in the current folder if the VM mounts that, and otherwise at home.`,
		Example:           "  limabean ssh agent\n  limabean ssh agent 'cd ~/app && make'",
		SuggestFor:        []string{"exec"},
		Args:              takes(many, argVM),
		ValidArgsFunction: a.completeVM,
		RunE: a.withHost(func(ctx context.Context, h *hostctl.Host, args []string) error {
			command := args[1:]
			if len(command) > 0 && command[0] == "--" {
				command = command[1:]
			}
			code, err := h.Shell(ctx, args[0], command, hostctl.Streams{In: a.in, Out: a.out, Err: a.err})
			if err == nil && code != 0 {
				return exitCode(code)
			}
			return err
		}),
	}
	cmd.Flags().SetInterspersed(false)
	return cmd
}

func (a *app) stopCommand() *cobra.Command {
	return &cobra.Command{
		Use:               "stop NAME",
		Aliases:           []string{"down"},
		Short:             "Stop a VM, keeping its disk and policy",
		Example:           "  limabean stop agent",
		Args:              takes(1, argVM),
		ValidArgsFunction: a.completeVM,
		RunE: a.withHost(func(ctx context.Context, h *hostctl.Host, args []string) error {
			err := h.Stop(ctx, args[0])
			if err == nil {
				a.say("%s is stopped", args[0])
			}
			return err
		}),
	}
}

func (a *app) rmCommand() *cobra.Command {
	var yes bool
	cmd := &cobra.Command{
		Use:               "rm NAME",
		Aliases:           []string{"delete"},
		Short:             "Delete a VM, with its disk and policy",
		Example:           "  limabean rm agent\n  limabean rm agent --yes",
		SuggestFor:        []string{"remove", "destroy"},
		Args:              takes(1, argVM),
		ValidArgsFunction: a.completeVM,
		RunE: a.withHost(func(ctx context.Context, h *hostctl.Host, args []string) error {
			err := h.Remove(ctx, args[0], a.asker(ctx, yes, "Delete "+args[0]+", with its disk and policy?"))
			if err == nil {
				a.say("deleted %s", args[0])
			}
			return err
		}),
	}
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "don't ask first")
	return cmd
}

func (a *app) rebuildCommand() *cobra.Command {
	var yes, keepDisk bool
	cmd := &cobra.Command{
		Use:   "rebuild NAME",
		Short: "Re-create a VM, keeping its policy",
		Long: `Erase a VM's disk and create it again from its stored definition. Its policy stays.

With --keep-disk, fit limabean into the VM as it is instead. That adopts a plain
Lima VM, and upgrades one made by the dnsmasq-based limabean.`,
		Example:           "  limabean rebuild agent\n  limabean rebuild my-lima-vm --keep-disk",
		Args:              takes(1, argVM),
		ValidArgsFunction: a.completeVM,
		RunE: a.withHost(func(ctx context.Context, h *hostctl.Host, args []string) error {
			confirm := a.asker(ctx, yes, "Erase the disk of "+args[0]+" and create it again?")
			vm, err := h.Rebuild(ctx, args[0], hostctl.RebuildOptions{KeepDisk: keepDisk, Confirm: confirm})
			if err == nil {
				a.announce(vm)
			}
			return err
		}),
	}
	cmd.Flags().BoolVar(&keepDisk, "keep-disk", false, "keep the disk, and fit limabean into the VM as it is")
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "don't ask before erasing the disk")
	return cmd
}

// asker returns a function that asks the question, or nil if it is answered already.
func (a *app) asker(ctx context.Context, yes bool, question string) func() error {
	if yes {
		return nil
	}
	return func() error { return a.confirm(ctx, question) }
}
