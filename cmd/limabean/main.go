// Command limabean makes Lima VMs that reach only the domains you allow.
package main

import (
	"net"
	"os"

	"github.com/limabean/limabean/hostctl/agent"
	"github.com/limabean/limabean/hostctl/cli"
	"github.com/limabean/limabean/hostctl/doctor"
	"github.com/limabean/limabean/hostctl/lima"
	"github.com/limabean/limabean/hostctl/mcp"
	"github.com/limabean/limabean/hostctl/run"
	"github.com/limabean/limabean/hostctl/ui"
	"github.com/limabean/limabean/hostctl/watch"
)

// version is set by the linker.
var version = "dev"

// leaves are the commands that the core knows nothing of.
var leaves = []cli.Leaf{agent.Commands, doctor.Commands, mcp.Commands, run.Commands, watch.Commands}

func main() {
	if code, ok := run.Helper(os.Args[1:]); ok {
		os.Exit(code)
	}
	if lima.Trimmer(os.Args[1:]) {
		return
	}
	app := &cli.App{Version: version, Terminal: ui.NewTerminal(os.Stdin, os.Stdout, os.Stderr), Resolver: net.DefaultResolver}
	os.Exit(app.Main(os.Args[1:], leaves...))
}
