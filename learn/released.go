package learn

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"math"
	"strings"

	"github.com/limabean/limabean/learn/api"
	"github.com/limabean/limabean/policy"
)

// binaryFormats are the headers of the files that earlier releases kept a table
// in, each with the offset of the name in a record. A record is:
//
//	 0  CRC-32 of bytes 4 to 7 and the name
//	 4  length of the name, class, port (2 bytes)
//	 8  lookups, blocked, failed, first, last (8 bytes each)
//	48  state, then the reason padded with zeros
//	88  attempts, blocked attempts (4 bytes each), in version 2 only
//	96  the name, padded with zeros to a multiple of 8
//
// Numbers are little-endian.
var binaryFormats = map[string]int{"limabean counts, v1    \n": 88, "limabean counts, v2    \n": 96}

// loadBinary adds the records in such a file, up to the first that is damaged.
func (t *table) loadBinary(in *bufio.Reader, nameAt int) error {
	for {
		record, err := in.Peek(nameAt)
		if err == nil {
			record, err = in.Peek(nameAt + (int(record[4])+7)&^7)
		}
		if errors.Is(err, io.EOF) {
			return nil // This is the end, or an append that was cut short.
		}
		if err != nil {
			return err
		}
		if s, ok := decodeBinary(record, nameAt); !ok || !t.restore(&s) {
			return fmt.Errorf("damaged: keeping the first %d rows", len(t.rows))
		}
		_, _ = in.Discard(len(record))
	}
}

func decodeBinary(record []byte, nameAt int) (s storedRow, ok bool) {
	le, name := binary.LittleEndian, record[nameAt:][:record[4]]
	s.Name, s.Class, s.Port = string(name), class(record[5]), le.Uint16(record[6:])
	s.Count, s.Blocked, s.Failed = le.Uint64(record[8:]), le.Uint64(record[16:]), le.Uint64(record[24:])
	s.First, s.Last, s.State = int64(le.Uint64(record[32:])), int64(le.Uint64(record[40:])), state(record[48])
	reason, _, _ := strings.Cut(string(record[49:88]), "\x00")
	if s.Reason = policy.Reason(reason); s.Reason == policy.NeedsOwnConnection[:39] { // The one reason that didn't fit.
		s.Reason = policy.NeedsOwnConnection
	}
	// Without a count of its own, each lookup stands for an attempt.
	s.Attempts, s.BlockedAttempts = uint32(min(s.Count, math.MaxUint32)), uint32(min(s.Blocked, math.MaxUint32))
	if nameAt > 88 {
		s.Attempts, s.BlockedAttempts = le.Uint32(record[88:]), le.Uint32(record[92:])
	}
	if s.Class == connection {
		s.Protocol = releasedProtocol(s.Port, s.Reason)
	}
	return s, le.Uint32(record) == crc32.Update(crc32.ChecksumIEEE(record[4:8]), crc32.IEEETable, name)
}

// upgrade fills in what an earlier release left out of a row of a history.
func upgrade(e *api.Entry) {
	if e.Attempts == 0 {
		e.Attempts, e.BlockedAttempts = e.Lookups, e.Blocked
	}
	if e.Kind == Connection && !e.Folded && e.Protocol == "" {
		e.Protocol = releasedProtocol(e.Port, e.Reason).String()
	}
}

// releasedProtocol returns the likeliest protocol of a connection that was stored without one.
func releasedProtocol(port uint16, why policy.Reason) policy.Protocol {
	switch {
	case port == 0 && (why == policy.NotTCP || why == policy.UnsupportedProtocol):
		return policy.OtherProtocol
	case port == 0:
		return policy.ICMP
	case why == policy.NotTCP:
		return policy.UDP
	}
	return policy.TCP
}
