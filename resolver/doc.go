// Package resolver answers the guest's DNS queries as a policy allows.
//
// Every lookup goes one way: the policy decides, the cache or an upstream
// server answers, the Admitter lets the addresses through, the Recorder is
// told, and only then is the reply sent.
//
// Nothing is relayed. An upstream query is built afresh from the lower-cased
// name and the type, and a reply holds only the records at the end of the
// name's own CNAME chain, under the name that was asked for. A client
// therefore never sees an alias that it would have to look up itself.
//
// miekg/dns reads and writes messages, with two exceptions: the plainest queries
// are read in place, and replies are written in place. Doing those with the
// library costs a cached lookup from 100 sockets over 40% more CPU time. A fuzz
// test holds both to the library.
package resolver
