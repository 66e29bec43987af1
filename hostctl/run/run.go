// Package run runs one command under a policy with no VM, in Linux
// namespaces. These are its processes:
//
//	caller         relays signals, and waits
//	├─ service     limabean-gateway worker, in the caller's namespaces
//	└─ init        this program again, as process 1 of new user, mount, PID and network namespaces
//	   └─ command
//
// The command's only way out is a tap device, whose far end the service holds.
//
// The command and init stay in the caller's process group, so that the terminal
// and job control treat them as one job. The service has a group of its own,
// where nothing that the command sends to its group arrives. It stays in the
// session, since Linux's autogroup scheduling would give another session no more
// than an equal share of a busy CPU, whatever the job's priority. The kernel
// kills the service and init with the caller, and the command with init.
package run

import (
	"syscall"

	"github.com/limabean/limabean/firewall/gateway/control"
	"github.com/limabean/limabean/hostctl/spec"
	"github.com/limabean/limabean/learn/api"
	"github.com/limabean/limabean/policy"
)

// Config says what to run.
type Config struct {
	// Command is the program and its arguments. It gets this process's folder,
	// environment and open files.
	Command []string
	Policy  *policy.File
	Secrets spec.Environment
	// NestedSandbox lets the command make mount namespaces, as bubblewrap does. From
	// one of those it can replace limabean's and Lima's folders and programs.
	NestedSandbox bool
}

// Result is how a run went.
type Result struct {
	// Policy is the one that was enforced. It is nil if a signal ended the run
	// before the command began.
	Policy *policy.File
	// Status is the command's, or else that signal.
	Status syscall.WaitStatus
	Record
}

// Record is what the service saw.
type Record struct {
	Lookups []api.Entry
	Learned []api.Learned
	Uses    []control.SecretUse
}

// StartError means that the limit was in place, but the command could not be executed.
type StartError struct {
	Text     string
	NotFound bool
}

func (e *StartError) Error() string { return e.Text }
