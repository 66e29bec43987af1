//go:build linux

package system

import (
	"context"
	"crypto/sha256"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/limabean/limabean/cmd/limabean-network/internal/machine"
	"github.com/limabean/limabean/policy/setup"
)

const (
	// rootFiles is where update-ca-certificates finds the added roots, one to a file.
	rootFiles = "/usr/local/share/ca-certificates/limabean"
	// rootHooks are the programs with which other stores of roots follow the bundle.
	rootHooks = "/etc/ca-certificates/update.d/*"
	// trustDir has the trusted roots in the form that each kind of client takes.
	trustDir = "/etc/limabean/trust"
	// The files of trustDir.
	bundleName, keyStoreName, aptName, wgetName, variablesName = "/roots.pem", "/cacerts", "/apt.conf", "/wgetrc", "/variables"

	runcWrapper = "/usr/local/sbin/runc"
)

// javaOptions makes any JDK use the key store in dir. Only one that apt installed follows the system's roots.
func javaOptions(dir string) string { return "-Djavax.net.ssl.trustStore=" + dir + keyStoreName }

// setTrust has the system, the user and containers trust the roots of env, and no others that were added before.
func (g *guest) setTrust(ctx context.Context, u machine.User, env setup.Environment) error {
	roots := map[string]string{}
	for _, block := range pemBlocks(env.Certificate) {
		roots[fmt.Sprintf("%s-%.8x.crt", rootFiles, sha256.Sum256(block.Bytes))] = string(pem.EncodeToMemory(block))
	}
	unwanted := slices.DeleteFunc(g.Glob(rootFiles+"*.crt"), func(path string) bool { return roots[path] != "" })
	// Looking at the bundle also finishes an update that was interrupted.
	bundle, _ := g.Read(setup.GuestBundle)
	var added []string
	for path, root := range roots {
		if !g.Exists(path) || !strings.Contains(bundle, root) {
			if _, err := g.Write(path, root, 0o644); err != nil {
				return err
			}
			added = append(added, g.Path(path))
		}
	}
	if len(added)+len(unwanted) > 0 {
		if err := g.updateBundle(ctx, added, unwanted); err != nil {
			return err
		}
		if err := g.announceRoots(ctx, u); err != nil {
			return err
		}
	}
	if len(roots) == 0 {
		return errors.Join(g.setWrapper(runcWrapper, ""), os.RemoveAll(g.Path(trustDir)))
	}
	return g.writeTrustDir(env)
}

func pemBlocks(text string) (blocks []*pem.Block) {
	for block, rest := pem.Decode([]byte(text)); block != nil; block, rest = pem.Decode(rest) {
		blocks = append(blocks, block)
	}
	return blocks
}

// updateBundle has the system trust the added files, and removes the unwanted ones.
func (g *guest) updateBundle(ctx context.Context, added, unwanted []string) (err error) {
	for _, path := range unwanted {
		err = errors.Join(err, os.Remove(g.Path(path)))
	}
	switch {
	case len(unwanted) > 0:
		// Only a fresh start takes a root out of the bundle's links.
		return errors.Join(err, g.Run(ctx, "update-ca-certificates", "--fresh"))
	case len(g.Glob(rootHooks)) == 0 && g.Run(ctx, "sh", append([]string{"-ec", embedded("add-roots.sh"), "sh", g.Path(setup.GuestBundle)}, added...)...) == nil:
		return nil
	}
	return g.Run(ctx, "update-ca-certificates")
}

// announceRoots brings a change of roots to the clients that don't read the bundle each time.
func (g *guest) announceRoots(ctx context.Context, u machine.User) error {
	args := []string{g.Path(u.Home), setup.GuestBundle}
	for _, path := range g.Glob(rootFiles + "*.crt") {
		args = append(args, g.Path(path))
	}
	// The user can make this fail, and loses only their own clients' trust.
	if err := g.asUser(ctx, u, embedded("trust-user.sh"), args...); err != nil {
		g.log.Print(err)
	}
	// These read the bundle once. At boot they have yet to start, and are waiting for us.
	if units := g.present("containerd.service", "docker.service"); len(units) > 0 {
		return g.Systemctl(ctx, append([]string{"try-restart", "--no-block"}, units...)...)
	}
	return nil
}

// writeTrustDir runs at every boot, since the bundle may have gained roots of the user's.
func (g *guest) writeTrustDir(env setup.Environment) error {
	bundle, err := g.Read(setup.GuestBundle)
	if err != nil {
		return err
	}
	write := func(name, text string) {
		_, writeErr := g.Write(trustDir+name, text, 0o644)
		err = errors.Join(err, writeErr)
	}
	var certificates []*x509.Certificate
	for _, block := range pemBlocks(bundle) {
		if c, err := x509.ParseCertificate(block.Bytes); err == nil {
			certificates = append(certificates, c)
		}
	}
	write(keyStoreName, string(setup.JavaKeyStore(certificates)))
	write(bundleName, bundle)
	write(aptName, `Acquire::https::CaInfo "`+containerTrust+bundleName+"\";\n")
	write(wgetName, "ca_certificate = "+containerTrust+bundleName+"\n")
	write(variablesName, strings.Join(containerVariables(env.Variables), "\n"))
	return errors.Join(err, g.setWrapper(runcWrapper, fmt.Sprintf(embedded("runc.sh"), setup.Binary)))
}

// setWrapper puts a shell script at path, or removes it if script is empty. It leaves any other program there alone.
func (g *guest) setWrapper(path, script string) error {
	const head = "#!/bin/sh\n" + machine.Marker
	if old, err := g.Read(path); g.Exists(path) && (err != nil || !strings.HasPrefix(old, head)) {
		return nil
	}
	if script == "" {
		_, err := g.Remove(path)
		return err
	}
	_, err := g.Write(path, head+script, 0o755)
	return err
}
