package local

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"
)

// keepOnly takes all other capabilities from the calling thread, and from
// whatever it executes: root, set-user-ID programs and file capabilities regain none.
func keepOnly(capabilities ...uintptr) error {
	var kept uint64
	for _, c := range capabilities {
		kept |= 1 << c
	}
	for c := range uintptr(64) {
		if kept&(1<<c) != 0 {
			continue
		}
		// EINVAL is for a capability that this kernel doesn't have.
		if err := unix.Prctl(unix.PR_CAPBSET_DROP, c, 0, 0, 0); err != nil && !errors.Is(err, unix.EINVAL) {
			return fmt.Errorf("dropping capability %d: %w", c, err)
		}
	}
	// The ambient set shrinks with these.
	var sets [2]unix.CapUserData
	for i := range sets {
		word := uint32(kept >> (32 * i))
		sets[i] = unix.CapUserData{Effective: word, Permitted: word, Inheritable: word}
	}
	if err := unix.Capset(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0]); err != nil {
		return fmt.Errorf("dropping capabilities: %w", err)
	}
	return unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
}
