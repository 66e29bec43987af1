package command

import (
	"github.com/spf13/cobra"
)

// options are the flags that serve passes on to its worker.
type options struct {
	policy, runDir, stateDir, name string
	upstreams                      []string
}

func addOptions(cmd *cobra.Command) *options {
	o, flags := new(options), cmd.Flags()
	flags.StringVar(&o.policy, "policy", "", "the policy `FILE`")
	flags.StringVar(&o.runDir, "run-dir", "", "the `DIR` for the status socket and the log")
	flags.StringVar(&o.stateDir, "state-dir", "", "the `DIR` for what outlasts a restart")
	flags.StringVar(&o.name, "name", "NAME", "the `VM`'s name, for the advice in a refusal")
	flags.StringSliceVar(&o.upstreams, "upstream", nil, "a DNS server's `ADDR`, with an optional port; repeatable (default: the system's resolver)")
	for _, name := range []string{"policy", "run-dir", "state-dir"} {
		_ = cmd.MarkFlagRequired(name) // The flag exists.
	}
	return o
}

func (o *options) args() []string {
	args := []string{"--policy=" + o.policy, "--run-dir=" + o.runDir, "--state-dir=" + o.stateDir, "--name=" + o.name}
	for _, server := range o.upstreams {
		args = append(args, "--upstream="+server)
	}
	return args
}
