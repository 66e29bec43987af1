//go:build linux

package uplink

import (
	"net/netip"
	"testing"

	"github.com/limabean/limabean/policy"
)

func TestCarries(t *testing.T) {
	none, one, most := policy.Ports{}, policy.Ports{Named: []uint16{80}}, policy.Ports{All: true, Except: []uint16{22}}
	for _, c := range []struct {
		hostPorts policy.Ports
		to        string
		want      bool
	}{
		{none, "198.51.100.1:80", true},
		{none, "10.0.0.1:80", true},
		{none, "192.168.5.2:80", false},
		{one, "192.168.5.2:80", true},
		{one, "192.168.5.2:81", false},
		{most, "192.168.5.2:81", true},
		{most, "192.168.5.2:22", false},
		{most, "127.0.0.1:80", false},
		{most, "0.0.0.0:80", false},
		{most, "169.254.1.1:80", false},
		{most, "224.0.0.251:5353", false},
		{most, "255.255.255.255:67", false},
	} {
		u := Uplink{hostPorts: c.hostPorts}
		if got := u.carries(netip.MustParseAddrPort(c.to)); got != c.want {
			t.Errorf("with host ports %+v, %s is carried: %v", c.hostPorts, c.to, got)
		}
	}
}
