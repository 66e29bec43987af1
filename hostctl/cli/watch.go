package cli

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/limabean/limabean/hostctl/cli/internal/watch"
	"github.com/limabean/limabean/hostctl/internal/network"
	"github.com/limabean/limabean/hostctl/internal/vm"
	"github.com/limabean/limabean/learn"
	"github.com/spf13/cobra"
)

func (a *app) watchCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "watch [NAME]",
		Short: "See and answer the requests and blocks of a VM, or of all, as they come",
		Long: `See the requests and blocks of a VM, or of all, as they come. One key allows the
selected row, allows it for an hour, or declines it. Without a terminal, print lines.`,
		Example:           "  limabean watch\n  limabean watch agent",
		SuggestFor:        []string{"top", "monitor"},
		Args:              takes(1),
		ValidArgsFunction: a.completeVM,
		RunE: a.withManager(func(ctx context.Context, m *vm.Manager, args []string) error {
			if isTerminal(a.in) && takesEscapes(a.out) {
				return watch.Run(ctx, m, optionalName(args), a.in, a.out)
			}
			return a.followViews(ctx, m, optionalName(args), true, a.viewPrinter())
		}),
	}
}

// viewPrinter returns a function that prints a line for each new request, answer and block.
func (a *app) viewPrinter() func(network.View) error {
	printRequests := a.requestPrinter(false)
	counts := map[string]map[string]uint64{}
	return func(view network.View) error {
		if view.Err != nil {
			return nil
		}
		err := printRequests(view)
		before, now := counts[view.VM], map[string]uint64{}
		for _, e := range slices.Backward(view.Blocks) {
			name := learn.Label(e)
			key := name + " " + string(e.Kind)
			if now[key] = e.Blocked; e.Blocked != before[key] && err == nil {
				_, err = fmt.Fprintf(a.out, "%s  %s  blocked  %s  %s  x%d\n", e.Last.Local().Format(time.TimeOnly), view.VM, name, e.Reason, e.Blocked)
			}
		}
		counts[view.VM] = now
		return err
	}
}
