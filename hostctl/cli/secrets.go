package cli

import (
	"bufio"
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/limabean/limabean/firewall/gateway/control"
	"github.com/limabean/limabean/hostctl/internal/secrets"
	"github.com/limabean/limabean/hostctl/internal/vm"
)

func secretFlags(cmd *cobra.Command, o *secrets.Options) {
	f := cmd.Flags()
	f.StringArrayVar(&o.Secrets, "secret", nil,
		"a token to use but never see, as `NAME[@HOST,...][=SOURCE]`; SOURCE is env:VAR, file:PATH or cmd:COMMAND (repeatable)")
	f.BoolVar(&o.OtherCredentials, "other-credentials", false, "let other tokens and cookies reach the secrets' hosts")
	f.StringArrayVar(&o.Env, "env", nil, "set the plain variable `NAME[=VALUE]` (repeatable)")
	completeFlags(cmd, cobra.FixedCompletions(control.KnownSecrets(), cobra.ShellCompDirectiveNoFileComp), "secret")
}

func useText(u control.SecretUse) string {
	return fmt.Sprintf("%s  %s %s%s", u.Secret, u.Method, u.Host, u.Path)
}

// printUses lists a VM's requests that carried a secret.
func (a *app) printUses(ctx context.Context, m *vm.Manager, name string, asJSON bool) error {
	uses, err := m.SecretUses(ctx, name)
	switch {
	case err != nil:
		return err
	case asJSON:
		return a.printJSON(uses)
	case len(uses) == 0:
		a.say("%s has used no secret", name)
	}
	out := bufio.NewWriter(a.out)
	for _, u := range uses {
		fmt.Fprintf(out, "%s  %s\n", u.Time.Local().Format(time.DateTime), useText(u))
	}
	return out.Flush()
}

// reportUses lists a run's requests that carried a secret, with each repeat counted.
func (a *app) reportUses(uses []control.SecretUse) {
	var lines []string
	counts := map[string]int{}
	for _, u := range uses {
		line := useText(u)
		if counts[line]++; counts[line] == 1 {
			lines = append(lines, line)
		}
	}
	for i, line := range lines {
		if counts[line] > 1 {
			lines[i] += fmt.Sprintf(" (%d times)", counts[line])
		}
	}
	if len(lines) > maxReported {
		lines = append(lines[:maxReported], fmt.Sprintf("and %d more", len(lines)-maxReported))
	}
	if len(lines) > 0 {
		a.say("limabean sent secrets:\n  %s", strings.Join(lines, "\n  "))
	}
}
