package lima

import "testing"

func TestMountTypes(t *testing.T) {
	for _, tc := range []struct {
		kind, driver string
		safe         bool
	}{
		{"", "qemu", true}, {"9p", "qemu", true}, {"virtiofs", "vz", true},
		{"virtiofs", "qemu", false}, {"reverse-sshfs", "vz", false},
	} {
		if err := mountTypeFault(tc.kind, tc.driver, ""); (err == nil) != tc.safe {
			t.Errorf("%s on %s: got %v, want it safe: %t", tc.kind, tc.driver, err, tc.safe)
		}
	}
}
