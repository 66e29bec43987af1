// Limabean-gateway is a VM's only network. It runs on the host, with no
// privileges, and enforces the policy where root in the guest can't reach it.
package main

import (
	"os"

	"github.com/limabean/limabean/cmd/internal/service"
	"github.com/limabean/limabean/cmd/limabean-gateway/internal/command"
)

var version = "dev"

func main() { os.Exit(command.Execute(version, service.SystemClock())) }
