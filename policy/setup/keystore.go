package setup

import (
	"crypto/sha1"
	"crypto/x509"
	"encoding/binary"
	"fmt"
	"unicode/utf16"
)

// JavaKeyStore returns a trust store in the JKS format, which every JDK reads. Its
// password is that of each JDK's own store, and only guards against damage.
func JavaKeyStore(roots []*x509.Certificate) []byte {
	const magic, version, trustedCertificate = 0xfeedfeed, 2, 2
	be := binary.BigEndian
	text := func(b []byte, s string) []byte { return append(be.AppendUint16(b, uint16(len(s))), s...) }
	store := be.AppendUint32(be.AppendUint32(be.AppendUint32(nil, magic), version), uint32(len(roots)))
	for i, root := range roots {
		store = text(be.AppendUint32(store, trustedCertificate), fmt.Sprint("root-", i))
		store = text(be.AppendUint64(store, uint64(root.NotBefore.UnixMilli())), "X.509")
		store = append(be.AppendUint32(store, uint32(len(root.Raw))), root.Raw...)
	}
	// The format fixes both the hash and the phrase.
	digest := sha1.New()
	_ = binary.Write(digest, be, utf16.Encode([]rune("changeit")))
	digest.Write([]byte("Mighty Aphrodite"))
	digest.Write(store)
	return digest.Sum(store)
}
