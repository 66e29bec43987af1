package agent

import (
	"context"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/limabean/limabean/hostctl/cli"
	"github.com/limabean/limabean/hostctl/internal/workspace"
	"github.com/limabean/limabean/hostctl/ui"
	"github.com/limabean/limabean/hostctl/vm"
)

func fetchCommand(a *cli.App) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "fetch [NAME]",
		Short: "Bring a VM's work to the repository that it has a clone of",
		Long: `Bring all of the work in a VM's clone to your repository:

  limabean/NAME/BRANCH              each branch
  limabean/NAME+uncommitted/BRANCH  each worktree's uncommitted files, as a commit
  limabean/NAME+detached/FOLDER     commits that are on no branch
  limabean/NAME+left/COMMIT         such commits that a checkout left behind
  limabean/NAME+stash/COMMIT        each stash

The same goes for submodules, and LFS content comes too. What an earlier fetch
brought is never lost: it moves to refs/limabean/NAME+earlier/ if need be.

Nothing of the VM's is run or checked out, and none of your branches or tags moves.
A stopped VM is started. Without NAME, it is this project's VM.`,
		Example:    "  limabean fetch\n  git diff ...limabean/app/main\n  git diff ...limabean/app+uncommitted/main",
		SuggestFor: []string{"pull"},
	}
	onVM(a, cmd, func(ctx context.Context, m *vm.Manager, v *vm.VM) error {
		name := v.Name
		if _, err := v.Definition(); err != nil {
			return err
		}
		repo, ok := v.Workspace()
		if !ok {
			return ui.Conflict("%s has no clone to fetch from", name).Hint("give it one with: limabean set %s --clone DIR", name)
		}
		if !v.Running {
			a.Say("%s is stopped; starting it", name)
		}
		return m.Visit(ctx, v, func() error {
			m.Progress("Fetching from %s", name)
			got, err := repo.Fetch(ctx, name)
			a.EndProgress()
			if len(got.Updates)+got.LFSFiles == 0 && err == nil {
				a.Say("%s has no new commits and no new changes", name)
			}
			reportFetched(a, repo, got)
			return err
		})
	})
	return cmd
}

func reportFetched(a *cli.App, repo workspace.Repo, got workspace.Fetched) {
	for _, u := range got.Updates {
		fmt.Fprintln(a.Out, u)
	}
	if got.LFSFiles > 0 {
		a.Say("LFS files whose content was fetched: %d", got.LFSFiles)
	}
	if len(got.Updates) == 0 {
		return
	}
	// Uncommitted files come on top of their branch, so their diff shows the most.
	u := got.Updates[max(0, slices.IndexFunc(got.Updates, func(u workspace.Update) bool { return u.Uncommitted() && u.Submodule == "" }))]
	git := "git"
	if u.Submodule != "" {
		git += " -C " + ui.Quote(u.Submodule)
	}
	a.Say("fetched into %s; read it before you merge or run it, as with: %s diff %s", repo.Dir, git, ui.Quote("..."+u.Ref))
}
