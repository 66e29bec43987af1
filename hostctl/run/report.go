package run

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/google/renameio/v2"

	"github.com/limabean/limabean/firewall/gateway/control"
	"github.com/limabean/limabean/hostctl/cli"
	"github.com/limabean/limabean/hostctl/lima"
	"github.com/limabean/limabean/hostctl/ui"
	"github.com/limabean/limabean/learn"
	"github.com/limabean/limabean/learn/api"
	"github.com/limabean/limabean/policy"
	"github.com/limabean/limabean/policy/setup"
)

// maxReported keeps a report from burying the command's own output.
const maxReported = 25

// reportRun says, on standard error, what was blocked and what was learned.
func reportRun(a *cli.App, r Result, f *policy.File, save string) error {
	if r.Policy == nil {
		return nil // interrupted before the command started
	}
	p := r.Policy.At(time.Now(), netip.PrefixFrom(setup.HostAddr, setup.HostAddr.BitLen()))
	reportBlocked(a, blockedIn(r, p), p, f.Offline())
	if p.Mode() != policy.Learning {
		return nil
	}
	proposal, err := learn.Propose(r.Learned, f, learn.Options{Now: time.Now(), Gateway: true})
	if err != nil {
		return err
	}
	reportLearned(a, proposal, r, len(f.Rules()) > 0)
	if save == "" {
		return nil
	}
	if err := savePolicy(save, proposal.File); err != nil {
		return fmt.Errorf("nothing was saved: %w", err)
	}
	a.Say("saved as %[1]s; use it with: limabean run --policy %[1]s -- COMMAND", ui.Quote(save))
	return nil
}

// blockedIn returns what a run was refused.
func blockedIn(r Result, p *policy.Policy) (blocked []api.Entry) {
	rules := p.AsAllowlist()
	for _, e := range r.Lookups {
		if e.Name == string(policy.Host) && e.Reason == policy.HostAddress {
			e.Reason = rules.Connect(policy.Host, e.Port).Reason // This says what the rules lack.
		}
		if e.Blocked > 0 && e.Reason != policy.SearchSuffix {
			blocked = append(blocked, e)
		}
	}
	return blocked
}

func reportBlocked(a *cli.App, blocked []api.Entry, p *policy.Policy, offline bool) {
	if len(blocked) == 0 {
		return
	}
	var lines []string
	for _, e := range blocked {
		lines = append(lines, fmt.Sprintf("%s (%s)", learn.Label(e), e.Reason))
	}
	a.Say("limabean blocked:\n%s", strings.Join(ui.FirstFew(lines, maxReported), "\n"))

	plan := learn.PlanFor(learn.NewAdvisor(p, true).Review(blocked))
	for _, note := range plan.Notes {
		a.Say("note: %s", note)
	}
	if _, err := lima.LookPath("certutil"); err != nil && slices.ContainsFunc(blocked, func(e api.Entry) bool { return e.Reason == policy.CertificateRejected }) {
		a.Note("Chromium trusts the gateway only if NSS's certutil is installed, which Debian and Ubuntu have in libnss3-tools")
	}
	verb := "add"
	if offline {
		verb = "replace --offline with"
	}
	offer := func(what string, offers []learn.Offer) {
		if len(offers) > 0 {
			a.Say("%s, %s:\n%s", what, verb, learn.Flags(offers[:min(len(offers), maxReported)]...))
		}
	}
	offer("to allow the names, if you trust them", plan.Names)
	offer("or, to allow their whole domains", plan.Domains)
	offer("or, with the presets that also have the hosts used with them", plan.Presets)
	offer("to allow the addresses, with no check on the names used there", plan.Addresses)
}

// maxNames is how many of the names behind a learned rule are shown.
const maxNames = 5

func reportLearned(a *cli.App, p learn.Proposal, r Result, hadRules bool) {
	var offers, needed []learn.Offer
	var wider []string
	for _, added := range p.Added {
		offers = append(offers, learn.OfferOf(added.Rule))
		if !slices.Equal(added.Names, []policy.Name{added.Rule.Name}) {
			wider = append(wider, added.Rule.Subject()+": "+strings.Join(ui.FirstFew(added.Names, maxNames), ", "))
		}
	}
	switch {
	case len(offers) > 0:
		a.Say("to allow what the command used, replace --learn with:\n%s", learn.Flags(offers...))
	case hadRules:
		a.Say("the command used no name beyond your rules")
	default:
		a.Say("the command used no name; to keep it so, replace --learn with:\n--offline")
	}
	if len(wider) > 0 {
		a.Say("these stand for whole domains; to allow less, give the names that were used instead:\n%s", strings.Join(wider, "\n"))
	}
	for _, note := range p.Notes() {
		a.Note("%s", note)
	}
	for _, use := range p.Refused {
		if use.Rule != (policy.Rule{}) && !use.Rule.Deny && !slices.Contains(needed, learn.OfferOf(use.Rule)) && len(needed) < maxReported {
			needed = append(needed, learn.OfferOf(use.Rule))
		}
	}
	if len(needed) > 0 {
		a.Say("to let those through as well, add:\n%s", learn.Flags(needed...))
	}
	if r.Status != 0 {
		a.Note("the command failed, so it may not have used all that it needs")
	}
}

// checkSavable fails, before the command has done its work, if path can't be
// written or holds something other than a policy.
func checkSavable(path string) error {
	info, err := os.Stat(path)
	if err == nil && (info.Size() > 0 || !info.Mode().IsRegular()) {
		if _, err := policy.Read(path); err != nil {
			return ui.Usage("--save replaces nothing but a policy: %w", err).Hint("name another file")
		}
	}
	trial, err := os.CreateTemp(filepath.Dir(behindLinks(path)), ".limabean")
	if cause := new(fs.PathError); errors.As(err, &cause) {
		return fmt.Errorf("--save: can't write %s: %w", path, cause.Err)
	}
	return errors.Join(err, trial.Close(), os.Remove(trial.Name()))
}

func behindLinks(path string) string {
	target, _ := filepath.EvalSymlinks(path)
	return cmp.Or(target, path)
}

// savePolicy writes the run's own rules and those that it learned.
func savePolicy(path string, f *policy.File) error {
	// The command may have put something else there meanwhile.
	if err := checkSavable(path); err != nil {
		return err
	}
	path = behindLinks(path)
	return renameio.WriteFile(path, f.Bytes(), 0o644, renameio.WithTempDir(filepath.Dir(path)))
}

// reportUses lists a run's requests that carried a secret, with each repeat counted.
func reportUses(a *cli.App, uses []control.SecretUse) {
	var lines []string
	counts := map[string]int{}
	for _, u := range uses {
		line := cli.UseText(u)
		if counts[line]++; counts[line] == 1 {
			lines = append(lines, line)
		}
	}
	for i, line := range lines {
		if counts[line] > 1 {
			lines[i] += fmt.Sprintf(" (%d times)", counts[line])
		}
	}
	if len(lines) > 0 {
		a.Say("limabean sent secrets:\n  %s", strings.Join(ui.FirstFew(lines, maxReported), "\n  "))
	}
}
