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

// ErrTooManyRequests is a Backend's refusal of one request more than MaxPending.
var ErrTooManyRequests = fmt.Errorf("%d requests are waiting for an answer, which is the limit", MaxPending)

// ServeGuest is Serve for the guest of a gateway, whose root is not trusted. It
// serves only what the guest's commands need, and nothing that describes the host.
func ServeGuest(ctx context.Context, l net.Listener, b Backend) error {
	s := newServer(b)
	s.maxConns = maxConns // The guest's connections take no descriptors.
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

func (s *server) handleRequests(b Backend) {
	s.mux.HandleFunc("GET /v1/requests", func(w http.ResponseWriter, r *http.Request) {
		dump(&s.encoding, func() iter.Seq[Request] { return slices.Values(b.Requests()) })(w, r)
	})
	s.mux.HandleFunc("POST /v1/requests", func(w http.ResponseWriter, r *http.Request) {
		var request Request
		ask, err := readAsk(w, r)
		if err == nil {
			request, err = b.Ask(ask)
		}
		switch {
		case errors.Is(err, ErrTooManyRequests):
			http.Error(w, err.Error(), http.StatusTooManyRequests)
		case err != nil:
			http.Error(w, err.Error(), http.StatusBadRequest)
		default:
			writeJSON(w, http.StatusOK, request)
		}
	})
	s.mux.HandleFunc("GET /v1/rules", dump(&s.encoding, b.Rules))
	s.mux.HandleFunc("GET /v1/check", func(w http.ResponseWriter, r *http.Request) {
		destination, err := policy.ParseDestination(r.URL.Query().Get("target"))
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		writeJSON(w, http.StatusOK, b.Check(destination))
	})
}

// readAsk returns a valid request, in its normal spelling.
func readAsk(w http.ResponseWriter, r *http.Request) (ask Ask, err error) {
	if err := json.NewDecoder(http.MaxBytesReader(w, r.Body, maxAskSize)).Decode(&ask); err != nil {
		return ask, errors.New(`send a JSON object of at most 8 KiB, with "target" and "reason"`)
	}
	if len(ask.Reason) > MaxReason {
		return ask, fmt.Errorf("the reason has %d bytes, and the limit is %d", len(ask.Reason), MaxReason)
	}
	rule, err := ask.parse()
	if ask.Target, ask.Reason = rule.Target.String(), clean(ask.Reason, MaxReason); ask.Push != "" {
		ask.Push, ask.Write = rule.Subject(), false
	}
	return ask, err
}
