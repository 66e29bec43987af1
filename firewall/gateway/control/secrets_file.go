package control

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"time"
)

// SecretsName is the [SecretsFile] in the gateway's state folder, which it reads as it starts.
const SecretsName = "secrets.json"

const (
	secretsVersion = 1
	maxSecretsFile = 4 << 20
)

// SecretsFile is what the host writes for every gateway, with or without secrets. It holds the key of the
// VM's certificate authority, so it is for its owner alone and in no mount.
type SecretsFile struct {
	Version          int               `json:"version"`
	Secrets          []Secret          `json:"secrets"`
	Placeholders     map[string]string `json:"placeholders"` // by the secret's name
	OtherCredentials bool              `json:"other_credentials,omitempty"`
	Certificate      string            `json:"certificate"` // the authority's, in PEM form
	Key              string            `json:"key"`         // the same
}

// NewSecretsFile gives the secrets an authority and placeholders. It keeps those
// of earlier, which may be nil, since programs in the guest may have saved them.
func NewSecretsFile(secrets []Secret, otherCredentials bool, earlier *SecretsFile) (*SecretsFile, error) {
	f := &SecretsFile{Version: secretsVersion, Secrets: secrets, Placeholders: map[string]string{}, OtherCredentials: otherCredentials}
	if earlier == nil {
		earlier = &SecretsFile{}
		if err := earlier.newAuthority(); err != nil {
			return nil, fmt.Errorf("making a certificate authority: %w", err)
		}
	}
	f.Certificate, f.Key = earlier.Certificate, earlier.Key
	for _, s := range secrets {
		if f.Placeholders[s.Name] = earlier.Placeholders[s.Name]; f.Placeholders[s.Name] == "" {
			f.Placeholders[s.Name] = newPlaceholder(s.Name)
		}
	}
	return f, nil
}

// ReadSecretsFile reads the JSON form.
func ReadSecretsFile(r io.Reader) (*SecretsFile, error) {
	var f SecretsFile
	err := json.NewDecoder(io.LimitReader(r, maxSecretsFile)).Decode(&f)
	switch {
	case f.Version > secretsVersion:
		return nil, fmt.Errorf("%s was written by a newer limabean (format %d)", SecretsName, f.Version)
	case err != nil:
		return nil, fmt.Errorf("%s is damaged: %w", SecretsName, err)
	case f.Version < 1 || f.Certificate == "" || f.Key == "":
		return nil, fmt.Errorf("%s is damaged: it lacks its version or its authority", SecretsName)
	}
	return &f, nil
}

func (f *SecretsFile) newAuthority() error {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return err
	}
	// Python 3.13 refuses an authority that has no key usage.
	template := &x509.Certificate{
		Subject:               pkix.Name{CommonName: "limabean " + rand.Text()[:8]},
		NotBefore:             time.Now().AddDate(0, -1, 0),
		NotAfter:              time.Now().AddDate(20, 0, 0),
		KeyUsage:              x509.KeyUsageCertSign | x509.KeyUsageCRLSign,
		BasicConstraintsValid: true,
		IsCA:                  true,
		MaxPathLenZero:        true,
	}
	cert, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return err
	}
	keyBytes, err := x509.MarshalPKCS8PrivateKey(key)
	f.Certificate = string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert}))
	f.Key = string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyBytes}))
	return err
}
