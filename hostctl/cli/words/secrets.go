package words

import (
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/limabean/limabean/firewall/gateway/control"
	"github.com/limabean/limabean/hostctl/internal/report"
	"github.com/limabean/limabean/hostctl/internal/secrets"
)

var secretsCodes = codes{
	secrets.SourceExamples:  "for example: --secret GH_TOKEN, --secret GH_TOKEN='cmd:gh auth token', or --secret TOKEN@api.example.com=file:~/token",
	secrets.AddGateway:      "add --gateway, in place of --locked if you gave that",
	secrets.Convert:         "to convert it, keeping its disk:\n  limabean rebuild {} --keep-disk --gateway\nand then give the secrets to: limabean set {}",
	secrets.KeepOutOfMounts: "the guest could get at the secret through it; move the file, or mount a narrower folder",
	secrets.MendSource:      "mend the source; the next request that needs the secret reads it again",
	secrets.DeleteFile:      "stop the VM and delete {q}, and the next start makes new placeholders",
}

// secretFlags returns the flags that give s. It spells out no value that came from the environment.
func secretFlags(s secrets.Settings) string {
	var flags []string
	for _, secret := range s.Secrets {
		flags = append(flags, "--secret "+Quote(secret.Argument()))
	}
	for _, name := range slices.Sorted(maps.Keys(s.Env)) {
		value, set := os.LookupEnv(name)
		flags = append(flags, "--env "+Quote(name+when(!set || value != s.Env[name], "="+s.Env[name])))
	}
	return strings.Join(flags, " ") + when(s.OtherCredentials, " --other-credentials")
}

func secretsText(m report.Message) string {
	switch m := m.(type) {
	case control.Secret:
		return "for " + m.HostList() + " from " + m.Source
	case secrets.Unreachable:
		return fmt.Sprintf("secret %s is of no use until the policy allows one of its hosts, such as %s", m.Secret.Name, m.Secret.Hosts[0])
	}
	return ""
}
