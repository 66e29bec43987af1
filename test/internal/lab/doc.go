// Package lab builds a guest, its containers and a miniature internet out of
// Linux namespaces, so that tests can run the real service against the real
// kernel without touching the computer's own network.
//
//	container              guest                        internet
//	                                                    198.51.100.0/24  203.0.113.0/24
//	eth0 ------------ docker0      eth0 ------------ wire   198.18.0.0/15    2001:db8::/32
//	172.17.0.2        172.17.0.1   192.168.5.15      192.168.5.2   10.99.0.0/16     fd99::/64
//	fd17::2           fd17::1      fd00:5::15        fe80::2, fec0::2
//	           (masqueraded)
//
// Every address in the internet's ranges is local to it: a server needs only
// to listen. Nothing in the lab has a route to anything outside it.
//
// A test package calls [Main] from TestMain. Each test then calls [New] for a
// lab of its own, or [NewInternet] for the internet alone, and may run in
// parallel with the others. The package works on Linux only.
package lab
