package rules

import (
	"github.com/limabean/limabean/hostctl/internal/report"
	"github.com/limabean/limabean/policy"
	"github.com/limabean/limabean/policy/setup"
)

// The warnings about a rule that a guest proposed.
const (
	OpensHost    report.Code = "opens-host"
	OpensPrivate report.Code = "opens-private"
	OpensAddress report.Code = "opens-address"
	OpensUDP     report.Code = "opens-udp"
	EndsOpenMode report.Code = "ends-open-mode"
)

// Warnings returns what a person should know before allowing t in f, when
// someone else has chosen t.
func Warnings(f *policy.File, t policy.Target) (warnings []report.Message) {
	add := func(when bool, m report.Message) {
		if when {
			warnings = append(warnings, m)
		}
	}
	addr := t.Prefix.Addr()
	host := t.Name == policy.Host || t.Prefix.Contains(setup.HostAddr)
	add(f.Mode() == policy.Open, EndsOpenMode)
	add(host, OpensHost)
	add(!host && addr.IsValid() && (policy.IsPrivate(addr) || !addr.IsGlobalUnicast()), OpensPrivate)
	add(!host && addr.IsValid(), OpensAddress)
	add(PassesUDP(t), OpensUDP)
	add(t.Warning() != "", t.Warning())
	return warnings
}
