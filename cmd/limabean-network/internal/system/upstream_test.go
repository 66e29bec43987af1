//go:build linux

package system

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// makers builds stand-ins for Node's and GitHub's sites in the current folder,
// signed with a new key, whose fingerprint it prints. other.gpg has another key.
const makers = `export GNUPGHOME=$PWD/gnupg; mkdir -m 700 gnupg; trap 'gpgconf --kill all' EXIT
for name in maker other; do gpg -q --batch --passphrase '' --quick-generate-key $name ed25519 sign; done
gpg --export other >other.gpg

name=node-v24.1.0-linux-$(uname -m | sed 's/x86_64/x64/; s/aarch64/arm64/')
mkdir -p dist/v24.1.0 $name/bin $name/lib $name/include $name/share
echo lts >$name/bin/node
echo '[{"version":"v25.0.0","lts":false},{"version":"v24.1.0","lts":"Krypton"},{"version":"v22.1.0","lts":"Jod"}]' >dist/index.json
tar -czf dist/v24.1.0/$name.tar.gz $name
(cd dist/v24.1.0; sha256sum *.gz | gpg -u maker --clearsign >SHASUMS256.txt.asc)
gpg --export maker | gpg -q --trust-model always --no-default-keyring --keyring ./node.kbx --import

arch=$(dpkg --print-architecture) lists=main/binary-$(dpkg --print-architecture)
mkdir -p packages/dists/stable/$lists; cd packages
gpg --export >githubcli-archive-keyring.gpg
echo current >gh.deb
sum() { echo "$(sha256sum <$1 | cut -c-64)$2$(wc -c <$1)"; }
printf 'Package: gh\nVersion: 2.99\nArchitecture: %s\nFilename: gh.deb\nSHA256: %b\n' $arch "$(sum gh.deb '\nSize: ')" >dists/stable/$lists/Packages
cd dists/stable
printf 'Suite: stable\nComponents: main\nDate: %s\nSHA256:\n %s\n' "$(date -Ru)" "$(sum $lists/Packages ' ') $lists/Packages" |
	gpg -u maker --clearsign >InRelease
gpg --with-colons --list-keys maker | awk -F: '$1 == "fpr" { print $10 }'`

func TestOnlyVerifiedReleasesAreTaken(t *testing.T) {
	dir, err := os.MkdirTemp("", "makers") // Unlike t.TempDir, apt's user can be let in.
	if err != nil || os.Chmod(dir, 0o755) != nil {
		t.Fatal(err)
	}
	defer os.RemoveAll(dir)
	sh := func(script string, args ...string) (string, error) {
		cmd := exec.CommandContext(t.Context(), "sh", append([]string{"-euc", script, "sh"}, args...)...)
		cmd.Dir, cmd.Env = dir, append(os.Environ(), "LC_ALL=C")
		out, err := cmd.CombinedOutput()
		return strings.TrimSpace(string(out)), err
	}
	out, err := sh(makers)
	if err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	site, signer := "file://"+dir, out[len(out)-40:]

	// Each row's damage stays for the rows after it.
	for _, test := range []struct{ damage, script, key, want, refusal string }{
		{"", "install-node.sh", site + "/node.kbx", "lts\n", ""},
		{"", "install-node.sh", site + "/other.gpg", "", "No public key"},
		{"echo >>$(ls dist/*/*.gz)", "install-node.sh", site + "/node.kbx", "", "FAILED"},
		{"", "fetch-gh.sh", ghSigners + "," + signer, "current\n", ""},
		{"", "fetch-gh.sh", ghSigners, "", "is not signed"},
		{"echo changed >packages/gh.deb", "fetch-gh.sh", signer, "", "Hash Sum mismatch"},
	} {
		prefix := t.TempDir()
		args, result := []string{site + "/dist", test.key, prefix}, filepath.Join(prefix, "bin/node")
		if test.script == "fetch-gh.sh" {
			result = filepath.Join(prefix, "gh.deb")
			args = []string{site + "/packages", test.key, result}
		}
		out, err := sh(test.damage+"\n"+embedded(test.script), args...)
		got, _ := os.ReadFile(result)
		if string(got) != test.want || (err != nil) != (test.want == "") || !strings.Contains(out, test.refusal) {
			t.Errorf("%+v: got %q and %v:\n%s", test, got, err, out)
		}
	}
}
