package gateway

import (
	"context"
	"net"
	"net/netip"
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/limabean/limabean/policy"
)

func TestFailureReason(t *testing.T) {
	for _, tc := range []struct {
		goos, dest string
		err        error
		want       policy.Reason
	}{
		{"darwin", "192.168.1.20", unix.EHOSTUNREACH, policy.NoLocalNetwork},
		{"darwin", "198.51.100.1", unix.EHOSTUNREACH, policy.NoRoute},
		{"linux", "192.168.1.20", unix.EHOSTUNREACH, policy.NoRoute},
		{"linux", "198.51.100.1", unix.EMFILE, policy.TooManyConnections},
		{"linux", "198.51.100.1", unix.ETIMEDOUT, policy.NoAnswer},
		{"darwin", "192.168.1.20", unix.ECONNREFUSED, ""},
		{"linux", "198.51.100.1", context.Canceled, ""},
	} {
		err := &net.OpError{Op: "dial", Err: os.NewSyscallError("connect", tc.err)}
		if got := failureReason(tc.goos, netip.MustParseAddr(tc.dest), err); got != tc.want {
			t.Errorf("%+v: got %q", tc, got)
		}
	}
}
