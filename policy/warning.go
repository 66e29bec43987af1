package policy

import (
	"fmt"
	"net/netip"
	"slices"
)

// Warning says why allowing t does more, or less, than its author may think, or returns "".
func (t Target) Warning() string {
	if err := t.CheckRemote(); err != nil {
		return err.Error()
	}
	switch {
	case t.Prefix.IsValid() && t.Prefix.Bits() == 0:
		return fmt.Sprintf("%s covers every address, the host's and the local network's included", t)
	case t.Name.SpellsAddress():
		return fmt.Sprintf("%s opens any public address: its service answers with the address that a subdomain spells out", t.Name)
	case t.IsPattern() && (isSharedUnawares(t.Name.parent()) || isSharedUnawares(t.Name.lastTwoLabels()) && t.Name.lastTwoLabels().isListedAsShared()):
		return fmt.Sprintf("%s is shared by strangers: anyone can register a name that matches it", t.Name)
	case t.Name != "" && !t.IsPattern() && isSharedUnawares(t.Name):
		return fmt.Sprintf("%s is shared by strangers: anyone can run a site under it", t.Name)
	case t.Port == dnsPort && t.LastPort == 0:
		return fmt.Sprintf("%s allows nothing on that port: limabean answers port 53 itself, at every address", t)
	}
	return ""
}

// CheckRemote returns an error if t is the VM's own loopback, where a rule has
// no effect. Files may have such rules, and commands must be able to remove them.
func (t Target) CheckRemote() error {
	addr := t.Prefix.Addr()
	if t.Name.Under("localhost") || addr.IsLoopback() && t.Prefix.Bits() >= 8 || addr.IsUnspecified() && t.Prefix.IsSingleIP() {
		return loopbackError(t)
	}
	return nil
}

func loopbackError(t Target) error {
	own := Target{Name: t.Name, Prefix: t.Prefix}
	t.Name, t.Prefix = Host, netip.Prefix{}
	return fmt.Errorf("%q needs no rule inside the VM; for the host's localhost, write %s", own, t)
}

// isSharedUnawares reports whether n is shared and deserves a warning. A preset
// is stored as its domains, which must be as quiet as the preset is.
func isSharedUnawares(n Name) bool {
	if !n.IsShared() {
		return false
	}
	for preset, domains := range presets {
		if !slices.Contains(cloudPresets, preset) && slices.Contains(domains, n) {
			return false
		}
	}
	return true
}
