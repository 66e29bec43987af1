// Package gateway tests what only limabean-gateway does: Lima's links and calls,
// the keeper, and a guest whose root sends what it likes. The promises that it
// shares with the guest's enforcer are tested for both in test/e2e.
package gateway
