package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/limabean/limabean/hostctl/network"
	"github.com/limabean/limabean/hostctl/spec"
	"github.com/limabean/limabean/hostctl/ui"
	"github.com/limabean/limabean/hostctl/vm"
	"github.com/limabean/limabean/learn/api"
)

func (a *App) requestsCommand() *cobra.Command {
	var asJSON, follow bool
	cmd := &cobra.Command{
		Use:   "requests [NAME]",
		Short: "List what the agent in a VM, or in any, has asked for",
		Long: `List what the agent in a VM, or in any running VM, has asked for with limabean ask.
Answer with network allow or network decline. A reason is the VM's own text.`,
		Example:           "  limabean network requests agent\n  limabean network requests --follow --json",
		Args:              Takes(1),
		ValidArgsFunction: a.CompleteVM,
		RunE: a.WithManager(func(ctx context.Context, m *vm.Manager, args []string) error {
			if follow {
				return a.FollowViews(ctx, m, OptionalName(args), false, a.RequestPrinter(asJSON))
			}
			requests, err := network.Requests(ctx, m, OptionalName(args))
			switch {
			case err != nil:
				return err
			case asJSON:
				return a.PrintJSON(requests)
			}
			return a.printRequests(OptionalName(args), requests)
		}),
	}
	cmd.Flags().BoolVarP(&follow, "follow", "f", false, "print the pending requests, then each new one and each answer, until interrupted")
	JSONFlag(cmd, &asJSON)
	return cmd
}

// OptionalName returns the VM that args name, or "" for all.
func OptionalName(args []string) string { return strings.Join(args, "") }

func (a *App) printRequests(name string, requests []network.Request) error {
	if len(requests) == 0 {
		a.Say("there are no requests in %s", cmp.Or(name, "any running VM"))
		return nil
	}
	rows := [][]string{{"VM", "TARGET", "STATE", "COUNT", "LAST", "REASON"}}
	var commands []string
	for _, r := range requests {
		target := r.Label()
		if r.PrivateAddress.IsValid() {
			target += fmt.Sprintf(" (private: %s)", r.PrivateAddress)
		}
		rows = append(rows, []string{r.VM, target, string(r.State), fmt.Sprint(r.Count), r.Last.Local().Format(time.Stamp), ui.OneLine(r.Reason)})
		if r.State == api.RequestPending && r.Command() != "" && len(commands) < maxAnswers {
			commands = append(commands, r.Command())
		}
	}
	if requests[0].State == api.RequestPending {
		defer a.Say("answer with limabean watch, with limabean network decline, or with the narrowest rule:\n%s", strings.Join(commands, "\n"))
	}
	return a.PrintTable(rows)
}

// maxAnswers is how many commands follow the list of requests.
const maxAnswers = 10

// RequestPrinter returns a function that prints a line for each request that a view brings or answers.
func (a *App) RequestPrinter(asJSON bool) func(network.View) error {
	var changes network.Changes
	return func(view network.View) (err error) {
		for _, r := range changes.Requests(view) {
			if asJSON {
				err = json.NewEncoder(a.Out).Encode(r)
			} else {
				_, err = fmt.Fprintln(a.Out, time.Now().Format(time.TimeOnly)+"  "+r.String())
			}
		}
		return err
	}
}

// FollowViews calls each for every view until an interrupt, and says when a VM goes or comes back.
func (a *App) FollowViews(ctx context.Context, m *vm.Manager, name string, withLog bool, each func(network.View) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	views, err := network.Monitor(ctx, m, name, withLog)
	if err != nil {
		return err
	}
	away := map[string]bool{}
	for view := range views {
		if view.Err != nil && !away[view.VM] {
			a.Say("waiting for %s: %s", view.VM, view.Err)
		} else if view.Err == nil && away[view.VM] {
			a.Say("%s is back", view.VM)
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

func (a *App) declineCommand() *cobra.Command {
	var message string
	cmd := &cobra.Command{
		Use:   "decline NAME X...",
		Short: "Answer a VM's request with no",
		Long: `Answer a VM's requests for domains, addresses or presets with no. The rules stay as
they are; network deny blocks something for good.`,
		Example:           "  limabean network decline agent pastebin.com --message='use the repository'",
		SuggestFor:        []string{"reject", "refuse"},
		Args:              Takes(Many, ArgVM, argTargets),
		ValidArgsFunction: a.completeVMThenRequests,
		RunE: a.WithManager(func(ctx context.Context, m *vm.Manager, args []string) error {
			list, err := spec.ParseList(spec.Allow, args[1:])
			if err != nil {
				return err
			}
			read, err := network.Decline(ctx, m, args[0], spec.Targets(list.Rules), message)
			if err == nil && read {
				a.Say("%s has the answer", args[0])
			} else if err == nil {
				a.Say("%s gets the answer at its next start", args[0])
			}
			return err
		}),
	}
	cmd.Flags().StringVarP(&message, "message", "m", "", "tell the agent this `TEXT`")
	return cmd
}

// completeVMThenRequests completes a VM's name, and after it what is pending there.
func (a *App) completeVMThenRequests(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
	m, err := a.Manager()
	if err != nil || len(args) == 0 {
		return a.CompleteVM(cmd, args, typed)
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
