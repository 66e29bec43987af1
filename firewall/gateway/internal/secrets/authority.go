package secrets

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"fmt"
	"sync"
	"time"

	"github.com/limabean/limabean/policy"
)

// A leaf is valid for this long before and after it is issued, since a guest's
// clock can be far off when the computer has slept.
const leafMargin = 30 * 24 * time.Hour

func parseAuthority(certificate, key string) (*tls.Certificate, error) {
	ca, err := tls.X509KeyPair([]byte(certificate), []byte(key))
	if err != nil {
		return nil, fmt.Errorf("the secrets' certificate authority is damaged: %w", err)
	}
	return &ca, nil
}

// A leaf is the certificate that the guest is shown for one host. It names no
// other, so an HTTP/2 client doesn't reuse the connection for one.
type leaf struct {
	authority *tls.Certificate
	host      policy.Name

	mu     sync.Mutex
	cert   *tls.Certificate
	issued time.Time
}

func (l *leaf) certificate(now time.Time) (*tls.Certificate, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if now = now.Round(0); l.cert != nil && now.Sub(l.issued).Abs() < leafMargin/2 {
		return l.cert, nil
	}
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	// crypto/x509 adds the authority's key ID, which Python 3.13 demands.
	der, err := x509.CreateCertificate(rand.Reader, &x509.Certificate{
		Subject:               pkix.Name{Organization: []string{"limabean"}},
		DNSNames:              []string{string(l.host)},
		NotBefore:             now.Add(-leafMargin),
		NotAfter:              now.Add(leafMargin),
		KeyUsage:              x509.KeyUsageDigitalSignature,
		ExtKeyUsage:           []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
		BasicConstraintsValid: true,
	}, l.authority.Leaf, key.Public(), l.authority.PrivateKey)
	if err != nil {
		return nil, err
	}
	l.cert, l.issued = &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key}, now
	return l.cert, nil
}
