//go:build linux

package run

import (
	"archive/zip"
	"bufio"
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/limabean/limabean/test/internal/lab"
)

func TestCurl(t *testing.T) {
	asEveryone(t, func(t *testing.T, c *computer) {
		r := c.run("--allow good.example.com", `curl -sS https://good.example.com http://good.example.com:8080`)
		if want(t, r, 0, "hello from good.example.com\nhello from good.example.com:8080\n"); r.Stderr != "" {
			t.Errorf("nothing was blocked, yet it said %q", r.Stderr)
		}
		want(t, c.run("--allow good.example.com", `curl -s https://other.example.net; echo $?; curl -s http://198.51.100.20`), 7, "6\n",
			"other.example.net (not listed)", "trust them, add:\n  --read other.example.net\n", "whole domains, add:\n  --read example.net\n", "--allow 198.51.100.20:80\n")
		untouched(t, "the unlisted site", &c.other.Record)
		if c.upstream.Asked("example.net") > 0 {
			t.Errorf("the unlisted name went upstream: %v", c.upstream.Queries())
		}
	})
}

func TestGit(t *testing.T) {
	asEveryone(t, func(t *testing.T, c *computer) {
		served := c.good.Repo("app", map[string]string{"README": "an app\n"})
		want(t, c.run("--allow good.example.com", `set -e; git clone -q https://good.example.com/app.git; cd app; cat README
			git commit -qm Pushed --allow-empty; git push -q; ! git push -q https://other.example.net/app.git`), 0, "an app\n", "--read example.net")
		if got := c.MustRun("git", "-C", served, "log", "-1", "--format=%s"); got != "Pushed\n" {
			t.Errorf("the server's last commit is %q", got)
		}
		untouched(t, "the unlisted site", &c.other.Record)
	})
}

// servePyPI serves the package "bean" as PyPI would, with the index and the files on two domains.
func servePyPI(t *testing.T, c *computer) (files *lab.Web) {
	var wheel bytes.Buffer
	archive := zip.NewWriter(&wheel)
	for name, content := range map[string]string{
		"bean.py":                     "print('a bean')\n",
		"bean-1.0.dist-info/METADATA": "Metadata-Version: 2.1\nName: bean\nVersion: 1.0\n",
		"bean-1.0.dist-info/WHEEL":    "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
		"bean-1.0.dist-info/RECORD":   "",
	} {
		w, err := archive.Create(name)
		check(t, err)
		fmt.Fprint(w, content)
	}
	check(t, archive.Close())
	const file = "/bean-1.0-py3-none-any.whl"
	c.Site("pypi.org", netip.MustParseAddr("203.0.113.1")).Mux.HandleFunc("/simple/bean/", func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, `<!DOCTYPE html><a href="https://files.pythonhosted.org%s">%s</a>`, file, file[1:])
	})
	files = c.Site("files.pythonhosted.org", netip.MustParseAddr("203.0.113.2"))
	files.Mux.HandleFunc(file, func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(wheel.Bytes()) })
	return files
}

func TestPip(t *testing.T) {
	asEveryone(t, func(t *testing.T, c *computer) {
		files := servePyPI(t, c)
		c.write("requirements.txt", "bean==1.0\n")
		const install = `PIP_CONFIG_FILE=/dev/null pip3 install -q --retries 0 --disable-pip-version-check --cert "$SSL_CERT_FILE" \
			--target lib -r requirements.txt && python3 lib/bean.py`
		want(t, c.run("--allow pypi.org", install), 1, "", "--read pythonhosted.org")
		untouched(t, "the unlisted file server", &files.Record)
		want(t, c.run("--allow python", install), 0, "a bean\n")
	})
}

func TestSharedAddressLeadsOnlyToTheAllowedSite(t *testing.T) {
	asEveryone(t, func(t *testing.T, c *computer) {
		r := c.run("--allow good.example.com", `curl -s --connect-to ::good.example.com: https://tenant.example.org
			curl -s --connect-to ::good.example.com: http://tenant.example.org`)
		want(t, r, 0, "limabean blocked tenant.example.org (not listed).\nTo allow it, give `limabean run` this flag:\n\n    --read tenant.example.org\n",
			"tenant.example.org:443 (not listed)", "--read example.org")
		if c.good.Bytes() > 0 {
			t.Errorf("the server got %q", c.good.Received())
		}
	})
}

func TestOfflineAndDeny(t *testing.T) {
	c := asUser(t)
	want(t, c.run("--offline", `curl -s https://other.example.net`), 6, "", "replace --offline with:\n  --read example.net")
	c.Zone.Set("secret.example.com", otherAddr)
	const both = `curl -s https://good.example.com https://secret.example.com`
	r := c.run("--allow example.com --deny secret.example.com", both)
	if want(t, r, 6, "hello from good.example.com\n", "secret.example.com (denied)"); strings.Contains(r.Stderr, "add:") {
		t.Errorf("no flag would allow a denied name, yet it said:\n%s", r.Stderr)
	}
	want(t, c.run("--deny secret.example.com", both), 6, "hello from good.example.com\n", "the network is open", "secret.example.com (denied)")
	untouched(t, "the blocked site", &c.other.Record)
}

func TestUDPNeedsItsPort(t *testing.T) {
	c := asUser(t)
	echo := c.UDP(netip.AddrPortFrom(goodAddr, 7))
	const ping = `exec 3<>/dev/udp/good.example.com/7; echo ping >&3 && head -c 5 <&3`
	want(t, c.run("--allow good.example.com", ping), 1, "", "--allow good.example.com:7")
	untouched(t, "the UDP server", &echo.Record)
	want(t, c.run("--allow good.example.com:7", ping), 0, "ping\n")
}

