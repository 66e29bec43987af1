package run

import (
	"context"
	"errors"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/limabean/limabean/hostctl/cli"
	"github.com/limabean/limabean/hostctl/spec"
	"github.com/limabean/limabean/hostctl/ui"
	"github.com/limabean/limabean/policy"
)

// The exit codes that shells use for a command that didn't end by itself.
const (
	exitCannotExecute = 126
	exitNoCommand     = 127
	exitSignalBase    = 128
)

type runOptions struct {
	spec.PolicyFlags
	save    string
	yes     bool
	nested  bool
	secrets spec.EnvironmentFlags
}

// Commands returns run.
func Commands(a *cli.App) []*cobra.Command { return []*cobra.Command{command(a)} }

func command(a *cli.App) *cobra.Command {
	var o runOptions
	cmd := &cobra.Command{
		Use:   "run [FLAGS] -- COMMAND [ARGUMENT]...",
		Short: "Limit one command's network, with no VM (Linux)",
		Long: `Run a command that reaches only what you allow, with no VM and no root. Linux only.
Afterwards, print what was blocked and the flags that would allow it. Given no
rules, it uses those of this project's .limabean.yaml, and asks before they widen.
A secret that the project names reaches the command as a placeholder.

This limits the network, not your files: apart from limabean's and Lima's, the
command can read and change all that you can, and leave code behind that later
runs with no limit. For an agent that you don't trust, use a VM: limabean agent.` + cli.PresetHelp(),
		Example: `  limabean run --allow python -- pip install -r requirements.txt
  limabean run --read npm -- npm ci
  limabean run --push github.com/acme/app --secret GH_TOKEN -- git push origin HEAD:agent/fix
  limabean run --allow example.com --secret TOKEN@api.example.com -- ./deploy
  limabean run --offline -- make test
  limabean run --learn --save network.conf -- make deps
  limabean run --policy network.conf -- make deps`,
		DisableFlagsInUseLine: true,
		Args:                  cli.Takes(cli.Many, "the command to run"),
		ValidArgsFunction:     cobra.FixedCompletions(nil, cobra.ShellCompDirectiveDefault),
		RunE: func(cmd *cobra.Command, args []string) error {
			here, err := findPlace()
			if err != nil {
				return err
			}
			f, err := runPolicy(a, cmd, here, o)
			if err != nil {
				return err
			}
			f = f.BehindGateway()
			s, err := o.secrets.Parse()
			if err != nil {
				return err
			}
			s.NoteUnreachable(a.Reporter(), f.At(time.Now()))
			if err := here.addSecrets(a, cmd, &s, o.yes); err != nil {
				return err
			}
			if err := s.Validate(); err != nil {
				return err
			}
			// The kernel's refusal reads as a lack of space, so these programs can't say what is wrong.
			if program := filepath.Base(args[0]); !o.nested && (program == "codex" || program == "bwrap") {
				a.Note("%s can't start its own sandbox here; if you want that, add --nested-sandbox", program)
			}
			return runLimited(cmd.Context(), a, Config{Command: args, Policy: f, Secrets: s, NestedSandbox: o.nested}, o.save)
		},
	}
	f := cmd.Flags()
	f.SortFlags = false
	f.SetInterspersed(false) // the command's flags are its own, even without --
	cli.RuleFlags(cmd, &o.PolicyFlags)
	f.BoolVar(&o.Offline, "offline", false, "allow nothing")
	f.StringVar(&o.File, "policy", "", "start from a copy of this policy `FILE`")
	f.BoolVar(&o.Learn, "learn", false, "leave the network open, and print the flags for what was used")
	f.StringVar(&o.save, "save", "", "with --learn, write those as a policy to `FILE`")
	cli.SecretFlags(cmd, &o.secrets)
	f.BoolVar(&o.nested, "nested-sandbox", false, "let bubblewrap and Codex's sandbox work; the command can then replace limabean's files")
	f.BoolVarP(&o.yes, "yes", "y", false, "accept the changes to the project file without a question")
	cli.CompleteFlags(cmd, cobra.FixedCompletions(nil, cobra.ShellCompDirectiveDefault), "policy", "save")
	return cmd
}

// runPolicy checks the flags, and returns the policy that they make.
func runPolicy(a *cli.App, cmd *cobra.Command, here place, o runOptions) (*policy.File, error) {
	if err := cli.RefuseEmpty(cmd, "policy", "save"); err != nil {
		return nil, err
	}
	f, err := spec.Build(a.Reporter(), o.PolicyFlags)
	if !o.Given() && o.save == "" {
		f, err = here.rules(a, cmd, o.yes)
	}
	switch {
	case err != nil:
		return nil, err
	case o.save != "" && f.Mode() != policy.Learning:
		return nil, cli.UsageError(cmd, "--save goes with --learn")
	case o.save != "":
		return f, checkSavable(o.save)
	case f.Mode() == policy.Open:
		a.Note("nothing is listed as allowed, so the network is open but for what is denied")
	}
	return f, nil
}

func runLimited(ctx context.Context, a *cli.App, cfg Config, save string) error {
	result, err := Run(ctx, cfg)
	if notStarted := new(StartError); errors.As(err, &notStarted) {
		a.Failure(notStarted.Text, "")
		if notStarted.NotFound {
			return cli.ExitCode(exitNoCommand)
		}
		return cli.ExitCode(exitCannotExecute)
	}
	if err != nil {
		return err
	}
	reportUses(a, result.Uses)
	if err := reportRun(a, result, cfg.Policy, save); err != nil {
		a.Failure(err.Error(), ui.HintOf(err))
		if result.Status == 0 {
			return cli.ExitCode(cli.ExitFailure)
		}
	}
	return passOn(result.Status)
}

// passOn ends as the command did.
func passOn(status syscall.WaitStatus) error {
	if !status.Signaled() {
		return cli.ExitCode(status.ExitStatus())
	}
	if status.Signal() == syscall.SIGINT {
		// A shell abandons its script only if the child died of the interrupt.
		signal.Reset(syscall.SIGINT)
		_ = syscall.Kill(os.Getpid(), syscall.SIGINT)
		time.Sleep(time.Second) // another thread may be the one to get it
	}
	return cli.ExitCode(exitSignalBase + int(status.Signal()))
}
