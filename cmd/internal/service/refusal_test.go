package service

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/limabean/limabean/policy"
)

func TestAdviceGivesTheCommandOrTheFlag(t *testing.T) {
	const rules = "locked\nallow a.test:443\ndeny x.a.test\n"
	inVM, inRun := newFixture(t), start(t, rules)
	inVM.cfg.VM = func() string { return "vm" }
	inVM.write(rules)
	inVM.restart()
	web, proxy := netip.MustParseAddrPort("[2001:db8::1]:80"), netip.MustParseAddrPort("203.0.113.1:3128")
	for _, test := range []struct {
		refusal       policy.Refusal
		command, flag string
	}{
		{policy.Refusal{Name: "www.b.test", Port: 80, Dest: web, Reason: policy.NotListed}, "allow vm www.b.test", "--allow www.b.test"},
		{policy.Refusal{Name: "b.a.test", Port: 80, Dest: web, Reason: policy.PortNotAllowed}, "allow vm b.a.test:80", "--allow b.a.test:80"},
		{policy.Refusal{Name: "b.a.test", Port: 22, Dest: proxy, Reason: policy.PortNotAllowed}, "allow vm b.a.test:22", "--allow b.a.test:22"},
		{policy.Refusal{Name: "y.x.a.test", Port: 80, Dest: web, Reason: policy.Denied}, "rm vm x.a.test", "rule that denies x.a.test."},
		{policy.Refusal{Dest: web, Reason: "no server name"}, "allow vm '[2001:db8::1]:80'", "--allow '[2001:db8::1]:80'"},
	} {
		target, askable := strings.CutPrefix(test.command, "allow vm ")
		if got := inVM.service.Advice(test.refusal); !strings.HasSuffix(got, "limabean network "+test.command+"\n") || strings.Contains(got, "limabean ask "+target+" ") != askable {
			t.Errorf("want %q in:\n%s", test.command, got)
		}
		if got := inRun.service.Advice(test.refusal); !strings.HasSuffix(got, test.flag+"\n") || strings.Contains(got, "    limabean") {
			t.Errorf("want %q and no VM's command in:\n%s", test.flag, got)
		}
	}
}
