//go:build linux && agents

package run

import (
	"fmt"
	"net/http"
	"net/netip"
	"os"
	"testing"
)

// These clients are too large for every run of the tests. Most run as root, whose toolchains may be in its home:
//
//	test/clients.sh javac mvn chromium certutil cargo
//	go test ./test/run -tags agents -count=1 -run ^TestToolchain

func TestToolchainJava(t *testing.T) {
	c := newComputer(t, 0)
	c.write("Get.java", `class Get { public static void main(String[] urls) throws Exception {
		for (var url : urls) new java.net.URL(url).openStream().transferTo(System.out); System.out.flush(); } }`)
	const get, hello = `java Get.java https://good.example.com https://other.example.net`, "hello from good.example.com\nhello from other.example.net\n"
	r := c.run("--read good.example.com --allow other.example.net", get)
	if want(t, r, 0, hello); r.Stderr != "" {
		t.Errorf("the system's JDK said %q", r.Stderr)
	}
	// A JDK that was unpacked by hand has a store of its own.
	want(t, c.sh(`set -e; jdk=$(dirname "$(dirname "$(readlink -f "$(command -v java)")")"); mkdir jdk; cp -RL "$jdk"/{bin,conf,lib} jdk 2>/dev/null || true
		PATH=~/jdk/bin:$PATH limabean run --read good.example.com --allow other.example.net -- `+get), 0, hello, "Picked up JAVA_TOOL_OPTIONS")
}

func TestToolchainMaven(t *testing.T) {
	c := newComputer(t, 0)
	c.Site("repo.maven.apache.org", netip.MustParseAddr("203.0.113.7")).Mux.HandleFunc("/maven2/", func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/maven2/org/bean/parent/1/parent-1.pom" {
			http.NotFound(w, r)
			return
		}
		fmt.Fprint(w, `<project><modelVersion>4.0.0</modelVersion><groupId>org.bean</groupId><artifactId>parent</artifactId><version>1</version><packaging>pom</packaging></project>`)
	})
	c.write("pom.xml", `<project><modelVersion>4.0.0</modelVersion><artifactId>app</artifactId>
		<parent><groupId>org.bean</groupId><artifactId>parent</artifactId><version>1</version></parent></project>`)
	c.write("settings.xml", "<settings/>")
	want(t, c.run("--read repo.maven.apache.org", `mvn -q -B -s settings.xml -gs settings.xml -Dmaven.repo.local=repo validate >&2 && ls repo/org/bean/parent/1/*.pom`),
		0, "repo/org/bean/parent/1/parent-1.pom\n")
}

func TestToolchainChromium(t *testing.T) {
	c := newComputer(t, 0)
	want(t, c.run("--read good.example.com", `chromium --headless --no-sandbox --disable-gpu --dump-dom https://good.example.com 2>/dev/null | grep -o 'hello from good.example.com'`),
		0, "hello from good.example.com\n")
}

func TestToolchainChromiumKeepsItsOwnSandbox(t *testing.T) {
	c := asUser(t)
	want(t, c.run("--allow good.example.com", `chromium --headless --disable-gpu --dump-dom http://good.example.com 2>/dev/null | grep -o 'hello from good.example.com'`),
		0, "hello from good.example.com\n")
}

func TestToolchainCargoWithAPrivateDependency(t *testing.T) {
	c := newComputer(t, 0)
	c.good.Demand(token)
	c.good.Repo("bean", map[string]string{"Cargo.toml": "[package]\nname = \"bean\"\nversion = \"1.0.0\"\n", "src/lib.rs": ""})
	c.write("Cargo.toml", "[package]\nname = \"app\"\nversion = \"1.0.0\"\n[lib]\npath = \"lib.rs\"\n[dependencies]\nbean = { git = \"https://good.example.com/bean.git\" }\n")
	c.write("lib.rs", "")
	rustup := " --env RUSTUP_HOME=" + os.Getenv("HOME") + "/.rustup"
	want(t, c.runWith("TOKEN", goodSecret+rustup, `cargo fetch -q && grep -c good.example.com Cargo.lock`), 0, "1\n")
}
