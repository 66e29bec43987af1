package nft

import (
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"iter"
	"strings"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// A Reader asks netfilter what it holds. It streams replies and leaves them
// undecoded, so it can look at rules of any origin and tables of any size.
// It has one user at a time.
type Reader struct{ handle *nl.SocketHandle }

// NewReader opens a Reader.
func NewReader() (*Reader, error) {
	socket, err := nl.Subscribe(unix.NETLINK_NETFILTER)
	if err != nil {
		return nil, err
	}
	return &Reader{&nl.SocketHandle{Socket: socket}}, nil
}

// Close closes the socket.
func (r *Reader) Close() { r.handle.Close() }

// ask sends a request and passes the attributes of each reply to each.
func (r *Reader) ask(kind, flags int, header *nl.Nfgenmsg, each func(attributes), attrs ...*nl.RtAttr) error {
	req := nl.NewNetlinkRequest(kind, flags)
	req.Sockets = map[int]*nl.SocketHandle{unix.NETLINK_NETFILTER: r.handle}
	req.AddData(header)
	for _, attr := range attrs {
		req.AddData(attr)
	}
	return req.ExecuteIter(unix.NETLINK_NETFILTER, 0, func(msg []byte) bool {
		each(msg[nl.SizeofNfgenmsg:])
		return true
	})
}

// dump lists one kind of object in an inet table. A missing table has none.
func (r *Reader) dump(kind int, table string, each func(attributes), attrs ...*nl.RtAttr) error {
	// The table's name is the first attribute of every kind of object.
	attrs = append(attrs, nl.NewRtAttr(unix.NFTA_TABLE_NAME, nl.ZeroTerminated(table)))
	var err error
	for range 5 {
		var found []attributes
		err = r.ask(unix.NFNL_SUBSYS_NFTABLES<<8|kind, unix.NLM_F_DUMP, &nl.Nfgenmsg{NfgenFamily: unix.NFPROTO_INET}, func(a attributes) {
			if a.text(unix.NFTA_TABLE_NAME) == table {
				found = append(found, a)
			}
		}, attrs...)
		if errors.Is(err, nl.ErrDumpInterrupted) {
			continue // somebody committed meanwhile
		}
		for _, a := range found {
			each(a)
		}
		break
	}
	if errors.Is(err, unix.ENOENT) {
		return nil
	}
	return err
}

// Generation returns the number that the kernel raises at each change to any table.
func (r *Reader) Generation() (generation uint32, err error) {
	err = r.ask(unix.NFNL_SUBSYS_NFTABLES<<8|unix.NFT_MSG_GETGEN, 0, &nl.Nfgenmsg{}, func(a attributes) {
		generation = a.number(unix.NFTA_GEN_ID)
	})
	return generation, err
}

// A Hook says where a base chain sits. It is zero for a regular chain.
type Hook struct {
	Type     string
	Number   uint32
	Priority int32
}

// An Outline describes a table, all but its sets' elements.
type Outline struct {
	Exists bool
	Chains map[string]Hook
	Sets   []string
	// Sum changes with any edit to the table's flags, chains, rules or list of sets.
	Sum [sha256.Size]byte
}

// Outline reads the outline of an inet table.
func (r *Reader) Outline(table string) (Outline, error) {
	o, sum := Outline{Chains: map[string]Hook{}}, sha256.New()
	err := errors.Join(
		r.dump(unix.NFT_MSG_GETTABLE, table, func(a attributes) {
			o.Exists = true
			sum.Write(a)
		}),
		r.dump(unix.NFT_MSG_GETCHAIN, table, func(a attributes) {
			hook := a.get(unix.NFTA_CHAIN_HOOK)
			o.Chains[a.text(unix.NFTA_CHAIN_NAME)] = Hook{
				a.text(unix.NFTA_CHAIN_TYPE), hook.number(unix.NFTA_HOOK_HOOKNUM), int32(hook.number(unix.NFTA_HOOK_PRIORITY)),
			}
			sum.Write(a)
		}),
		r.dump(unix.NFT_MSG_GETRULE, table, func(a attributes) { sum.Write(a) }),
		r.dump(unix.NFT_MSG_GETSET, table, func(a attributes) {
			if a.number(unix.NFTA_SET_FLAGS)&unix.NFT_SET_ANONYMOUS == 0 {
				o.Sets = append(o.Sets, a.text(unix.NFTA_SET_NAME))
				sum.Write(a.get(unix.NFTA_SET_NAME))
			}
		}),
	)
	sum.Sum(o.Sum[:0])
	return o, err
}

// Keys returns the keys in a set.
func (r *Reader) Keys(table, set string) (map[string]bool, error) {
	keys := map[string]bool{}
	return keys, r.dump(unix.NFT_MSG_GETSETELEM, table, func(a attributes) {
		for _, element := range a.get(unix.NFTA_SET_ELEM_LIST_ELEMENTS).all() {
			keys[string(element.get(unix.NFTA_SET_ELEM_KEY).get(unix.NFTA_DATA_VALUE))] = true
		}
	}, nl.NewRtAttr(unix.NFTA_SET_ELEM_LIST_SET, nl.ZeroTerminated(set)))
}

// attributes is a run of netlink attributes. What is absent reads as zero.
type attributes []byte

func (a attributes) all() iter.Seq2[uint16, attributes] {
	return func(yield func(uint16, attributes) bool) {
		parsed, _ := nl.ParseRouteAttr(a) // the kernel's own encoding
		for _, attr := range parsed {
			if !yield(attr.Attr.Type&nl.NLA_TYPE_MASK, attr.Value) {
				return
			}
		}
	}
}

func (a attributes) get(kind uint16) attributes {
	for k, value := range a.all() {
		if k == kind {
			return value
		}
	}
	return nil
}

func (a attributes) text(kind uint16) string { return strings.TrimSuffix(string(a.get(kind)), "\x00") }

// number reads a big-endian integer of up to four bytes.
func (a attributes) number(kind uint16) uint32 {
	var padded [4]byte
	value := a.get(kind)
	copy(padded[max(0, 4-len(value)):], value)
	return binary.BigEndian.Uint32(padded[:])
}
