// Command limabean makes Lima VMs that reach only the domains you allow.
package main

import (
	"os"

	"github.com/limabean/limabean/hostctl/cli"
)

// version is set by the linker.
var version = "dev"

func main() {
	os.Exit(cli.Main(version, os.Args[1:], os.Stdin, os.Stdout, os.Stderr))
}