func TestComputersOwnNameSettingsApply(t *testing.T) {
	c := asUser(t)
	c.SetFile("/etc/hosts", "127.0.0.1 localhost\n198.51.100.20 pinned.example.com\n")
	c.SetFile("/etc/resolv.conf", "nameserver 127.0.0.53\nsearch example.com\n")
	want(t, c.run("--allow example.com", `curl -sS http://pinned.example.com; getent hosts good | tr -s ' '; getent hosts "$HOSTNAME" >/dev/null`),
		0, "hello from pinned.example.com\n198.51.100.10 good.example.com\n")
}

func TestResolvConfMayLinkIntoRun(t *testing.T) {
	c := asUser(t)
	c.SetFile("/run/systemd/resolve/stub-resolv.conf", "nameserver 127.0.0.53\n")
	c.MustRun("sh", "-ec", `cp /etc/nsswitch.conf /etc/hosts "$0"; ln -s ../run/systemd/resolve/stub-resolv.conf "$0/resolv.conf"; mount --bind "$0" /etc`, lab.Dir(t))
	want(t, c.run("--allow good.example.com", `curl -sS http://good.example.com`), 0, "hello from good.example.com\n")
}

func TestManyConnectionsAtOnce(t *testing.T) {
	const connections = 100
	c := asUser(t)
	var all sync.WaitGroup
	all.Add(connections)
	c.good.Mux.HandleFunc("/wait/", func(w http.ResponseWriter, _ *http.Request) {
		all.Done()
		all.Wait()
		fmt.Fprint(w, ".")
	})
	want(t, c.run("--allow good.example.com", fmt.Sprintf(`curl -s -Z --parallel-immediate --parallel-max %d 'http://good.example.com/wait/[1-%[1]d]'`, connections)),
		0, strings.Repeat(".", connections))
}

func TestManyConnectionsInARow(t *testing.T) {
	const connections = 3000
	c := asUser(t)
	c.TCP(netip.AddrPortFrom(goodAddr, 81), func(conn net.Conn) {
		if _, err := http.ReadRequest(bufio.NewReader(conn)); err == nil {
			fmt.Fprint(conn, "HTTP/1.0 200 OK\r\n\r\n.") // The client reads until the server closes.
		}
	})
	want(t, c.run("--allow good.example.com", fmt.Sprintf(`curl -sS 'http://good.example.com:81/[1-%d]'`, connections)), 0, strings.Repeat(".", connections))
}

func TestServersResetIsNotTakenForTheEnd(t *testing.T) {
	c := asUser(t)
	l := c.Listen(netip.AddrPortFrom(goodAddr, 81))
	for _, flags := range []string{"--allow good.example.com", "--allow 198.51.100.10,good.example.com", "--learn"} {
		j := c.start(c.limited(flags, `curl -sN http://good.example.com:81`))
		check(t, l.SetDeadline(time.Now().Add(lab.Patience)))
		conn, err := l.AcceptTCP()
		check(t, err)
		_, err = http.ReadRequest(bufio.NewReader(conn))
		check(t, err)
		fmt.Fprint(conn, "HTTP/1.0 200 OK\r\n\r\nthe first half\n")
		j.expect("the first half")
		check(t, errors.Join(conn.SetLinger(0), conn.Close()))
		want(t, j.wait(), 56, "")
	}
}

func TestClientsResetIsNotTakenForTheEnd(t *testing.T) {
	c := asUser(t)
	ended := make(chan error, 1)
	c.TCP(netip.AddrPortFrom(goodAddr, 9), func(conn net.Conn) {
		_, err := io.Copy(conn, conn)
		ended <- err
	})
	want(t, c.run("--allow good.example.com", `python3 -c '
import socket, struct
s = socket.create_connection(("good.example.com", 9))
s.send(bytes(100))
s.recv(100, socket.MSG_WAITALL)
s.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))'`), 0, "")
	lab.Eventually(t, "the connection to end", func() bool { return len(ended) > 0 })
	if err := <-ended; !errors.Is(err, syscall.ECONNRESET) {
		t.Errorf("the server's connection ended with %v", err)
	}
}

func TestLastDatagramIsSent(t *testing.T) {
	c := asUser(t)
	server := c.UDP(netip.AddrPortFrom(goodAddr, 8125))
	want(t, c.run("--allow good.example.com:8125", `echo bye >/dev/udp/good.example.com/8125`), 0, "")
	lab.Eventually(t, "the datagram", func() bool { return server.Received() == "bye\n" })
}

func TestLargeTransfersArriveWhole(t *testing.T) {
	c := asUser(t)
	data := make([]byte, 16<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	check(t, os.WriteFile(filepath.Join(c.home, "data"), data, 0o644))
	c.good.Mux.HandleFunc("/echo", func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		_, _ = w.Write(body)
	})
	want(t, c.run("--allow good.example.com", `curl -sS -T data https://good.example.com/echo | sha256sum`), 0, fmt.Sprintf("%x  -\n", sha256.Sum256(data)))
}

func TestLastWordsAreSent(t *testing.T) {
	c := asUser(t)
	sizes := make(chan int64, 1)
	c.TCP(netip.AddrPortFrom(goodAddr, 9), func(conn net.Conn) {
		n, _ := io.Copy(io.Discard, conn)
		sizes <- n
	})
	for _, size := range []int64{1, 4 << 20} {
		want(t, c.run("--allow good.example.com", fmt.Sprintf(`exec head -c %d /dev/zero >/dev/tcp/good.example.com/9`, size)), 0, "")
		lab.Eventually(t, "the connection to end", func() bool { return len(sizes) > 0 })
		if got := <-sizes; got != size {
			t.Errorf("the server got %d of %d bytes", got, size)
		}
	}
}
