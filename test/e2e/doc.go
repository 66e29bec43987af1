// Package e2e tests the built guest binary against the real kernel, in the lab.
// A test shows an allow by a client succeeding, and a block by what the far end
// never received. docs/dev/testing.md says how to run them.
package e2e
