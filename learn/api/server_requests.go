package api

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"net"
	"net/http"
	"slices"

	"github.com/limabean/limabean/policy"
)

// maxAskSize has room for a reason with every byte escaped.
const maxAskSize = 8 << 10

// ErrTooManyRequests is a RequestBackend's refusal of one request more than MaxPending.
var ErrTooManyRequests = fmt.Errorf("%d requests are waiting for an answer, which is the limit", MaxPending)

// A RequestBackend is a Backend that also takes the guest's requests. None of
// its methods may answer a request or widen the policy.
type RequestBackend interface {
	Backend
	Ask(target policy.Target, reason string) (Request, error)
	Requests() []Request
	Check(destination policy.Target) Decision
}

// ServeGuest is Serve for the guest of a gateway, whose root is not trusted. It
// serves only what the guest's commands need, and nothing that describes the host.
func ServeGuest(ctx context.Context, l net.Listener, b RequestBackend) error {
	s := newServer(b)
	s.mux.HandleFunc("GET /v1/status", func(w http.ResponseWriter, _ *http.Request) {
		writeStatus(w, http.StatusOK, b.Status().forGuest())
	})
	s.mux.HandleFunc("GET /v1/lookups", dump(&s.encoding, b.Lookups))
	s.handleRequests(b)
	return s.serve(ctx, l)
}

// forGuest copies field by field, so that a new field stays hidden until it is
// added here. The text of a fault may name the host's files.
func (s Status) forGuest() Status {
	shown := Status{
		Version: s.Version, VM: s.VM, Gateway: s.Gateway, Mode: s.Mode, Lock: LockOff, Rules: s.Rules, Digest: s.Digest, Offline: s.Offline,
		Saved: s.Saved, Counters: s.Counters, Pending: s.Pending, Ended: s.Ended, EndedDigest: s.EndedDigest,
	}
	if s.Error != "" {
		shown.Error = "the gateway has a fault; the person can see it with limabean doctor"
	}
	return shown
}

func (s *server) handleRequests(b RequestBackend) {
	s.mux.HandleFunc("GET /v1/requests", func(w http.ResponseWriter, r *http.Request) {
		dump(&s.encoding, func() iter.Seq[Request] { return slices.Values(b.Requests()) })(w, r)
	})
	s.mux.HandleFunc("POST /v1/requests", func(w http.ResponseWriter, r *http.Request) {
		target, reason, err := readAsk(w, r)
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		request, err := b.Ask(target, reason)
		if err != nil {
			http.Error(w, err.Error(), http.StatusTooManyRequests)
			return
		}
		writeJSON(w, http.StatusOK, request)
	})
	s.mux.HandleFunc("GET /v1/check", func(w http.ResponseWriter, r *http.Request) {
		destination, err := policy.ParseDestination(r.URL.Query().Get("target"))
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		s.encoding.Lock() // A check may read all the counts, so callers take turns.
		decision := b.Check(destination)
		s.encoding.Unlock()
		writeJSON(w, http.StatusOK, decision)
	})
}

func readAsk(w http.ResponseWriter, r *http.Request) (target policy.Target, reason string, err error) {
	var body ask
	if err := json.NewDecoder(http.MaxBytesReader(w, r.Body, maxAskSize)).Decode(&body); err != nil {
		return target, "", errors.New(`send a JSON object of at most 8 KiB, with "target" and "reason"`)
	}
	if len(body.Reason) > MaxReason {
		return target, "", fmt.Errorf("the reason has %d bytes, and the limit is %d", len(body.Reason), MaxReason)
	}
	target, err = ParseRequestTarget(body.Target)
	return target, clean(body.Reason, MaxReason), err
}
