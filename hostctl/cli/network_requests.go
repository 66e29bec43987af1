package cli

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"github.com/limabean/limabean/hostctl/cli/words"
	"github.com/limabean/limabean/hostctl/internal/network"
	"github.com/limabean/limabean/hostctl/internal/rules"
	"github.com/limabean/limabean/hostctl/internal/vm"
	"github.com/limabean/limabean/learn/api"
	"github.com/spf13/cobra"
)

func (a *app) requestsCommand() *cobra.Command {
	var asJSON, follow bool
	cmd := &cobra.Command{
		Use:   "requests [NAME]",
		Short: "List what the agent in a VM, or in any, has asked for",
		Long: `List what the agent in a VM, or in any running VM, has asked for with limabean ask.
Answer with network allow or network decline. A reason is the VM's own text.`,
		Example:           "  limabean network requests agent\n  limabean network requests --follow --json",
		Args:              takes(1),
		ValidArgsFunction: a.completeVM,
		RunE: a.withManager(func(ctx context.Context, m *vm.Manager, args []string) error {
			if follow {
				return a.followViews(ctx, m, optionalName(args), false, a.requestPrinter(asJSON))
			}
			requests, err := network.Requests(ctx, m, optionalName(args))
			switch {
			case err != nil:
				return err
			case asJSON:
				return a.printJSON(requests)
			}
			return a.printRequests(requests)
		}),
	}
	cmd.Flags().BoolVarP(&follow, "follow", "f", false, "print the pending requests, then each new one and each answer, until interrupted")
	jsonFlag(cmd, &asJSON)
	return cmd
}

// optionalName returns the VM that args name, or "" for all.
func optionalName(args []string) string { return strings.Join(args, "") }

func (a *app) printRequests(requests []network.Request) error {
	if len(requests) == 0 {
		a.say("there are no requests")
		return nil
	}
	rows := [][]string{{"VM", "TARGET", "STATE", "COUNT", "LAST", "REASON"}}
	for _, r := range requests {
		rows = append(rows, []string{r.VM, r.Target, string(r.State), fmt.Sprint(r.Count), r.Last.Local().Format(time.Stamp), words.OneLine(r.Reason)})
	}
	if requests[0].State == api.RequestPending {
		defer a.say("answer with limabean watch, or with limabean network allow or decline")
	}
	return a.printTable(rows)
}

// requestPrinter returns a function that prints a line for each request that a view brings or answers.
func (a *app) requestPrinter(asJSON bool) func(network.View) error {
	var changes network.Changes
	return func(view network.View) (err error) {
		for _, r := range changes.Requests(view) {
			if asJSON {
				err = json.NewEncoder(a.out).Encode(r)
			} else {
				_, err = fmt.Fprintln(a.out, time.Now().Format(time.TimeOnly)+"  "+words.Text(r))
			}
		}
		return err
	}
}

// followViews calls each for every view until an interrupt, and says when a VM goes or comes back.
func (a *app) followViews(ctx context.Context, m *vm.Manager, name string, withLog bool, each func(network.View) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	views, err := network.Monitor(ctx, m, name, withLog)
	if err != nil {
		return err
	}
	away := map[string]bool{}
	for view := range views {
		if view.Err != nil && !away[view.VM] {
			a.say("waiting for %s: %s", view.VM, view.Err)
		} else if view.Err == nil && away[view.VM] {
			a.say("%s is back", view.VM)
		}
		if away[view.VM] = view.Err != nil; err == nil {
			err = each(view)
		}
		if err != nil {
			cancel()
		}
	}
	return err
}

func (a *app) declineCommand() *cobra.Command {
	var message string
	cmd := &cobra.Command{
		Use:   "decline NAME X...",
		Short: "Answer a VM's request with no",
		Long: `Answer a VM's requests for domains, addresses or presets with no. The rules stay as
they are; network deny blocks something for good.`,
		Example:           "  limabean network decline agent pastebin.com --message='use the repository'",
		SuggestFor:        []string{"reject", "refuse"},
		Args:              takes(many, argVM, argTargets),
		ValidArgsFunction: a.completeVMThenRequests,
		RunE: a.withManager(func(ctx context.Context, m *vm.Manager, args []string) error {
			list, err := rules.ParseList(args[1:])
			if err != nil {
				return err
			}
			read, err := network.Decline(ctx, m, args[0], list.Targets, message)
			if err == nil && read {
				a.say("%s has the answer", args[0])
			} else if err == nil {
				a.say("%s gets the answer at its next start", args[0])
			}
			return err
		}),
	}
	cmd.Flags().StringVarP(&message, "message", "m", "", "tell the agent this `TEXT`")
	return cmd
}

// completeVMThenRequests completes a VM's name, and after it what is pending there.
func (a *app) completeVMThenRequests(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
	m, err := a.manager()
	if err != nil || len(args) == 0 {
		return a.completeVM(cmd, args, typed)
	}
	var targets []string
	requests, _ := network.Requests(cmd.Context(), m, args[0])
	for _, r := range requests {
		if r.State == api.RequestPending && r.Target != api.InvalidName {
			targets = append(targets, r.Target)
		}
	}
	return startingWith(typed, targets), cobra.ShellCompDirectiveNoFileComp
}
