package control

import (
	"bytes"
	"context"
	"crypto/x509"
	"encoding/pem"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/limabean/limabean/policy/regular"
)

// rootVariables are those with which people give their tools a company's authority.
var rootVariables = []string{
	"SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "PIP_CERT", "GIT_SSL_CAINFO",
	"AWS_CA_BUNDLE", "CARGO_HTTP_CAINFO", "DENO_CERT", "HTTPLIB2_CA_CERTS", "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH", "NPM_CONFIG_CAFILE",
}

const (
	maxRootFile     = 16 << 20
	keychainTimeout = 20 * time.Second
)

// A Root is a certificate authority that this computer trusts.
type Root struct {
	*x509.Certificate
	// Source is the variable, file or keychain that has it.
	Source string
}

// Roots is a list without repeats.
type Roots []Root

// PEM returns the certificates as one bundle.
func (roots Roots) PEM() string {
	var text strings.Builder
	for _, root := range roots {
		text.Write(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: root.Raw}))
	}
	return text.String()
}

// Pool returns the system's roots together with these.
func (roots Roots) Pool() *x509.CertPool {
	pool, err := x509.SystemCertPool()
	if err != nil {
		pool = x509.NewCertPool()
	}
	for _, root := range roots {
		pool.AddCert(root.Certificate)
	}
	return pool
}

// A rootStore says where a system keeps its roots. Each path is a file or a folder of files.
type rootStore struct {
	// trusted has all that the system trusts, and public those that it came with.
	trusted, public []string
	// security is the path of macOS's program for the keychains.
	security string
}

// ExtraRoots returns the roots that this computer trusts, or that the usual
// variables name, beyond the public ones that its system came with. It returns
// nothing of a file but its certificates, and skips what it can't read.
func ExtraRoots(ctx context.Context) Roots {
	if runtime.GOOS == "darwin" {
		return rootStore{public: []string{"/etc/ssl/cert.pem"}, security: "/usr/bin/security"}.extra(ctx)
	}
	return rootStore{ // These are the places of Debian, Alpine, Arch, Fedora and openSUSE.
		trusted: []string{"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem"},
		public:  []string{"/usr/share/ca-certificates/mozilla", "/usr/share/ca-certificates/trust-source", "/usr/share/pki/ca-trust-source", "/usr/share/pki/trust"},
	}.extra(ctx)
}

func (s rootStore) extra(ctx context.Context) (roots Roots) {
	seen := map[string]bool{}
	for _, der := range readCertificates(s.public...) {
		seen[string(der)] = true
	}
	add := func(source string, ders [][]byte) {
		for _, der := range ders {
			if seen[string(der)] {
				continue
			}
			seen[string(der)] = true
			if cert, err := x509.ParseCertificate(der); err == nil {
				roots = append(roots, Root{cert, source})
			}
		}
	}
	for _, path := range s.trusted {
		add(path, readCertificates(path))
	}
	if s.security != "" {
		add("the keychain", s.keychainRoots(ctx))
	}
	for _, name := range rootVariables {
		add(name, readCertificates(filepath.SplitList(os.Getenv(name))...))
	}
	return roots
}

// keychainRoots returns the authorities in the person's and the system's keychains
// that macOS trusts for TLS. A keychain also holds certificates that nobody trusts.
func (s rootStore) keychainRoots(ctx context.Context) [][]byte {
	ctx, cancel := context.WithTimeout(ctx, keychainTimeout)
	defer cancel()
	all, _ := exec.CommandContext(ctx, s.security, "find-certificate", "-a", "-p").Output() // Without a keychain there are none.
	return slices.DeleteFunc(decodeCertificates(all), func(der []byte) bool {
		cert, err := x509.ParseCertificate(der)
		if err != nil || !cert.IsCA || !bytes.Equal(cert.RawIssuer, cert.RawSubject) {
			return true
		}
		file, err := os.CreateTemp("", "limabean-root-*.pem")
		if err != nil {
			return true
		}
		defer os.Remove(file.Name())
		defer file.Close()
		return pem.Encode(file, &pem.Block{Type: "CERTIFICATE", Bytes: der}) != nil ||
			exec.CommandContext(ctx, s.security, "verify-cert", "-c", file.Name(), "-p", "ssl", "-l", "-L").Run() != nil
	})
}

// readCertificates reads files, and the files in folders.
func readCertificates(paths ...string) (ders [][]byte) {
	for _, path := range paths {
		files := []string{path}
		entries, _ := os.ReadDir(path) // A file has none.
		for _, entry := range entries {
			files = append(files, filepath.Join(path, entry.Name()))
		}
		for _, file := range files {
			text, _ := regular.Read(file, maxRootFile) // What isn't a readable file has no certificates.
			ders = append(ders, decodeCertificates(text)...)
		}
	}
	return ders
}

func decodeCertificates(text []byte) (ders [][]byte) {
	text = bytes.ReplaceAll(text, []byte("\uFEFF"), nil) // Windows starts a file with it.
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		if block.Type == "CERTIFICATE" {
			ders = append(ders, block.Bytes)
		}
	}
	return ders
}

// AbsoluteRootVariables returns the variables that name roots, as NAME=VALUE, for
// a gateway that starts in another folder.
func AbsoluteRootVariables() (environ []string) {
	for _, name := range rootVariables {
		paths := filepath.SplitList(os.Getenv(name))
		for i, path := range paths {
			if absolute, err := filepath.Abs(path); err == nil && path != "" {
				paths[i] = absolute
			}
		}
		if len(paths) > 0 {
			environ = append(environ, name+"="+strings.Join(paths, string(filepath.ListSeparator)))
		}
	}
	return environ
}
