package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/limabean/limabean/learn/api"
	"github.com/limabean/limabean/policy"
)

// The exit codes of ask and check, besides 0.
const (
	exitRefused = 1
	exitFailed  = 2
	exitPending = 3
)

const askPoll = 250 * time.Millisecond

// An Exit ends the program with Code. Err is nil if the command has said all there is to say.
type Exit struct {
	Code int
	Err  error
}

func (e Exit) Error() string { return fmt.Sprint(cmp.Or[any](e.Err, e.Code)) }
func (e Exit) Unwrap() error { return e.Err }

// withVerdict is withClient for a command whose exit code 1 means "no", so that a failure needs another.
func withVerdict(cmd *cobra.Command, run func(c *api.Client, args []string) (code int, err error)) *cobra.Command {
	var code int
	var args []string
	call := withClient(cmd, func(c *api.Client) (err error) {
		code, err = run(c, args)
		return err
	}).RunE
	cmd.Args = cobra.MinimumNArgs(1)
	cmd.RunE = func(cmd *cobra.Command, given []string) error {
		args = given
		if err := call(cmd, given); err != nil {
			return Exit{exitFailed, err}
		} else if code != 0 {
			return Exit{Code: code}
		}
		return nil
	}
	return cmd
}

func askCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "ask HOST[:PORT]...",
		Short: "Ask the person to allow a host",
		Long: `Ask passes a request to the person outside the VM. It takes domains, addresses,
URLs and presets. Asking again is harmless, and gives the answer if there is one.

Behind a gateway it asks to read: to download, but not to upload, publish or
push. Add --write for those, or --push for the branches of one repository.

It exits 0 once all are allowed, 1 if one is declined, 3 if one has no answer
yet, and 2 if it could not ask.`,
		Example: `  limabean ask pypi.org --reason 'the tests need pytest' --wait 10m
  limabean ask --write api.example.com --reason 'the tests POST to it'
  limabean ask --push github.com/acme/app:fix-login --reason 'the fix is ready'`,
	}
	reason := cmd.Flags().String("reason", "", "`TEXT` that tells the person why, at most 500 bytes")
	wait := cmd.Flags().Duration("wait", 0, "wait this long for the answer, as in 30s or 10m")
	write := cmd.Flags().Bool("write", false, "ask to send anything to these hosts, and not only to read them")
	pushes := cmd.Flags().StringArray("push", nil, "ask to push to `REPO[:BRANCH]`, by default to its branches under agent/")
	withVerdict(cmd, func(c *api.Client, args []string) (int, error) {
		asks, err := parseAsks(args, *pushes)
		if err != nil {
			return 0, err
		}
		if *wait < 0 {
			return 0, errors.New("--wait can't be negative")
		}
		requests := make([]api.Request, len(asks))
		for i, ask := range asks {
			ask.Reason, ask.Write = *reason, *write
			if requests[i], err = c.Request(cmd.Context(), ask); err != nil {
				return 0, fmt.Errorf("%s: %w", cmp.Or(ask.Push, ask.Target), err)
			}
		}
		if *wait > 0 && outcome(requests) == exitPending {
			fmt.Fprintf(cmd.ErrOrStderr(), "Asked the person. Waiting up to %v for the answer.\n", *wait)
			ctx, cancel := context.WithTimeout(cmd.Context(), *wait)
			defer cancel()
			await(ctx, c, requests)
		}
		writeAnswers(cmd.OutOrStdout(), requests)
		if outcome(requests) == exitPending {
			fmt.Fprintln(cmd.ErrOrStderr(), "The person answers on the host, with `limabean watch`. Go on with other work and ask again later, or add --wait.")
		}
		return outcome(requests), nil
	})
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		if len(*pushes) > 0 {
			return nil
		}
		return cobra.MinimumNArgs(1)(cmd, args)
	}
	return cmd
}

// parseAsks refuses every target if one is bad, before anything has been asked.
func parseAsks(targets, pushes []string) (asks []api.Ask, err error) {
	parsed, err := policy.ParseArgs(targets...)
	if err != nil {
		return nil, err
	}
	for _, t := range parsed.Targets {
		asks = append(asks, api.Ask{Target: t.String()})
	}
	for _, push := range pushes {
		asks = append(asks, api.Ask{Push: push})
	}
	for _, ask := range asks {
		if _, err := (api.Request{Target: ask.Target, Push: ask.Push}).Rule(true); err != nil {
			return nil, err
		}
	}
	return asks, nil
}

// await updates requests until they are settled or ctx ends. It outlasts a restart of the service.
func await(ctx context.Context, c *api.Client, requests []api.Request) {
	for outcome(requests) == exitPending {
		select {
		case <-ctx.Done():
			return
		case <-time.After(askPoll):
		}
		current, err := c.Requests(ctx)
		if err != nil {
			continue
		}
		for i, r := range requests {
			if j := slices.IndexFunc(current, func(c api.Request) bool { return c.Target == r.Target && c.Write == r.Write && c.Push == r.Push }); j >= 0 {
				requests[i] = current[j]
			} else if again, err := c.Request(ctx, r.Ask()); err == nil { // The service has lost the row.
				requests[i] = again
			}
		}
	}
}

func outcome(requests []api.Request) (code int) {
	for _, r := range requests {
		if r.State == api.RequestDeclined {
			return exitRefused
		} else if r.State != api.RequestAllowed {
			code = exitPending
		}
	}
	return code
}

func writeAnswers(w io.Writer, requests []api.Request) {
	for _, r := range requests {
		if r.Message == "" {
			fmt.Fprintf(w, "%s: %s\n", cmp.Or(r.Push, r.Target), r.State)
		} else {
			fmt.Fprintf(w, "%s: %s (%s)\n", cmp.Or(r.Push, r.Target), r.State, r.Message)
		}
	}
}

func checkCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "check HOST[:PORT]...",
		Short: "Say whether a host is allowed, and why",
		Long: `Check gives the verdict on domains, addresses and URLs without looking them up.
It exits 0 if all are allowed, 1 if one is blocked, and 2 if it could not check.`,
		Example: "  limabean check pypi.org db.example.com:5432",
	}
	asJSON := cmd.Flags().Bool("json", false, "print JSON")
	return withVerdict(cmd, func(c *api.Client, args []string) (code int, err error) {
		decisions := make([]api.Decision, len(args))
		for i, arg := range args {
			if _, err := policy.ParseDestination(arg); err != nil {
				return 0, err
			}
			if decisions[i], err = c.Check(cmd.Context(), arg); err != nil {
				return 0, err
			}
			if !decisions[i].Allowed {
				code = exitRefused
			}
		}
		if *asJSON {
			return code, writeJSON(cmd.OutOrStdout(), decisions)
		}
		for _, d := range decisions {
			verdict := api.Blocked
			if d.Allowed {
				verdict = api.Allowed
			}
			fmt.Fprintf(cmd.OutOrStdout(), "%s: %s (%s)\n", d.Target, verdict, cmp.Or(d.Rule, string(d.Reason)))
			if d.ReadOnly {
				fmt.Fprintf(cmd.ErrOrStderr(), "It can be read, but takes no upload. To ask for more: limabean ask --write '%s' --reason 'why' --wait 10m\n", d.Target)
			}
			if !d.Allowed && d.Reason != policy.Denied && d.Reason != policy.ServiceDNS {
				fmt.Fprintf(cmd.ErrOrStderr(), "To ask for it: limabean ask '%s' --reason 'why' --wait 10m\n", d.Target)
			}
		}
		return code, nil
	})
}
