package proxy

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/limabean/limabean/policy"
)

const (
	// A leaf is valid for this long before and after it is issued, since a guest's
	// clock can be far off when the computer has slept.
	leafMargin = 30 * 24 * time.Hour
	// maxLeaves bounds the cache, since a rule covers any number of subdomains.
	maxLeaves = 1024
)

// An authority issues the certificates that the guest is shown. Each names one
// host and no other, so an HTTP/2 client doesn't reuse a connection for another.
type authority struct {
	ca  tls.Certificate
	key *ecdsa.PrivateKey // of every leaf

	mu     sync.Mutex
	leaves map[policy.Name]*leaf
}

type leaf struct {
	tls.Certificate
	issued time.Time
	// trusted is when a client last showed its trust in it by a request, in Unix nanoseconds.
	trusted atomic.Int64
}

func newAuthority(certificate, key string) (a *authority, err error) {
	a = &authority{leaves: map[policy.Name]*leaf{}}
	if a.ca, err = tls.X509KeyPair([]byte(certificate), []byte(key)); err != nil {
		return nil, fmt.Errorf("the VM's certificate authority is damaged: %w", err)
	}
	a.key, err = ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	return a, err
}

func (a *authority) certificate(host policy.Name, now time.Time) (*leaf, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	now = now.Round(0)
	if l, ok := a.leaves[host]; ok && now.Sub(l.issued).Abs() < leafMargin/2 {
		return l, nil
	}
	// crypto/x509 adds the authority's key ID, which Python 3.13 demands.
	der, err := x509.CreateCertificate(rand.Reader, &x509.Certificate{
		Subject:               pkix.Name{Organization: []string{"limabean"}},
		DNSNames:              []string{string(host)},
		NotBefore:             now.Add(-leafMargin),
		NotAfter:              now.Add(leafMargin),
		KeyUsage:              x509.KeyUsageDigitalSignature,
		ExtKeyUsage:           []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
		BasicConstraintsValid: true,
	}, a.ca.Leaf, a.key.Public(), a.ca.PrivateKey)
	if err != nil {
		return nil, err
	}
	if len(a.leaves) >= maxLeaves {
		clear(a.leaves)
	}
	a.leaves[host] = &leaf{Certificate: tls.Certificate{Certificate: [][]byte{der}, PrivateKey: a.key}, issued: now}
	return a.leaves[host], nil
}
