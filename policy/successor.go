package policy

import "errors"

// ErrNotOpened explains the file that [File.After] closed.
var ErrNotOpened = errors.New(`the policy has no allow line left, so the VM is offline: add the line "open" to open it, or "offline" to keep it so`)

// After returns the policy to enforce when f replaces previous, which is nil for
// a new VM. That is f, unless f would open a VM only because it lacks rules, as
// when its last allow line is commented out. Then it is f made offline, with ErrNotOpened.
func (f *File) After(previous *File) (*File, error) {
	if f.Mode() != Open || f.switches&open != 0 || previous == nil || previous.Mode() == Open {
		return f, nil
	}
	closed := *f
	closed.SetOffline()
	return &closed, ErrNotOpened
}
