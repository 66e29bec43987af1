// Package hostctl is the host's command line, as a core and its leaves. This
// folder itself holds only the tests that span several of its packages.
//
// The core is ui, spec, store, lima, vm, network, project and cli. Every change
// to a VM's settings takes one path through it:
//
//	flags, project file, agent, MCP --> spec.Patch --> spec.Diff --> ask --> vm.Edit.Apply
//
// The leaves are agent, run, mcp, watch and doctor. Each holds its own commands,
// and the core imports none of them.
package hostctl
