package cli

import (
	"bufio"
	"context"
	"fmt"
	"time"

	"github.com/limabean/limabean/firewall/gateway/control"
	"github.com/limabean/limabean/hostctl/vm"
)

// UseText returns a use of a secret as one line.
func UseText(u control.SecretUse) string {
	return fmt.Sprintf("%s  %s %s%s", u.Secret, u.Method, u.Host, u.Path)
}

// printUses lists a VM's requests that carried a secret.
func (a *App) printUses(ctx context.Context, m *vm.Manager, name string, asJSON bool) error {
	v, err := m.Find(ctx, name)
	if err != nil {
		return err
	}
	uses, err := m.SecretUses(v)
	switch {
	case err != nil:
		return err
	case asJSON:
		return a.PrintJSON(uses)
	case len(uses) == 0:
		a.Say("%s has used no secret", name)
	}
	out := bufio.NewWriter(a.Out)
	for _, u := range uses {
		fmt.Fprintf(out, "%s  %s\n", u.Time.Local().Format(time.DateTime), UseText(u))
	}
	return out.Flush()
}
