//go:build linux

package lab

import (
	"bytes"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/cgi"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
)

// A Request is one that reached a [Web].
type Request struct {
	Method, Host, Path string
	ServerName         string // from TLS
}

// A Web is a web server for any name: HTTP on ports 80 and 8080, HTTPS on 443
// and 8443. Unless Mux says otherwise, it answers "hello from HOST\n". Its
// Record holds the bytes as they arrived, before any decryption.
type Web struct {
	Record
	Mux *http.ServeMux

	host     *Host
	logMu    sync.Mutex
	requests []Request
	token    string
}

// Web starts one web server on all the addresses.
func (h *Host) Web(addrs ...netip.Addr) *Web {
	h.t.Helper()
	w := &Web{Mux: http.NewServeMux(), host: h}
	w.Mux.HandleFunc("/", func(rw http.ResponseWriter, r *http.Request) { fmt.Fprintln(rw, "hello from", r.Host) })
	for _, a := range addrs {
		for port, secure := range map[uint16]bool{80: false, 8080: false, 443: true, 8443: true} {
			w.serve(netip.AddrPortFrom(a, port), secure)
		}
	}
	return w
}

// Site gives a name these addresses, and starts a web server on them.
func (in *Internet) Site(name string, addrs ...netip.Addr) *Web {
	in.t.Helper()
	in.Zone.Set(name, addrs...)
	return in.Web(addrs...)
}

func (w *Web) serve(at netip.AddrPort, secure bool) {
	l := recordedListener{w.host.Listen(at), &w.Record}
	server := &http.Server{Handler: http.HandlerFunc(w.handle), TLSConfig: ServerTLS(w.host.t), ErrorLog: log.New(io.Discard, "", 0)}
	w.host.t.Cleanup(func() { server.Close() })
	go func() {
		if secure {
			_ = server.ServeTLS(l, "", "")
		} else {
			_ = server.Serve(l)
		}
	}()
}

func (w *Web) handle(rw http.ResponseWriter, r *http.Request) {
	seen := Request{Method: r.Method, Host: r.Host, Path: r.URL.Path}
	if r.TLS != nil {
		seen.ServerName = r.TLS.ServerName
	}
	w.logMu.Lock()
	w.requests = append(w.requests, seen)
	token := w.token
	w.logMu.Unlock()
	_, password, _ := r.BasicAuth()
	_, bearer, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	if token != "" && !slices.Contains([]string{password, bearer, r.Header.Get("X-Api-Key")}, token) {
		rw.Header().Set("WWW-Authenticate", `Basic realm="lab"`)
		http.Error(rw, "no valid token", http.StatusUnauthorized)
		return
	}
	w.Mux.ServeHTTP(rw, r)
}

// Demand makes the server answer 401 to any request without the token, which
// may be in Authorization or X-Api-Key.
func (w *Web) Demand(token string) {
	w.logMu.Lock()
	defer w.logMu.Unlock()
	w.token = token
}

// Requests returns the requests so far, oldest first.
func (w *Web) Requests() []Request {
	w.logMu.Lock()
	defer w.logMu.Unlock()
	return slices.Clone(w.requests)
}

// Repo serves a git repository at /NAME.git that anyone may clone and push to.
// Its branch main has one commit of the files. Repo returns its folder.
func (w *Web) Repo(name string, files map[string]string) string {
	h := w.host
	h.t.Helper()
	work, served := Dir(h.t), Dir(h.t)
	for file, content := range files {
		path := filepath.Join(work, file)
		check(h.t, os.MkdirAll(filepath.Dir(path), 0o755))
		check(h.t, os.WriteFile(path, []byte(content), 0o644))
	}
	bare := filepath.Join(served, name+".git")
	h.MustRun("sh", "-ec", `cd "$0"; git init -qb main; git add .; git commit -qm Start --allow-empty
		git clone -q --bare -c http.receivepack=true . "$1"`, work, bare)

	git, err := exec.LookPath("git")
	check(h.t, err)
	backend := &cgi.Handler{Path: git, Args: []string{"http-backend"}, Env: []string{"GIT_PROJECT_ROOT=" + served, "GIT_HTTP_EXPORT_ALL=1"}}
	w.Mux.HandleFunc("/"+name+".git/", func(rw http.ResponseWriter, r *http.Request) {
		// CGI takes no chunked bodies, which git sends for large pushes.
		body, err := io.ReadAll(r.Body)
		if err != nil {
			http.Error(rw, err.Error(), http.StatusBadRequest)
			return
		}
		r.Body, r.ContentLength, r.TransferEncoding = io.NopCloser(bytes.NewReader(body)), int64(len(body)), nil
		backend.ServeHTTP(rw, r)
	})
	return bare
}
