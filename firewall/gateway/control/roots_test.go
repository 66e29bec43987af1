package control

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
)

func newRoot(t *testing.T, name string) string {
	key := ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))
	template := &x509.Certificate{Subject: pkix.Name{CommonName: name}, IsCA: true, BasicConstraintsValid: true}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		t.Fatal(err)
	}
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}))
}

func TestExtraRoots(t *testing.T) {
	t.Chdir(t.TempDir())
	public, trusted, key := newRoot(t, "public"), newRoot(t, "in keychain"), "-----BEGIN PRIVATE KEY-----\nAAAA\n-----END PRIVATE KEY-----\n"
	for path, text := range map[string]string{
		"public/a.crt": public,
		"system.pem":   public + newRoot(t, "installed"),
		"node.pem":     "\uFEFF" + strings.ReplaceAll(newRoot(t, "saved on Windows"), "\n", "\r\n") + key + public,
		"dir/b.pem":    "a comment\n" + newRoot(t, "in a folder"),
		"keychain":     trusted + newRoot(t, "distrusted"),
		"trusted":      trusted,
		// This stands in for macOS's program.
		"security": "#!/bin/sh\ncase $1 in find-certificate) cat keychain;; verify-cert) cmp -s \"$3\" trusted;; esac\n",
	} {
		if os.MkdirAll(filepath.Dir(path), 0o700) != nil || os.WriteFile(path, []byte(text), 0o700) != nil {
			t.Fatal("can't write", path)
		}
	}
	if err := syscall.Mkfifo("pipe", 0o600); err != nil {
		t.Fatal(err)
	}
	for _, name := range rootVariables {
		t.Setenv(name, map[string]string{"NODE_EXTRA_CA_CERTS": "node.pem", "PIP_CERT": "node.pem", "SSL_CERT_DIR": "missing:dir", "DENO_CERT": "pipe"}[name])
	}
	roots := rootStore{trusted: []string{"system.pem"}, public: []string{"public"}, security: "./security"}.extra(t.Context())
	var got []string
	for _, root := range roots {
		got = append(got, root.Subject.CommonName+" from "+root.Source)
	}
	want := []string{"installed from system.pem", "in keychain from the keychain", "in a folder from SSL_CERT_DIR", "saved on Windows from NODE_EXTRA_CA_CERTS"}
	if !slices.Equal(got, want) || strings.Count(roots.PEM(), "BEGIN") != len(want) {
		t.Errorf("got %q, want %q; the bundle is\n%s", got, want, roots.PEM())
	}
	dir, _ := os.Getwd()
	if environ := AbsoluteRootVariables(); !slices.Contains(environ, fmt.Sprintf("SSL_CERT_DIR=%s/missing:%[1]s/dir", dir)) || len(environ) != 4 {
		t.Errorf("the variables are %q", environ)
	}
}
