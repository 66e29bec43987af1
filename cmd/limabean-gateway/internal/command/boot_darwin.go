package command

import "golang.org/x/sys/unix"

// bootID names this boot of the computer, and so the epoch of its uptime.
func bootID() (string, error) { return unix.Sysctl("kern.bootsessionuuid") }
