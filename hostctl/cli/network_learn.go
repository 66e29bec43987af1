package cli

import (
	"context"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/limabean/limabean/hostctl/network"
	"github.com/limabean/limabean/hostctl/spec"
	"github.com/limabean/limabean/hostctl/vm"
	"github.com/limabean/limabean/learn"
)

func (a *App) learnCommand() *cobra.Command {
	var o network.FinishOptions
	var done, asJSON bool
	cmd := &cobra.Command{
		Use:   "learn NAME",
		Short: "Record what a VM uses, then make that its allowlist",
		Long: `Open a VM's network and record what it looks up. With --done, add those domains to
its allow rules and put them in force. Learn only from work that you trust.`,
		Example: `  limabean network learn scout
  limabean ssh scout 'make deps test'
  limabean network learn scout --done --dry-run
  limabean network learn scout --done`,
		Args:              Takes(1, ArgVM),
		ValidArgsFunction: a.CompleteVM,
		PreRunE: func(cmd *cobra.Command, _ []string) error {
			if !done && (o.Exact || o.DryRun || asJSON) {
				return UsageError(cmd, "--exact, --dry-run and --json go with --done")
			}
			return nil
		},
		RunE: a.WithManager(func(ctx context.Context, m *vm.Manager, args []string) error {
			if done {
				return a.finishLearning(ctx, m, args[0], o, asJSON)
			}
			err := a.printChange(network.Learn(ctx, m, args[0]))
			if err == nil {
				a.Say("do the work in the VM, then run: %s --done", spec.NetworkCommand("learn", args[0]))
			}
			return err
		}),
	}
	cmd.Flags().BoolVar(&done, "done", false, "stop learning, and allow what was used")
	cmd.Flags().BoolVar(&o.Exact, "exact", false, "keep names as looked up, not as their registered domains")
	cmd.Flags().BoolVar(&o.DryRun, "dry-run", false, "only print what would be added")
	JSONFlag(cmd, &asJSON)
	return cmd
}

func (a *App) finishLearning(ctx context.Context, m *vm.Manager, name string, o network.FinishOptions, asJSON bool) error {
	proposal, change, err := network.FinishLearning(ctx, m, name, o)
	a.EndProgress()
	if err != nil && change.Policy == nil {
		return err
	}
	if printErr := a.printProposal(proposal, asJSON); err == nil {
		err = printErr
	}
	if o.DryRun {
		a.Say("dry run: %s is still learning", name)
		return err
	}
	return a.printOutcome(change, err)
}

func (a *App) printProposal(p learn.Proposal, asJSON bool) error {
	if asJSON {
		return a.PrintJSON(usesOf(p))
	}
	if len(p.Added) == 0 {
		a.Say("nothing new was learned")
		return nil
	}
	rows := [][]string{{"DOMAIN", "LOOKUPS"}}
	for _, u := range p.Added {
		rows = append(rows, []string{u.Rule.Target.String(), strconv.FormatUint(u.Count, 10)})
	}
	return a.PrintTable(rows)
}

// use is a target in JSON, with the number of lookups or connections that led to it.
type use struct {
	Target string `json:"target"`
	Count  uint64 `json:"count"`
}

// usesOf returns the added rules, and the addresses that were dialled without a lookup.
func usesOf(p learn.Proposal) map[string][]use {
	rules, addresses := []use{}, []use{}
	for _, a := range p.Added {
		rules = append(rules, use{a.Rule.Target.String(), a.Count})
	}
	for _, r := range p.Refused {
		if r.Rule.Prefix.IsValid() && !r.Rule.Deny {
			addresses = append(addresses, use{r.Rule.Target.String(), r.Count})
		}
	}
	return map[string][]use{"rules": rules, "addresses": addresses}
}
