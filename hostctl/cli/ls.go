package cli

import (
	"context"
	"fmt"
	"math"
	"strconv"

	"github.com/limabean/limabean/hostctl/internal/vm"
	"github.com/spf13/cobra"
)

func (a *app) lsCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:     "ls",
		Aliases: []string{"list"},
		Short:   "List the VMs",
		Example: "  limabean ls\n  limabean ls --json",
		Args:    takes(0),
		RunE: a.withManager(func(ctx context.Context, m *vm.Manager, _ []string) error {
			vms, err := m.List(ctx)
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
			for _, v := range vms {
				rows = append(rows, []string{v.Name, v.Status, strconv.Itoa(v.CPUs), gib(v.Memory), gib(v.Disk), v.Network})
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
