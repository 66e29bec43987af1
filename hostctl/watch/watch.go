// Package watch is the live terminal view of VMs' requests, blocks and lookups.
//
// Its keys widen a sandbox, and a guest chooses the rows. So the selection is a
// row and not a position, rows never change places, and a key applies only the
// rule that the screen shows in full.
package watch

import (
	"context"
	"fmt"
	"io"
	"runtime"
	"time"

	tea "charm.land/bubbletea/v2"

	"github.com/limabean/limabean/hostctl/lima"
	"github.com/limabean/limabean/hostctl/network"
	"github.com/limabean/limabean/hostctl/vm"
	"github.com/limabean/limabean/learn/api"
)

// Run shows the named VM, or all if name is empty, until the person quits or ctx ends.
func Run(ctx context.Context, m *vm.Manager, name string, in io.Reader, out io.Writer) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	views, err := network.Monitor(ctx, m, name, true)
	if err != nil {
		return err
	}
	screen := &model{ctx: ctx, manager: *m, views: views, single: name != "", vms: map[string]*vmState{}}
	_, err = tea.NewProgram(screen, tea.WithContext(ctx), tea.WithInput(in), tea.WithOutput(out), tea.WithoutSignalHandler()).Run()
	if ctx.Err() != nil {
		err = nil // An interrupt is one way to quit.
	}
	cancel()
	for range views { // Wait for the monitor to end.
	}
	return err
}

// alertGap is the least time between two alerts, so that a guest can't ring without end.
const alertGap = 3 * time.Second

type model struct {
	ctx     context.Context
	manager vm.Manager
	views   <-chan network.View
	single  bool // Only one VM is watched, so rows leave its name out.

	vms     map[string]*vmState
	rows    []*row // in the order of the screen
	changes network.Changes

	selected *row // or nil
	chosen   bool // Something has been selected before.
	offer    offer
	lookups  bool    // The lookups are shown.
	draft    *string // the message of a decline, while it is typed
	busy     bool    // An answer is on its way.
	outcome  string

	unannounced []network.Request
	lastAlert   time.Time

	width, height, scroll int
}

// outcome is the message that ends an answer.
type outcome string

func (s *model) Init() tea.Cmd { return s.nextView }

func (s *model) nextView() tea.Msg {
	if view, ok := <-s.views; ok {
		return view
	}
	return nil
}

func (s *model) Update(msg tea.Msg) (tea.Model, tea.Cmd) {
	switch msg := msg.(type) {
	case tea.WindowSizeMsg:
		s.width, s.height = msg.Width, msg.Height
	case network.View:
		s.merge(msg)
		return s, tea.Batch(s.nextView, s.alert(msg))
	case outcome:
		s.busy, s.outcome = false, string(msg)
	case tea.PasteMsg:
		s.typeText(msg.Content)
	case tea.KeyPressMsg:
		if s.draft != nil && msg.String() != "ctrl+c" {
			return s, s.editDraft(msg)
		}
		return s, s.press(msg.String())
	}
	return s, nil
}

// alert rings the bell and notifies the desktop of new requests.
func (s *model) alert(view network.View) tea.Cmd {
	for _, r := range s.changes.Requests(view) {
		if r.State == api.RequestPending {
			s.unannounced = append(s.unannounced, r)
		}
	}
	if len(s.unannounced) == 0 || time.Since(s.lastAlert) < alertGap {
		return nil
	}
	// The reason is left out: a notification may render markup, and it looks like limabean's own words.
	text := s.unannounced[0].VM + " asks for " + s.unannounced[0].Label()
	if more := len(s.unannounced) - 1; more > 0 {
		text += fmt.Sprintf(", and %d more", more)
	}
	s.unannounced, s.lastAlert = nil, time.Now()
	return tea.Batch(tea.Raw("\a"), func() tea.Msg {
		notify(s.ctx, text)
		return nil
	})
}

// notify raises a desktop notification, if this computer has a way to.
func notify(ctx context.Context, text string) {
	ctx, cancel := context.WithTimeout(ctx, alertGap)
	defer cancel()
	argv := []string{"notify-send", "--", "limabean", text}
	if runtime.GOOS == "darwin" {
		argv = []string{"osascript", "-e", "on run argv", "-e", `display notification (item 1 of argv) with title "limabean"`, "-e", "end run", text}
	}
	_ = lima.HostCommand(ctx, argv[0], argv[1:]...).Run()
}
