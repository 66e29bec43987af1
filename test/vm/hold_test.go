//go:build vm && linux

package vm

import (
	"crypto/rand"
	"fmt"
	"log"
	"os"
	"os/exec"
)

// hold keeps a computer up for use by hand, until the program is interrupted.
func hold() int {
	c := buildComputer(byHand{})
	// The script finds the namespaces through a process in them, by its name:
	// in here, its ID outside is unknown.
	name := "limabean-vm-" + rand.Text()
	anchor := exec.Command("sh", "-c", "sleep infinity; exit", name)
	anchor.Env = testerEnv()
	script := fmt.Sprintf(`#!/bin/bash
pid=$(pgrep -f '^sh .* %s$') || { echo "that computer is gone" >&2; exit 1; }
mapfile -d '' env <"/proc/$pid/environ"
exec nsenter -t "$pid" --net --mount --pid -S %d -G %[2]d env -i -C %s TERM="$TERM" "${env[@]}" "${@:-bash}"
`, name, testerID, home)
	must(byHand{}, c.Start(anchor))
	must(byHand{}, os.WriteFile(*holdFlag, []byte(script), 0o755))
	log.Printf("ready: %s [COMMAND] runs a command, or a shell, as the tester", *holdFlag)
	log.Print(anchor.Wait())
	return 1
}

// byHand is a lab.T outside any test. The lab's end cleans up.
type byHand struct{}

func (byHand) Helper()                           {}
func (byHand) Cleanup(func())                    {}
func (byHand) Failed() bool                      { return false }
func (byHand) Logf(format string, args ...any)   { log.Printf(format, args...) }
func (byHand) Errorf(format string, args ...any) { log.Printf(format, args...) }
func (byHand) Fatalf(format string, args ...any) { log.Fatalf(format, args...) }
