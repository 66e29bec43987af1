package agent

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/limabean/limabean/hostctl/cli"
	"github.com/limabean/limabean/hostctl/ui"
	"github.com/limabean/limabean/hostctl/vm"
)

func fetchCommand(a *cli.App) *cobra.Command {
	return &cobra.Command{
		Use:   "fetch NAME",
		Short: "Bring a VM's commits to the repository that it has a clone of",
		Long: `Bring the branches of a VM's clone to your repository, as limabean/NAME/BRANCH.

Nothing of the VM's is run or checked out, and none of your branches or tags moves.`,
		Example:           "  limabean fetch app\n  git diff ...limabean/app/main",
		SuggestFor:        []string{"pull", "sync"},
		Args:              cli.Takes(1, cli.ArgVM),
		ValidArgsFunction: a.CompleteVM,
		RunE: a.WithManager(func(ctx context.Context, m *vm.Manager, args []string) error {
			v, err := m.FindUsable(ctx, args[0])
			if err != nil {
				return err
			}
			repo, ok := v.Workspace()
			if !ok {
				return ui.Conflict("%s has no clone to fetch from", v.Name).Hint("give it one with: limabean set %s --clone DIR", v.Name)
			}
			m.Progress("Fetching from %s", v.Name)
			updates, err := repo.Fetch(ctx, v.Name)
			a.EndProgress()
			for _, u := range updates {
				fmt.Fprintln(a.Out, u)
			}
			if len(updates) > 0 {
				a.Say("fetched into %s; read it before you merge or run it, as with: git diff %s", repo.Dir, ui.Quote("..."+updates[0].Ref))
			} else if err == nil {
				a.Say("%s has no new commits on its branches", args[0])
			}
			return err
		}),
	}
}
