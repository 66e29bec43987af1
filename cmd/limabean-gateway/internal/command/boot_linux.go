package command

import (
	"os"
	"strings"
)

// bootID names this boot of the computer, and so the epoch of its uptime.
func bootID() (string, error) {
	id, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return strings.TrimSpace(string(id)), err
}
