package watch

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/limabean/limabean/hostctl/cli"
	"github.com/limabean/limabean/hostctl/network"
	"github.com/limabean/limabean/hostctl/ui"
	"github.com/limabean/limabean/hostctl/vm"
	"github.com/limabean/limabean/learn"
)

// Commands returns watch.
func Commands(a *cli.App) []*cobra.Command { return []*cobra.Command{watchCommand(a)} }

func watchCommand(a *cli.App) *cobra.Command {
	return &cobra.Command{
		Use:   "watch [NAME]",
		Short: "See and answer the requests and blocks of a VM, or of all, as they come",
		Long: `See the requests and blocks of a VM, or of all, as they come. One key allows the
selected row, allows it for an hour, or declines it. Without a terminal, print lines.`,
		Example:           "  limabean watch\n  limabean watch agent",
		SuggestFor:        []string{"top", "monitor"},
		Args:              cli.Takes(1),
		ValidArgsFunction: a.CompleteVM,
		RunE: a.WithManager(func(ctx context.Context, m *vm.Manager, args []string) error {
			if ui.IsTerminal(a.In) && ui.TakesEscapes(a.Out) {
				return Run(ctx, m, cli.OptionalName(args), a.In, a.Out)
			}
			return a.FollowViews(ctx, m, cli.OptionalName(args), true, viewPrinter(a))
		}),
	}
}

// viewPrinter returns a function that prints a line for each new request, answer and block.
func viewPrinter(a *cli.App) func(network.View) error {
	printRequests := a.RequestPrinter(false)
	counts := map[string]map[string]uint64{}
	states := map[string]*vmState{}
	return func(view network.View) error {
		if view.Err != nil {
			return nil
		}
		err := printRequests(view)
		state := cmp.Or(states[view.VM], new(vmState))
		states[view.VM] = state
		state.follow(view)
		before, now := counts[view.VM], map[string]uint64{}
		for _, e := range slices.Backward(view.Blocks) {
			name := learn.Label(e)
			key := name + " " + string(e.Kind) + e.Protocol
			if now[key] = e.Blocked; e.Blocked != before[key] && err == nil {
				_, err = fmt.Fprintf(a.Out, "%s  %s  blocked  %s  %s  x%d\n", e.Last.Local().Format(time.TimeOnly), view.VM, name, state.verdict(e), e.Blocked)
			}
		}
		counts[view.VM] = now
		return err
	}
}
