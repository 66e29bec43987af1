//go:build linux

package lab

import (
	"cmp"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"os"
	"path/filepath"
	"sync"
	"time"
)

// An authority signs a certificate for any name that a client asks for.
type authority struct {
	file   string
	key    *ecdsa.PrivateKey // the servers' too
	cert   *x509.Certificate
	issued sync.Map // by name
}

var labAuthority = sync.OnceValues(func() (a *authority, err error) {
	a = &authority{file: filepath.Join(os.Getenv(dirVariable), "ca.pem")}
	if a.key, err = ecdsa.GenerateKey(elliptic.P256(), rand.Reader); err != nil {
		return nil, err
	}
	ca := certificate("limabean lab")
	ca.IsCA, ca.BasicConstraintsValid, ca.KeyUsage = true, true, x509.KeyUsageCertSign
	der, err := x509.CreateCertificate(rand.Reader, ca, ca, a.key.Public(), a.key)
	if err != nil {
		return nil, err
	}
	if a.cert, err = x509.ParseCertificate(der); err != nil {
		return nil, err
	}
	return a, os.WriteFile(a.file, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}), 0o644)
})

func theAuthority(t T) *authority {
	t.Helper()
	root(t)
	a, err := labAuthority()
	check(t, err)
	return a
}

func certificate(name string) *x509.Certificate {
	return &x509.Certificate{
		Subject:   pkix.Name{CommonName: name},
		NotBefore: time.Now().Add(-48 * time.Hour),
		NotAfter:  time.Now().Add(48 * time.Hour),
	}
}

// issue returns a certificate for the server name or, with none, for the address dialled.
func (a *authority) issue(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
	ip := hello.Conn.LocalAddr().(*net.TCPAddr).IP
	name := cmp.Or(hello.ServerName, ip.String())
	if cert, ok := a.issued.Load(name); ok {
		return cert.(*tls.Certificate), nil
	}
	leaf := certificate(name)
	leaf.ExtKeyUsage = []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}
	if hello.ServerName == "" {
		leaf.IPAddresses = []net.IP{ip}
	} else {
		leaf.DNSNames = []string{name}
	}
	der, err := x509.CreateCertificate(rand.Reader, leaf, a.cert, a.key.Public(), a.key)
	if err != nil {
		return nil, err
	}
	cert := &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: a.key}
	a.issued.Store(name, cert)
	return cert, nil
}

// CAFile returns the path of the lab's root certificate, in PEM form.
func CAFile(t T) string { return theAuthority(t).file }

// ServerTLS returns settings for a server that has a certificate for every name.
func ServerTLS(t T) *tls.Config { return &tls.Config{GetCertificate: theAuthority(t).issue} }

// ClientTLS returns settings for a client that trusts the lab's servers.
func ClientTLS(t T, serverName string) *tls.Config {
	roots := x509.NewCertPool()
	roots.AddCert(theAuthority(t).cert)
	return &tls.Config{RootCAs: roots, ServerName: serverName}
}
