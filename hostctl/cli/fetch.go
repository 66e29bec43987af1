package cli

import (
	"context"
	"fmt"

	"github.com/limabean/limabean/hostctl/cli/words"
	"github.com/limabean/limabean/hostctl/internal/vm"
	"github.com/spf13/cobra"
)

func (a *app) fetchCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "fetch NAME",
		Short: "Bring a VM's commits to the repository that it has a clone of",
		Long: `Bring the branches of a VM's clone to your repository, as limabean/NAME/BRANCH.

Nothing of the VM's is run or checked out, and none of your branches or tags moves.`,
		Example:           "  limabean fetch app\n  git diff ...limabean/app/main",
		SuggestFor:        []string{"pull", "sync"},
		Args:              takes(1, argVM),
		ValidArgsFunction: a.completeVM,
		RunE: a.withManager(func(ctx context.Context, m *vm.Manager, args []string) error {
			dir, updates, err := m.Fetch(ctx, args[0])
			a.endProgress()
			for _, u := range updates {
				fmt.Fprintln(a.out, words.Text(u))
			}
			if len(updates) > 0 {
				a.say("fetched into %s; read it before you merge or run it, as with: git diff %s", dir, words.Quote("..."+updates[0].Ref))
			} else if err == nil {
				a.say("%s has no new commits on its branches", args[0])
			}
			return err
		}),
	}
}
