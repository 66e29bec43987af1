// Package local runs one command under a policy with no VM, in Linux
// namespaces. These are its processes; all but two are this program again:
//
//	caller            relays signals, and waits
//	├─ uplink         the user-mode network stack, in the caller's namespaces
//	└─ keeper         process 1 of new user, mount, PID and network namespaces
//	   ├─ service     limabean-network serve, its folders in the keeper's /run
//	   └─ init        process 1 of further mount and PID namespaces
//	      └─ command
//
// The command and init stay in the caller's process group, so that the terminal
// and job control treat them as one job. The rest have sessions of their own,
// where nothing that the command sends to its group arrives. The kernel kills
// the uplink and the keeper with the caller, and all the others with the keeper.
package local

import (
	"net/netip"
	"syscall"

	"github.com/limabean/limabean/learn/api"
	"github.com/limabean/limabean/policy"
)

// Config says what to run.
type Config struct {
	// Command is the program and its arguments. It gets this process's folder,
	// environment and open files.
	Command []string
	// Policy is enforced as if it were locked.
	Policy *policy.File
}

// Result is how a run went.
type Result struct {
	Status syscall.WaitStatus // the command's
	Record
	// Gateway is the address that stood for [policy.Host]. It is zero if a
	// signal ended the run before the command began; Status has the signal.
	Gateway netip.Addr
}

// Record is what the service saw.
type Record struct {
	Lookups []api.Entry
	Learned []api.Learned
}

// StartError means that the limit was in place, but the command could not be executed.
type StartError struct {
	Text     string
	NotFound bool
}

func (e *StartError) Error() string { return e.Text }
