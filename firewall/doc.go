// Package firewall keeps the nftables table "inet limabean" in line with a
// policy and with the addresses that allowed lookups gave. It is for Linux,
// and touches only the caller's network namespace.
//
// Every outgoing packet is filtered, not only a connection's first, so an address
// that leaves the sets takes its open connections with it. The table outlives
// the process: nothing here ever removes it.
package firewall
