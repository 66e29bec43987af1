// Package vm tests the installed limabean against real Lima VMs. The tests
// carry the build tag vm; docs/dev/testing.md says how to run them.
//
// Each test has a computer of its own: a lab namespace with no route out.
//
//	the test, as root ------- the miniature internet: DNS, HTTPS, git, apt
//	   |                                ^
//	   | as the user "tester"           | QEMU's user-mode network
//	   v                                |
//	limabean --> limactl --> QEMU --> Debian 12 guest --> Docker containers
package vm
