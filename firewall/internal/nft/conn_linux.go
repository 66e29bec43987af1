// Package nft is limabean's way to netfilter: a writer that keeps within the
// socket's limits, readers for what the kernel holds, and words to write rules in.
package nft

import (
	"errors"
	"slices"
	"syscall"
	"time"

	"github.com/google/nftables"
	"github.com/mdlayher/netlink"
)

const (
	// A message's list of elements has a 16-bit length, which overflows silently.
	keysPerMessage = 1000
	// A batch and its acknowledgements must fit the socket's buffers, which in
	// a user namespace can't grow past about 400 KiB.
	keysPerBatch     = 4000
	messagesPerBatch = 40
	ackTimeout       = 3 * time.Second
)

// A Conn writes to nftables. It has one user at a time, and is to be closed
// and replaced after any error.
type Conn struct {
	*nftables.Conn
	socket         *netlink.Conn
	raw            syscall.RawConn
	buffer         []byte // Insert's
	keys, messages int
	// Commits counts the batches applied, each of which is one ruleset generation.
	Commits uint32
}

// Dial opens a Conn.
func Dial() (*Conn, error) {
	c := &Conn{}
	var err error
	c.Conn, err = nftables.New(nftables.AsLasting(), nftables.WithSockOptions(func(s *netlink.Conn) error {
		c.socket = s
		return errors.Join(s.SetWriteBuffer(1<<20), s.SetReadBuffer(1<<20), s.SetOption(netlink.CapAcknowledge, true))
	}))
	if err != nil {
		return nil, err
	}
	if c.raw, err = c.socket.SyscallConn(); err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return c, nil
}

// Close closes the socket.
func (c *Conn) Close() error { return c.CloseLasting() }

// Commit applies what is queued, as one transaction.
func (c *Conn) Commit() error {
	if err := c.socket.SetDeadline(time.Now().Add(ackTimeout)); err != nil {
		return err
	}
	c.keys, c.messages = 0, 0
	c.Commits++
	return c.Flush()
}

// Reserve makes room for one message with that many keys, by committing the
// queue if it is full. Work that must be atomic is queued without it.
func (c *Conn) Reserve(keys int) error {
	if c.keys+keys > keysPerBatch || c.messages >= messagesPerBatch {
		if err := c.Commit(); err != nil {
			return err
		}
	}
	c.keys += keys
	c.messages++
	return nil
}

// Drain commits whatever was queued through Reserve.
func (c *Conn) Drain() error {
	if c.messages == 0 {
		return nil
	}
	return c.Commit()
}

// AddKeys queues keys for a set, committing as the queue fills.
func (c *Conn) AddKeys(set *nftables.Set, keys [][]byte) error {
	return c.queueKeys(c.SetAddElements, set, keys)
}

// DeleteKeys is the opposite of AddKeys. A key that isn't there is an error.
func (c *Conn) DeleteKeys(set *nftables.Set, keys [][]byte) error {
	return c.queueKeys(c.SetDeleteElements, set, keys)
}

func (c *Conn) queueKeys(queue func(*nftables.Set, []nftables.SetElement) error, set *nftables.Set, keys [][]byte) error {
	for chunk := range slices.Chunk(keys, keysPerMessage) {
		if err := c.Reserve(len(chunk)); err != nil {
			return err
		}
		elements := make([]nftables.SetElement, len(chunk))
		for i, key := range chunk {
			elements[i].Key = key
		}
		if err := queue(set, elements); err != nil {
			return err
		}
	}
	return nil
}
