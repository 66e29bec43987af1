//go:build linux && agents

package gateway

import (
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/limabean/limabean/policy"
	"github.com/limabean/limabean/test/internal/lab"
)

// Debian lacks these clients, or has only an old one. `make test-agents` puts them on the PATH.

func TestAgentToolPNPM(t *testing.T) {
	w := npmWorld(t)
	w.succeeds(`cd app; pnpm add bean; node -r bean -e ''; pnpm audit`, "a bean")
	w.wantNoBlocks()
	w.fails(`cd app; pnpm publish --no-git-checks`, "403")
	w.wantWrites("POST " + auditPath)
}

func TestAgentToolUV(t *testing.T) {
	w := pythonWorld(t)
	w.succeeds(`uv pip install --no-config --python /usr/bin/python3 --target lib bean; /usr/bin/python3 lib/bean.py`, "a bean")
	w.wantNoBlocks()
	w.fails(`curl -fsSO https://files.pythonhosted.org/bean-1.0-py3-none-any.whl; uv publish --no-config --token strangers *.whl`, "403")
	w.wantWrites()
	w.wantBlock(policy.NotARead, "upload.pypi.org POST /legacy/")
}

func TestAgentToolCargo(t *testing.T) {
	// rustup's cargo finds its toolchain by the real home folder.
	sysroot, err := exec.Command("rustc", "--print", "sysroot").Output()
	must(t, err)
	cargo := fmt.Sprintf("export PATH='%s/bin:%s' CARGO_HOME=$HOME/.cargo; ", strings.TrimSpace(string(sysroot)), os.Getenv("PATH"))

	w := startReading(t, "read rust\n", "crates.io index.crates.io static.crates.io")
	crate := lab.TarGz(t, map[string]string{"bean-1.0.0/Cargo.toml": "[package]\nname = 'bean'\nversion = '1.0.0'\n", "bean-1.0.0/src/lib.rs": "// a bean\n"})
	w.web.File("index.crates.io/config.json", "application/json", []byte(`{"dl":"https://static.crates.io/crates","api":"https://crates.io"}`))
	w.web.File("index.crates.io/be/an/bean", "text/plain", fmt.Appendf(nil, `{"name":"bean","vers":"1.0.0","deps":[],"cksum":"%x","features":{},"yanked":false}`, sha256.Sum256(crate)))
	w.web.File("index.crates.io/di/ar/diary", "text/plain", nil)
	w.web.File("static.crates.io/crates/bean/1.0.0/download", "application/gzip", crate)
	w.succeeds(cargo+`cargo new -q --vcs none --lib diary; cd diary; echo 'bean = "1"' >>Cargo.toml; cargo fetch; cat ~/.cargo/registry/src/*/bean-1.0.0/src/lib.rs`, "a bean")
	w.wantNoBlocks()
	w.fails(cargo+`cd diary; CARGO_REGISTRY_TOKEN=strangers cargo publish --no-verify`, "only downloads pass")
	w.wantWrites()
}
