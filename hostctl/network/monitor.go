package network

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/limabean/limabean/hostctl/ui"
	"github.com/limabean/limabean/hostctl/vm"
	"github.com/limabean/limabean/learn"
	"github.com/limabean/limabean/learn/api"
	"github.com/limabean/limabean/policy"
)

const (
	// viewPolls is how many of the manager's polling intervals pass between two views of a VM.
	viewPolls = 4
	// listPolls is the same for asking Lima which VMs run, which starts a process.
	listPolls = 20
	// copyInterval is the least time between two copies of a watched VM's history.
	// A long history waits for copyShare times as long as its last copy took.
	copyInterval = 30 * time.Second
	copyShare    = 100
	// maxEntries bounds the blocks of a View, and its lookups.
	maxEntries = 200
	// fetchedEntries leaves room for the rows that a search domain made, which a View leaves out.
	fetchedEntries = 2 * maxEntries
)

// View is one VM's requests and log at one moment.
type View struct {
	VM string
	// Err says why the VM can't be asked now. It is ErrNotFound once the VM is gone.
	Err      error
	Requests []Request
	// Policy is the host's file. Blocks and Lookups are the latest rows of the
	// log, the latest first. They and Gateway are set only if the log was asked for.
	Policy          *policy.File
	Blocks, Lookups []api.Entry
	Gateway         bool
}

// Monitor sends views of the named VM, or of every VM if name is empty, a few
// times a second until ctx ends. It goes on across restarts. The channel is
// closed once all its goroutines have ended.
func Monitor(ctx context.Context, m *vm.Manager, name string, withLog bool) (<-chan View, error) {
	vms, err := selectVMs(ctx, m, name)
	if err != nil {
		return nil, err
	}
	views := make(chan View)
	go func() {
		defer close(views)
		var wg sync.WaitGroup
		defer wg.Wait()
		pollers := map[string]*poller{}
		for {
			for _, v := range vms {
				if p := pollers[v.Name]; p != nil {
					p.vm.Store(&v)
					continue
				}
				p := &poller{m: m, name: v.Name, withLog: withLog}
				p.vm.Store(&v)
				pollers[v.Name] = p
				wg.Go(func() { p.run(ctx, views) })
			}
			for name, p := range pollers {
				if !slices.ContainsFunc(vms, func(v vm.VM) bool { return v.Name == name }) {
					p.vm.Store(nil)
					delete(pollers, name)
				}
			}
			if m.Pause(ctx, listPolls) != nil {
				return
			}
			if p := pollers[name]; p != nil && p.answering.Load() {
				continue // Lima has nothing to add about the one VM.
			}
			// If Lima fails for a moment, the last list is the best guess.
			if now, err := selectVMs(ctx, m, name); err == nil || errors.Is(err, ui.ErrNotFound) {
				vms = now
			}
		}
	}()
	return views, nil
}

// A poller follows one VM, so that a guest that hangs holds up no other.
type poller struct {
	m       *vm.Manager
	name    string
	withLog bool
	vm      atomic.Pointer[vm.VM] // nil once the VM is gone

	answering atomic.Bool

	last     View
	counters api.Counters // as they were when the log was last read
	digest   string
	nextCopy time.Time // when the host's copy of the history may be taken again
	uncopied bool      // the log has changed since the last one
}

func (p *poller) run(ctx context.Context, views chan<- View) {
	for {
		v := p.vm.Load()
		view := View{VM: p.name, Err: ui.ErrNotFound}
		if v != nil {
			view = p.poll(ctx, v)
		}
		p.answering.Store(view.Err == nil)
		if p.last = view; ctx.Err() != nil {
			return
		}
		select {
		case views <- view:
		case <-ctx.Done():
		}
		if v == nil || p.m.Pause(ctx, viewPolls) != nil {
			return
		}
	}
}

func (p *poller) poll(ctx context.Context, v *vm.VM) View {
	view := View{VM: p.name}
	if view.Requests, view.Err = RequestsOf(ctx, p.m, v); view.Err == nil && p.withLog {
		view.Err = p.readLog(ctx, v, &view)
	}
	return view
}

// readLog reads the log and the policy, which may be large, only when they have changed.
func (p *poller) readLog(ctx context.Context, v *vm.VM, view *View) error {
	c, err := p.m.Client(v)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, statusTimeout)
	defer cancel()
	status, err := c.Status(ctx)
	if err != nil {
		return err
	}
	view.Policy, view.Blocks, view.Lookups = p.last.Policy, p.last.Blocks, p.last.Lookups
	view.Gateway = v.Gateway
	fresh := p.last.Policy == nil || p.last.Err != nil
	if fresh || status.Digest != p.digest {
		if view.Policy, err = p.m.Policy(p.name); err != nil {
			return err
		}
		view.Policy = vm.Enforced(view.Policy, status)
	}
	if fresh || status.Counters != p.counters {
		entries, err := c.Latest(ctx, fetchedEntries)
		if err != nil {
			return err
		}
		entries, p.uncopied = learn.ByAttempt(entries), true
		view.Blocks = latest(slices.DeleteFunc(learn.Blocked(entries), func(e api.Entry) bool {
			return e.Name == string(learn.ProbeName) || e.Reason == policy.SearchSuffix
		}))
		view.Lookups = latest(slices.DeleteFunc(entries, func(e api.Entry) bool { return e.Blocked > 0 }))
	}
	// A gateway's history is on the host already.
	if start := time.Now(); p.uncopied && !v.Gateway && start.After(p.nextCopy) {
		_, err := p.m.CopyHistory(ctx, v) // A failure is tried again, and network log would note it.
		p.nextCopy, p.uncopied = time.Now().Add(max(copyInterval, copyShare*time.Since(start))), err != nil
	}
	p.counters, p.digest = status.Counters, status.Digest
	return nil
}

func latest(entries []api.Entry) []api.Entry {
	slices.SortStableFunc(entries, func(a, b api.Entry) int { return b.Last.Compare(a.Last) })
	return slices.Clone(entries[:min(len(entries), maxEntries)])
}

// Changes picks out what is new in each View.
type Changes struct {
	states map[string]map[string]api.RequestState
}

// Requests returns the requests that have come or changed their state since the
// VM's last view. Of its first view it returns the pending ones.
func (c *Changes) Requests(view View) (changed []Request) {
	if view.Err != nil {
		return nil
	}
	if c.states == nil {
		c.states = map[string]map[string]api.RequestState{}
	}
	before, now := c.states[view.VM], map[string]api.RequestState{}
	for _, r := range view.Requests {
		if now[r.Label()] = r.State; before[r.Label()] != r.State && (before != nil || r.State == api.RequestPending) {
			changed = append(changed, r)
		}
	}
	c.states[view.VM] = now
	return changed
}
