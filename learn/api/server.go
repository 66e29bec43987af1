package api

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"log"
	"net"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"syscall"
	"time"

	"golang.org/x/net/netutil"

	"github.com/limabean/limabean/policy"
)

// Any local user can connect, so everything that a caller can hold is bounded.
const (
	maxConns      = 256
	dumpChunk     = 7 << 10
	maxHeaderSize = 8 << 10

	readTimeout  = 10 * time.Second
	stallTimeout = 10 * time.Second // for one write
)

// Backend is the service behind the socket. Its methods are called concurrently,
// except that Reload calls never overlap.
type Backend interface {
	Status() Status
	Reload(context.Context) error
	// These must hold no lock, and little memory, while they yield.
	Lookups() iter.Seq[Entry]
	Latest(n int) iter.Seq[Entry]
	History() iter.Seq[Entry]
	Learned() iter.Seq[Learned]
	Rules() iter.Seq[RuleLine]
	// None of these may answer a request or widen the policy.
	Ask(Ask) (Request, error)
	Requests() []Request
	Check(destination policy.Target) Decision
	// Subscribe returns new events until cancel is called.
	Subscribe() (events <-chan Event, cancel func(), err error)
}

// Serve answers on l until ctx ends. Then it closes l and every connection,
// waits for their handlers, and returns nil.
func Serve(ctx context.Context, l net.Listener, b Backend) error {
	s := newServer(b)
	s.mux.HandleFunc("GET /v1/status", s.status)
	s.mux.HandleFunc("POST /v1/reload", s.reload)
	s.mux.HandleFunc("GET /v1/lookups", s.lookups)
	s.mux.HandleFunc("GET /v1/learned", dump(&s.encoding, b.Learned))
	s.mux.HandleFunc("GET /v1/events", s.events)
	s.mux.HandleFunc("GET /v1/history", dump(&s.encoding, b.History))
	s.handleRequests(b)
	return s.serve(ctx, l)
}

func newServer(b Backend) *server {
	return &server{backend: b, maxConns: connLimit(), reloading: make(chan struct{}, 1)}
}

func (s *server) serve(ctx context.Context, l net.Listener) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	srv := &http.Server{
		Handler:        &s.mux,
		BaseContext:    func(net.Listener) context.Context { return ctx },
		ConnState:      s.track,
		ReadTimeout:    readTimeout,
		WriteTimeout:   callTimeout,
		MaxHeaderBytes: maxHeaderSize,
		ErrorLog:       log.New(io.Discard, "", 0), // or callers could fill the journal
	}
	srv.SetKeepAlivesEnabled(false)
	s.running.Go(func() {
		<-ctx.Done()
		srv.Close()
	})
	err := srv.Serve(netutil.LimitListener(l, s.maxConns))
	cancel()
	s.running.Wait()
	if errors.Is(err, http.ErrServerClosed) {
		return nil
	}
	return err
}

// connLimit leaves most of a small allowance of descriptors to the rest of the service.
func connLimit() int {
	var files syscall.Rlimit
	if syscall.Getrlimit(syscall.RLIMIT_NOFILE, &files) != nil {
		return maxConns
	}
	return int(max(4, min(maxConns, files.Cur/8)))
}

type server struct {
	backend   Backend
	mux       http.ServeMux
	maxConns  int
	reloading chan struct{} // full during a reload
	encoding  sync.Mutex
	running   sync.WaitGroup

	mu     sync.Mutex
	silent []net.Conn // connections that have yet to send a request, oldest first
}

// track counts connections, and closes the oldest silent one when there are too
// many, so that idle connections can't keep a real caller out.
func (s *server) track(c net.Conn, state http.ConnState) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.silent = slices.DeleteFunc(s.silent, func(other net.Conn) bool { return other == c })
	switch state {
	case http.StateNew:
		s.running.Add(1)
		if s.silent = append(s.silent, c); len(s.silent) > s.maxConns/2 {
			s.silent[0].Close()
			s.silent = slices.Delete(s.silent, 0, 1)
		}
	case http.StateClosed:
		s.running.Done()
	}
}

func (s *server) status(w http.ResponseWriter, _ *http.Request) {
	writeStatus(w, http.StatusOK, s.backend.Status())
}

func (s *server) lookups(w http.ResponseWriter, r *http.Request) {
	rows := s.backend.Lookups
	if r.URL.Query().Has("latest") {
		n, err := strconv.Atoi(r.URL.Query().Get("latest"))
		if err != nil || n < 0 || n > MaxLatest {
			http.Error(w, fmt.Sprintf("latest must be a number up to %d", MaxLatest), http.StatusBadRequest)
			return
		}
		rows = func() iter.Seq[Entry] { return s.backend.Latest(n) }
	}
	dump(&s.encoding, rows)(w, r)
}

func (s *server) reload(w http.ResponseWriter, r *http.Request) {
	select {
	case s.reloading <- struct{}{}:
	case <-r.Context().Done():
		http.Error(w, "the reload was abandoned", http.StatusServiceUnavailable)
		return
	}
	err := s.backend.Reload(r.Context())
	<-s.reloading
	status, code := s.backend.Status(), http.StatusOK
	if err != nil {
		status.Error, code = err.Error(), http.StatusUnprocessableEntity
	}
	writeStatus(w, code, status)
}

func writeStatus(w http.ResponseWriter, code int, status Status) {
	status.Upstreams = append([]string{}, status.Upstreams...) // [] rather than null
	status.Listeners = append([]string{}, status.Listeners...)
	writeJSON(w, code, status)
}

func writeJSON(w http.ResponseWriter, code int, v any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(code)
	_ = json.NewEncoder(w).Encode(v) // it fails only if the caller has left
}

// dump writes an array a chunk at a time, so that a caller who stalls holds one
// chunk and keeps nobody waiting. Callers take turns only at encoding, which
// leaves the other processors to the resolver.
func dump[T any](encoding *sync.Mutex, rows func() iter.Seq[T]) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		chunk, separator := bytes.NewBufferString("["), ""
		enc := json.NewEncoder(chunk)
		for row := range rows() {
			chunk.WriteString(separator)
			separator = ","
			encoding.Lock()
			err := enc.Encode(row)
			encoding.Unlock()
			if err == nil && chunk.Len() >= dumpChunk {
				_, err = chunk.WriteTo(stallWriter{w})
			}
			if err != nil {
				return
			}
		}
		chunk.WriteString("]\n")
		_, _ = chunk.WriteTo(stallWriter{w}) // it fails only if the caller has left
	}
}

func (s *server) events(w http.ResponseWriter, r *http.Request) {
	events, cancel, err := s.backend.Subscribe()
	if err != nil {
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
		return
	}
	defer cancel()
	w.Header().Set("Content-Type", "application/jsonl")
	enc, control := json.NewEncoder(stallWriter{w}), http.NewResponseController(w)
	for {
		if len(events) == 0 && control.Flush() != nil {
			return
		}
		select {
		case e, ok := <-events:
			if !ok || enc.Encode(e) != nil {
				return
			}
		case <-r.Context().Done():
			return
		}
	}
}

// stallWriter gives up on a caller that stops reading.
type stallWriter struct{ w http.ResponseWriter }

func (s stallWriter) Write(p []byte) (int, error) {
	if err := http.NewResponseController(s.w).SetWriteDeadline(time.Now().Add(stallTimeout)); err != nil {
		return 0, err
	}
	return s.w.Write(p)
}
