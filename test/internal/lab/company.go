//go:build linux

package lab

import (
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
)

// A Proxy is tinyproxy, which wants the user "me" and the password "made-up".
type Proxy struct {
	// URL has the login.
	URL string
	log string
}

// Proxy starts tinyproxy on the host until the test ends. Each of config is a further line of its settings.
func (h *Host) Proxy(at netip.AddrPort, config ...string) *Proxy {
	h.t.Helper()
	dir := Dir(h.t)
	p := &Proxy{URL: "http://me:made-up@" + at.String(), log: filepath.Join(dir, "log")}
	text := fmt.Sprintf("Listen %v\nPort %d\nBasicAuth me made-up\nLogLevel Connect\nLogFile %q\nMaxClients 500\n", at.Addr(), at.Port(), p.log)
	for _, line := range config {
		text += line + "\n"
	}
	check(h.t, os.WriteFile(filepath.Join(dir, "conf"), []byte(text), 0o600))
	cmd := h.Command("tinyproxy", "-d", "-c", filepath.Join(dir, "conf"))
	check(h.t, cmd.Start())
	h.t.Cleanup(func() { _, _ = cmd.Process.Kill(), cmd.Wait() })
	Eventually(h.t, "tinyproxy to listen", func() bool {
		conn, err := h.Dial("tcp", at)
		return err == nil && conn.Close() == nil
	})
	return p
}

// Log returns the proxy's log, which has each request's first line.
func (p *Proxy) Log() string {
	text, _ := os.ReadFile(p.log) // It is absent until the first line.
	return string(text)
}
