package service

import "golang.org/x/sys/unix"

// uptimeClock stands still during sleep, which macOS's CLOCK_MONOTONIC doesn't.
const uptimeClock = unix.CLOCK_UPTIME_RAW
