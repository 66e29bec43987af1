package command

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/limabean/limabean/firewall/gateway/control"
)

// options are the flags that serve passes on to its worker.
type options struct {
	policy, runDir, stateDir, name string
	upstreams, ports               []string
}

func addOptions(cmd *cobra.Command) *options {
	o, flags := new(options), cmd.Flags()
	flags.StringVar(&o.policy, "policy", "", "the policy `FILE`")
	flags.StringVar(&o.runDir, "run-dir", "", "the `DIR` for the status socket and the log")
	flags.StringVar(&o.stateDir, "state-dir", "", "the `DIR` for what outlasts a restart")
	flags.StringVar(&o.name, "name", "NAME", "the `VM`'s name, for the advice in a refusal")
	flags.StringSliceVar(&o.upstreams, "upstream", nil, "a DNS server's `ADDR`, with an optional port; repeatable (default: the system's resolver)")
	flags.StringSliceVar(&o.ports, "port", nil, "a TCP port of the guest to have on localhost, as `[HOST:]GUEST`; repeatable")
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
	for _, port := range o.ports {
		args = append(args, "--port="+port)
	}
	return args
}

func (o *options) forwards() (ports []control.Forward, err error) {
	for _, text := range o.ports {
		port, err := control.ParseForward(text)
		if err != nil {
			return nil, fmt.Errorf("--port: %w", err)
		}
		ports = append(ports, port)
	}
	return ports, nil
}
