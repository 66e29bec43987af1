package service

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/limabean/limabean/policy"
)

func TestAdviceGivesTheCommandOrTheFlag(t *testing.T) {
	deny := &policy.Rule{Deny: true, Target: policy.Target{Name: "a.test"}}
	inVM, inRun := &Service{cfg: Config{VM: func() string { return "vm" }}}, &Service{}
	for _, test := range []struct {
		refusal       Refusal
		command, flag string
	}{
		{Refusal{Name: "b.a.test", Port: 80, Reason: policy.NotListed}, "allow vm b.a.test", "--allow b.a.test"},
		{Refusal{Name: "b.a.test", Port: 80, Reason: policy.PortNotAllowed}, "allow vm b.a.test:80", "--allow b.a.test:80"},
		{Refusal{Name: "b.a.test", Port: 80, Reason: policy.Denied, Rule: deny}, "rm vm a.test", "rule that denies a.test."},
		{Refusal{Dest: netip.MustParseAddrPort("[2001:db8::1]:80")}, "allow vm '[2001:db8::1]:80'", "--allow '[2001:db8::1]:80'"},
	} {
		if got := inVM.Advice(test.refusal); !strings.HasSuffix(got, "limabean network "+test.command+"\n") {
			t.Errorf("want %q in:\n%s", test.command, got)
		}
		if got := inRun.Advice(test.refusal); !strings.HasSuffix(got, test.flag+"\n") || strings.Contains(got, "limabean network") {
			t.Errorf("want %q and no VM's command in:\n%s", test.flag, got)
		}
	}
}
