package run

import (
	"context"
	"crypto/x509"
	"encoding/asn1"
	"encoding/pem"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/limabean/limabean/firewall/gateway/control"
	"github.com/limabean/limabean/hostctl/lima"
	"github.com/limabean/limabean/policy/setup"
)

// The command's files of trusted roots, in its own /run.
const (
	bundleFile   = ownDir + "/roots.pem"
	keyStoreFile = ownDir + "/roots.jks"
)

var (
	// systemBundles are where Debian, Fedora, openSUSE and Alpine keep their roots.
	systemBundles = []string{setup.GuestBundle, "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem"}
	// systemKeyStores are where Debian and Alpine, Fedora and openSUSE keep those of their JDKs.
	systemKeyStores = []string{"/etc/ssl/certs/java/cacerts", "/etc/pki/java/cacerts", "/var/lib/ca-certificates/java-cacerts"}
)

// trust makes the command's clients trust the run's authority, beside the roots
// that they trust outside. Nothing changes for any other process.
func (v *view) trust(ctx context.Context, env setup.Environment) {
	added := control.ExtraRoots(ctx).PEM() + env.Certificate
	bundles := existing(systemBundles...)
	var system []byte
	if len(bundles) > 0 {
		system, _ = os.ReadFile(bundles[0]) // One that can't be read is of no use outside either.
	}
	bundle := string(system) + "\n" + added
	for _, path := range append(bundles, bundleFile) {
		v.Files[path] = bundle
	}
	v.trustInJava(bundle, env.Variables)
	v.trustInNSS(ctx, added)
}

// existing returns the files that the paths lead to, without repeats.
func existing(paths ...string) (files []string) {
	for _, path := range paths {
		if path, err := filepath.EvalSymlinks(path); err == nil && !slices.Contains(files, path) {
			files = append(files, path)
		}
	}
	return files
}

// trustInJava replaces the system's key store. Any other JDK has a store of its
// own, and is given ours by a variable, at the cost of a line on standard error.
func (v *view) trustInJava(bundle string, variables map[string]string) {
	system, home := existing(systemKeyStores...), os.Getenv("JAVA_HOME")
	if java, err := exec.LookPath("java"); home == "" && err == nil {
		home = filepath.Join(behindLinks(java), "../..")
	}
	own := existing(home+"/lib/security/cacerts", home+"/jre/lib/security/cacerts")
	roots := certificates(bundle)
	for _, path := range existing(slices.Concat(system, own)...) {
		data, _ := os.ReadFile(path)
		roots = append(roots, certificatesInKeyStore(data)...)
	}
	store := string(setup.JavaKeyStore(roots))
	for _, path := range append(system, keyStoreFile) {
		v.Files[path] = store
	}
	if len(own) == 0 || !slices.Contains(system, own[0]) {
		const name = "JAVA_TOOL_OPTIONS"
		// Of two settings Java takes the later, so one of the person's own still counts.
		variables[name] = strings.TrimSpace("-Djavax.net.ssl.trustStore=" + keyStoreFile + " " + valueOf(variables, name))
	}
}

func certificates(bundle string) (all []*x509.Certificate) {
	for block, rest := pem.Decode([]byte(bundle)); block != nil; block, rest = pem.Decode(rest) {
		if cert, err := x509.ParseCertificate(block.Bytes); err == nil {
			all = append(all, cert)
		}
	}
	return all
}

// certificatesInKeyStore finds the roots that a person may have given to Java
// alone. Both formats of a JDK's store hold each as plain DER.
func certificatesInKeyStore(data []byte) (all []*x509.Certificate) {
	for i := 0; i+1 < len(data); i++ {
		if data[i] != 0x30 || data[i+1] != 0x82 { // A certificate begins as a sequence with a length of two bytes.
			continue
		}
		var der asn1.RawValue
		if _, err := asn1.Unmarshal(data[i:], &der); err != nil {
			continue
		}
		if cert, err := x509.ParseCertificate(der.FullBytes); err == nil {
			all, i = append(all, cert), i+len(cert.Raw)-1
		}
	}
	return all
}

// trustInNSS gives Chromium a database with the roots in place of the person's.
// Only NSS's certutil writes one. Without it, the run's summary says what to install.
func (v *view) trustInNSS(ctx context.Context, roots string) {
	home, homeErr := os.UserHomeDir()
	if _, err := lima.LookPath("certutil"); err != nil || homeErr != nil {
		return
	}
	dir, err := lima.TempDir()
	if err != nil {
		return
	}
	defer os.RemoveAll(dir)
	for _, root := range certificates(roots) {
		add := lima.HostCommand(ctx, "certutil", "-A", "-d", "sql:"+dir, "-t", "C,,", "-n", root.Subject.String()+" "+root.SerialNumber.String())
		add.Stdin, add.Env = strings.NewReader(string(root.Raw)), append(add.Env, "NSS_SDB_USE_CACHE=no")
		if add.Run() != nil {
			return
		}
	}
	// Newer releases look in the second folder, unless the first exists.
	database := filepath.Join(home, ".pki/nssdb")
	if newer := filepath.Join(home, ".local/share/pki/nssdb"); len(existing(database)) == 0 && len(existing(newer)) > 0 {
		database = newer
	}
	if os.MkdirAll(database, 0o700) != nil {
		return
	}
	database = behindLinks(database)
	v.Scratch = append(v.Scratch, database)
	for _, name := range []string{"cert9.db", "key4.db"} {
		data, _ := os.ReadFile(filepath.Join(dir, name))
		v.Files[filepath.Join(database, name)] = string(data)
	}
}
