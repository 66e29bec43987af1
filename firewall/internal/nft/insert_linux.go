package nft

import (
	"encoding/binary"
	"errors"
	"os"
	"slices"

	"github.com/google/nftables"
	"golang.org/x/sys/unix"
)

// Insert adds keys to a set at once, in as few transactions as they fit,
// leaving the queue alone.
//
// It is AddKeys and Drain without their garbage. Lookups wait for this call,
// and the libraries' 7 KiB for each one had the collector delay one in fifty.
func (c *Conn) Insert(set *nftables.Set, keys [][]byte) error {
	for chunk := range slices.Chunk(keys, keysPerMessage) {
		c.buffer = appendInsert(c.buffer[:0], set, chunk)
		c.Commits++
		var err error
		if closed := c.raw.Control(func(fd uintptr) { err = transact(int(fd), c.buffer) }); closed != nil {
			return closed
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// transact sends a batch that asks for one acknowledgement. The kernel has
// applied it and queued its answer by the time the write returns.
func transact(fd int, batch []byte) error {
	if _, err := unix.Write(fd, batch); err != nil {
		return os.NewSyscallError("netlink write", err)
	}
	var ack [unix.SizeofNlMsghdr + unix.SizeofNlMsgerr]byte
	n, err := unix.Read(fd, ack[:])
	if err != nil {
		return os.NewSyscallError("netlink read", err)
	}
	if n < len(ack) || binary.NativeEndian.Uint16(ack[4:]) != unix.NLMSG_ERROR {
		return errors.New("netlink: the answer is no acknowledgement")
	}
	if code := int32(binary.NativeEndian.Uint32(ack[unix.SizeofNlMsghdr:])); code != 0 {
		return os.NewSyscallError("adding to a set", unix.Errno(-code))
	}
	return nil
}

func appendInsert(b []byte, set *nftables.Set, keys [][]byte) []byte {
	b = appendMessage(b, unix.NFNL_MSG_BATCH_BEGIN, 0, unix.AF_UNSPEC, unix.NFNL_SUBSYS_NFTABLES)
	message := len(b)
	b = appendMessage(b, unix.NFNL_SUBSYS_NFTABLES<<8|unix.NFT_MSG_NEWSETELEM, unix.NLM_F_ACK|unix.NLM_F_CREATE, byte(set.Table.Family), 0)
	b = appendText(b, unix.NFTA_SET_ELEM_LIST_TABLE, set.Table.Name)
	b = appendText(b, unix.NFTA_SET_ELEM_LIST_SET, set.Name)
	list := len(b)
	b = appendAttribute(b, unix.NLA_F_NESTED|unix.NFTA_SET_ELEM_LIST_ELEMENTS, 0)
	for _, key := range keys {
		padded := (len(key) + 3) &^ 3
		b = appendAttribute(b, unix.NLA_F_NESTED|unix.NFTA_LIST_ELEM, 2*unix.SizeofNlAttr+padded)
		b = appendAttribute(b, unix.NLA_F_NESTED|unix.NFTA_SET_ELEM_KEY, unix.SizeofNlAttr+padded)
		b = append(appendAttribute(b, unix.NFTA_DATA_VALUE, len(key)), key...)
		b = append(b, "\x00\x00\x00"[:padded-len(key)]...)
	}
	binary.NativeEndian.PutUint16(b[list:], uint16(len(b)-list))
	binary.NativeEndian.PutUint32(b[message:], uint32(len(b)-message))
	return appendMessage(b, unix.NFNL_MSG_BATCH_END, 0, unix.AF_UNSPEC, unix.NFNL_SUBSYS_NFTABLES)
}

// appendMessage appends a netfilter request with no attributes.
func appendMessage(b []byte, kind, flags uint16, family byte, resource uint16) []byte {
	b = binary.NativeEndian.AppendUint32(b, unix.SizeofNlMsghdr+4)
	b = binary.NativeEndian.AppendUint16(b, kind)
	b = binary.NativeEndian.AppendUint16(b, unix.NLM_F_REQUEST|flags)
	b = binary.NativeEndian.AppendUint64(b, 0) // sequence number and port
	return binary.BigEndian.AppendUint16(append(b, family, unix.NFNETLINK_V0), resource)
}

// appendAttribute appends the header of an attribute with that much data.
func appendAttribute(b []byte, kind uint16, size int) []byte {
	return binary.NativeEndian.AppendUint16(binary.NativeEndian.AppendUint16(b, uint16(unix.SizeofNlAttr+size)), kind)
}

// appendText appends an attribute that holds text, a NUL and padding.
func appendText(b []byte, kind uint16, text string) []byte {
	b = append(appendAttribute(b, kind, len(text)+1), text...)
	return append(b, "\x00\x00\x00\x00"[len(text)%4:]...)
}
