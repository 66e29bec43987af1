// Package namecheck relays the TCP connections of a locked guest, so that an
// address admitted for one name can't be used to reach another site on it.
//
// The firewall redirects connections here. Package inspect says which of their
// bytes may pass; this package moves them to the original destination. Each
// listener has one epoll loop and no goroutine or buffer per connection: bytes
// stay in the sender's socket until the receiver has room, or go through a
// pipe with splice.
package namecheck
