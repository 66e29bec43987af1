//go:build linux

package run

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"testing"
	"time"

	"github.com/limabean/limabean/test/internal/lab"
)

// slowReader prints the digest of what it receives, once the connection has ended in order.
const slowReader = `import hashlib, socket, sys, time
s = socket.socket()
s.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, int(sys.argv[1]))
s.connect(("good.example.com", 9))
s.send(bytes(100))
time.sleep(0.3)
digest = hashlib.sha256()
while data := s.recv(50000):
    digest.update(data)
print(digest.hexdigest())`

func TestDownloadFillsEveryBufferAndArrivesWhole(t *testing.T) {
	c := asUser(t)
	data := make([]byte, 24<<20+1)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	c.TCP(netip.AddrPortFrom(goodAddr, 9), func(conn net.Conn) {
		_, _ = conn.Read(make([]byte, 100))
		_, _ = conn.Write(data) // The digest shows a failure.
	})
	c.write("read.py", slowReader)
	// A segment size of 0 is the link's own.
	want(t, c.run("--allow good.example.com", `python3 read.py 0; python3 read.py 1000`), 0, fmt.Sprintf("%x\n%[1]x\n", sha256.Sum256(data)))
}

func TestResetInALargeDownloadIsPassedOn(t *testing.T) {
	c := asUser(t)
	l := c.Listen(netip.AddrPortFrom(goodAddr, 9))
	c.write("read.py", slowReader)
	j := c.start(c.limited("--allow good.example.com", `python3 read.py 0`))
	check(t, l.SetDeadline(time.Now().Add(lab.Patience)))
	conn, err := l.AcceptTCP()
	check(t, err)
	_, err = conn.Write(make([]byte, 24<<20))
	check(t, errors.Join(err, conn.SetLinger(0), conn.Close()))
	want(t, j.wait(), 1, "", "ConnectionResetError")
}
