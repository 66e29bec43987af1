package cli

import (
	"context"
	"fmt"
	"math"
	"slices"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/limabean/limabean/hostctl/network"
	"github.com/limabean/limabean/hostctl/vm"
)

func (a *App) lsCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:     "ls",
		Aliases: []string{"list"},
		Short:   "List the VMs",
		Example: "  limabean ls\n  limabean ls --json",
		Args:    Takes(0),
		RunE: a.WithManager(func(ctx context.Context, m *vm.Manager, _ []string) error {
			vms, err := m.List(ctx)
			if err != nil {
				return err
			}
			listed := make([]listedVM, len(vms))
			for i, s := range network.States(ctx, m, vms) {
				vms[i].Network, vms[i].Mode = s.Summary, s.Mode
				listed[i] = listedVM{vms[i], s.Locked, max(0, s.Status.Pending), s.Error, s}
			}
			if asJSON {
				return a.PrintJSON(listed)
			}
			return a.printVMs(listed)
		}),
	}
	JSONFlag(cmd, &asJSON)
	return cmd
}

type listedVM struct {
	vm.VM
	// Locked is null where the policy can't be read and no service tells.
	Locked  *bool  `json:"locked"`
	Pending int    `json:"pending_requests"`
	Error   string `json:"error,omitempty"`

	state network.State
}

func (a *App) printVMs(vms []listedVM) error {
	if len(vms) == 0 {
		a.Say(noVMs)
		return nil
	}
	rows := [][]string{{"NAME", "STATUS", "CPUS", "MEMORY", "DISK", "NETWORK"}}
	for _, v := range vms {
		rows = append(rows, []string{v.Name, v.Status, strconv.Itoa(v.CPUs), gib(v.Memory), gib(v.Disk), v.Network})
	}
	if slices.ContainsFunc(vms, func(v listedVM) bool { return v.Pending > 0 }) {
		rows[0] = append(rows[0], "REQUESTS")
		for i, v := range vms {
			rows[i+1] = append(rows[i+1], fmt.Sprintf("%d pending", v.Pending))
		}
		defer a.Say("answer the requests with: limabean watch")
	}
	err := a.PrintTable(rows)
	for _, v := range vms {
		if v.Error != "" {
			a.noteState(v.Name, v.state)
		}
	}
	return err
}

const noVMs = "there are no VMs; to run an agent in one, in your project's folder: limabean agent claude\nor make one by hand: limabean up agent --allow github --locked"

func gib(bytes int64) string {
	return fmt.Sprintf("%gGiB", math.Round(float64(bytes)/(1<<30)*100)/100)
}
