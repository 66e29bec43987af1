package cli

import (
	"cmp"
	"context"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/limabean/limabean/hostctl/network"
	"github.com/limabean/limabean/hostctl/spec"
	"github.com/limabean/limabean/hostctl/ui"
	"github.com/limabean/limabean/hostctl/vm"
	"github.com/limabean/limabean/learn"
	"github.com/limabean/limabean/learn/api"
	"github.com/limabean/limabean/policy"
)

type learnOptions struct {
	learn.Options
	done, cancel, dryRun, asJSON bool
	except                       []string
}

func (a *App) learnCommand() *cobra.Command {
	var o learnOptions
	cmd := &cobra.Command{
		Use:   "learn NAME",
		Short: "Record what a VM uses, then make that its allowlist",
		Long: `Open a VM's network and record what it uses. With --done, add those domains to its
rules and put them in force, and list whatever it used that they would block.
Learn only from work that you trust.`,
		Example: `  limabean network learn scout
  limabean ssh scout 'make deps test'
  limabean network learn scout --done --dry-run
  limabean network learn scout --done --except telemetry.example.com`,
		Args:              Takes(1, ArgVM),
		ValidArgsFunction: a.CompleteVM,
		PreRunE: func(cmd *cobra.Command, _ []string) error {
			switch {
			case o.done && o.cancel:
				return UsageError(cmd, "give --done or --cancel, not both")
			case !o.done && (o.Exact || o.Read || o.dryRun || o.asJSON || o.except != nil):
				return UsageError(cmd, "--exact, --except, --read, --dry-run and --json go with --done")
			}
			return o.parseExcept()
		},
		RunE: a.WithManager(func(ctx context.Context, m *vm.Manager, args []string) error {
			switch {
			case o.done:
				return a.finishLearning(ctx, m, args[0], o)
			case o.cancel:
				return a.printChange(network.CancelLearning(ctx, m, args[0]))
			}
			err := a.printChange(network.Learn(ctx, m, args[0]))
			if err == nil {
				a.Say("do the work in the VM, then run: %s --done", spec.NetworkCommand("learn", args[0]))
			}
			return err
		}),
	}
	f := cmd.Flags()
	f.SortFlags = false
	f.BoolVar(&o.done, "done", false, "stop learning, and allow what was used")
	f.BoolVar(&o.cancel, "cancel", false, "stop learning, and add nothing")
	f.BoolVar(&o.Read, "read", false, "allow only downloads from those domains; needs the gateway")
	f.BoolVar(&o.Exact, "exact", false, "keep names as looked up, not as their registered domains")
	f.StringArrayVar(&o.except, "except", nil, "add no rule for `DOMAIN` or its subdomains (repeatable)")
	f.BoolVar(&o.dryRun, "dry-run", false, "only print what would be added")
	JSONFlag(cmd, &o.asJSON)
	return cmd
}

func (o *learnOptions) parseExcept() error {
	list, err := spec.PolicyFlags{Deny: o.except}.List()
	for _, r := range list.Rules {
		if r.Target != (policy.Target{Name: r.Name}) || r.IsPattern() {
			return ui.Usage("--except takes a domain, without a port or a star, and not %s", r.Target)
		}
		o.Except = append(o.Except, r.Name)
	}
	return err
}

func (a *App) finishLearning(ctx context.Context, m *vm.Manager, name string, o learnOptions) error {
	proposal, change, err := network.FinishLearning(ctx, m, name, o.Options, o.dryRun)
	a.EndProgress()
	if err != nil && change.Policy == nil {
		return err
	}
	if o.asJSON {
		err = cmp.Or(err, a.PrintJSON(proposalJSON(proposal)))
	} else {
		err = cmp.Or(err, a.printAdded(proposal.Added))
	}
	m.Notes(proposal.Notes()...)
	switch done := spec.NetworkCommand("learn", name) + " --done"; {
	case len(proposal.Added) == 0:
	case o.dryRun:
		a.Say("each rule covers its subdomains\nto leave one out: %s --except DOMAIN\nto keep names whole: %[1]s --exact", done)
	default:
		a.Say("each rule covers its subdomains\nto take one out: %s DOMAIN\nto keep names whole: allow those names, and take their domain out; or next time add --exact",
			spec.NetworkCommand("rm", name))
	}
	if o.dryRun {
		a.Say("dry run: %s is still learning", name)
		return err
	}
	return a.printOutcome(change, err)
}

// maxNames is how many of the names behind a rule are listed. JSON has them all.
const maxNames = 8

func (a *App) printAdded(added []learn.Addition) error {
	if len(added) == 0 {
		a.Say("nothing new was learned")
		return nil
	}
	rows := [][]string{{"RULE", "LOOKUPS", "FOR"}}
	for _, u := range added {
		rows = append(rows, []string{u.Rule.String(), strconv.FormatUint(u.Count, 10), strings.Join(ui.FirstFew(u.Names, maxNames), ", ")})
	}
	return a.PrintTable(rows)
}

// proposal is a learn.Proposal in JSON.
type proposal struct {
	Rules []use `json:"rules"`
	// Addresses are those of Refused that were dialled without a lookup.
	Addresses []use     `json:"addresses"`
	Refused   []refusal `json:"refused"`
	Gaps      []string  `json:"gaps,omitempty"`
}

// A use is a target, with the number of lookups or connections that led to it.
type use struct {
	Action string        `json:"action"`
	Target string        `json:"target"`
	Public bool          `json:"public,omitempty"`
	Count  uint64        `json:"count"`
	Names  []policy.Name `json:"names,omitempty"`
}

type refusal struct {
	Name       string        `json:"name"`
	Kind       api.Kind      `json:"kind"`
	Port       uint16        `json:"port,omitempty"`
	Protocol   string        `json:"protocol,omitempty"`
	Count      uint64        `json:"count"`
	Reason     policy.Reason `json:"reason"`
	OnlyLocked bool          `json:"only_locked,omitempty"`
	// Rule is the one to add or, if it is a deny rule, to remove.
	Rule string `json:"rule,omitempty"`
}

func proposalJSON(p learn.Proposal) proposal {
	out := proposal{Rules: []use{}, Addresses: []use{}, Refused: []refusal{}, Gaps: p.Gaps}
	for _, a := range p.Added {
		out.Rules = append(out.Rules, use{a.Rule.Verb(), a.Rule.Subject(), a.Rule.Public, a.Count, a.Names})
	}
	for _, r := range p.Refused {
		row := refusal{Name: r.Name, Kind: r.Kind, Port: r.Port, Count: r.Count, Reason: r.Reason, OnlyLocked: r.OnlyLocked}
		if r.Kind == api.Connection {
			row.Protocol = r.Protocol.String()
		}
		if r.Rule != (policy.Rule{}) {
			row.Rule = r.Rule.String()
		}
		if out.Refused = append(out.Refused, row); r.Rule.Prefix.IsValid() && !r.Rule.Deny {
			out.Addresses = append(out.Addresses, use{Action: r.Rule.Verb(), Target: r.Rule.Subject(), Count: r.Count})
		}
	}
	return out
}
