package agent

import (
	"cmp"
	"context"
	_ "embed"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/spf13/cobra"

	"github.com/limabean/limabean/hostctl/cli"
	"github.com/limabean/limabean/hostctl/internal/hostpath"
	"github.com/limabean/limabean/hostctl/internal/workspace"
	"github.com/limabean/limabean/hostctl/project"
	"github.com/limabean/limabean/hostctl/store"
	"github.com/limabean/limabean/hostctl/ui"
	"github.com/limabean/limabean/hostctl/vm"
)

//go:embed sync.sh
var syncFunctions string

func syncCommand(a *cli.App) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "sync [NAME]",
		Short: "Send your branches, the project's copy: files and your agent settings to a VM",
		Long: `Send to a VM your branches, as host/BRANCH, the files that .limabean.yaml lists
under copy:, and these agent settings:

` + ui.Bullets(settingsList()) + `

No login, history, hook, variable or MCP entry goes in. None of the VM's branches
moves, and a file that was changed there stays as it is. limabean agent does this
first. Without NAME, it is this project's VM.`,
		Example:    "  limabean sync\n  limabean ssh . git merge host/main",
		SuggestFor: []string{"push", "copy"},
	}
	onVM(a, cmd, func(ctx context.Context, m *vm.Manager, v *vm.VM) error {
		if err := v.Usable(); err != nil {
			return err
		}
		s, err := connect(ctx, v.Name)
		if err != nil {
			return err
		}
		defer s.Close()
		sent, err := send(ctx, m, v, s, true)
		a.EndProgress()
		m.Notes(sent.leftOut...)
		for _, u := range sent.branches {
			fmt.Fprintln(a.Out, u)
		}
		for _, line := range sent.files {
			fmt.Fprintln(a.Out, ui.OneLine(line))
		}
		if len(sent.branches)+len(sent.files) == 0 && err == nil {
			a.Say("there is nothing new to send to %s", v.Name)
		}
		return err
	})
	return cmd
}

// synced is what a sync did.
type synced struct {
	branches []workspace.Update
	// files has a line for each file that was sent or removed, and leftOut a note for each that can't be sent.
	files, leftOut []string
	// news says that the files on this computer differ from those of the last sync.
	news bool
}

// send brings a running VM up to date. Agent settings go in if
// the person has asked for a sync, or has said yes to their list.
func send(ctx context.Context, m *vm.Manager, v *vm.VM, s *workspace.Session, asked bool) (sent synced, err error) {
	approved, err := store.LoadApproval(m.Store.VMApproval(v.Name))
	if err != nil {
		return sent, err
	}
	approved = cmp.Or(approved, new(store.Approval))
	m.Progress("Syncing %s", v.Name)
	var found parcel
	var clone string
	if repo, ok := v.Workspace(); ok {
		if clone = repo.GuestDir(); hostpath.Same(approved.Dir, repo.Dir) {
			found.addCopies(repo.Dir, approved.Copy)
			if p, err := project.Read(filepath.Join(repo.Dir, project.FileName)); asked && err == nil && !slices.Equal(p.Copy, approved.Copy) {
				m.Note("`copy:` has changed in %s; to put that into effect: limabean up", p.Source)
			}
		}
		if sent.branches, err = repo.Send(ctx, s); err != nil {
			err = fmt.Errorf("sending your branches: %w", err)
		}
	}
	if asked || approved.AgentSettings {
		found.addSettings()
	}
	sent.leftOut = found.leftOut
	err = cmp.Or(err, found.deliver(s, m.Reporter, v.Name, clone, &sent))
	return sent, err
}
