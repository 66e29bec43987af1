package words

import (
	"fmt"

	"github.com/limabean/limabean/hostctl/internal/report"
	"github.com/limabean/limabean/hostctl/internal/rules"
	"github.com/limabean/limabean/policy"
)

var rulesCodes = codes{
	rules.WasOpen:     "{} was open, and now reaches only what is listed",
	rules.RulesWait:   "{} is learning, so allow rules wait for: limabean network learn {} --done",
	rules.EndsClosed:  "when the last rule ends, {} is closed, not open",
	rules.OwnLoopback: "{} is the VM's own loopback, which no rule blocks; the host's localhost is host.lima.internal",
	rules.TookHost:    "took the URL as its host, {}: a rule can't be limited to a path",
	rules.NoSuchRule:  "there was no rule for {}",

	rules.NotAFile:     "a policy file goes with --policy FILE; for a domain of that name, run this in another folder",
	rules.OpensHost:    "it opens this computer's localhost to the VM",
	rules.OpensPrivate: "it opens an address on a private network",
	rules.OpensAddress: "names aren't checked there, so it opens every site at that address",
	rules.OpensUDP:     "naming a port opens it for UDP too, where names aren't checked",
	rules.EndsOpenMode: "the VM is open now, and would then reach only what is listed",

	rules.SeeRules:      "see its rules with: limabean network ls {}",
	rules.OfflineAlone:  "--offline allows nothing, so leave it or the other flag out",
	rules.OfflineOrFile: "leave out --offline, or the file's allow and learn lines",
}

func rulesText(m report.Message) string {
	switch m := m.(type) {
	case rules.AlreadyLasting:
		return m.Target.String() + " was already " + when(m.Deny, "denied") + when(!m.Deny, "allowed") + " without a time limit, and stays so"
	case rules.StillDenied:
		if !m.By.Until.IsZero() {
			return fmt.Sprintf("%s is still blocked by %q, until that ends", m.Target, m.By)
		}
		verb := "rm"
		if m.By.Target == m.Target {
			verb = "allow" // rm would take the new rule too
		}
		return fmt.Sprintf("%s is still blocked by %q; to lift that for good: %s", m.Target, m.By, NetworkCommand(verb, m.VM, m.By.Target))
	case rules.StillAllowed:
		why := ", for the VM's clock"
		if m.By != nil {
			why = fmt.Sprintf(" by %q", m.By)
		}
		return fmt.Sprintf("%s is still allowed%s; to block it: %s", m.Target, why, NetworkCommand("deny", m.VM, m.Target))
	case policy.PresetNote:
		return m.String()
	case rules.KeptForPreset:
		return fmt.Sprintf("kept %s, which the %s preset needs", m.Target, m.Preset)
	case rules.KeepOneRule:
		return "allow something else first, or block it with: " + NetworkCommand("deny", m.VM, m.Targets...) +
			"\nto drop the allowlist: " + NetworkCommand("open", m.VM)
	}
	return ""
}
