//go:build linux

package gateway

import (
	"crypto/sha1"
	"crypto/sha256"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/limabean/limabean/policy"
	"github.com/limabean/limabean/test/internal/lab"
)

// These run real clients against stand-ins for their registries. Each install
// must succeed with no block, and each upload must never arrive.

const auditPath = "/-/npm/v1/security/advisories/bulk"

func npmWorld(t *testing.T) *readWorld {
	w := startReading(t, "read npm\n", "registry.npmjs.org")
	w.web.NPMPackage("bean", `console.log("a bean")`)
	w.web.Mux.HandleFunc("POST "+auditPath, func(rw http.ResponseWriter, _ *http.Request) { fmt.Fprint(rw, "{}") })
	w.succeeds(`printf 'registry=https://registry.npmjs.org/\n//registry.npmjs.org/:_authToken=strangers\nupdate-notifier=false\nfetch-retries=0\ncafile=%s\n' "$ROOTS" >.npmrc
		mkdir app; echo '{"name":"diary","version":"1.0.0"}' >app/package.json`)
	return w
}

func TestNPMThroughRead(t *testing.T) {
	w := npmWorld(t)
	w.succeeds(`cd app; npm install bean; node -r bean -e ''`, "a bean", "found 0 vulnerabilities")
	w.wantNoBlocks()
	w.fails(`cd app; npm publish`, "only downloads pass")
	w.wantWrites("POST " + auditPath)
	w.wantBlock(policy.NotARead, "registry.npmjs.org PUT /diary")
}

func pythonWorld(t *testing.T) *readWorld {
	w := startReading(t, "read python\n", "pypi.org upload.pypi.org files.pythonhosted.org")
	wheel := lab.Zip(t, map[string]string{
		"bean.py":                     "print('a bean')\n",
		"bean-1.0.dist-info/METADATA": "Metadata-Version: 2.1\nName: bean\nVersion: 1.0\n",
		"bean-1.0.dist-info/WHEEL":    "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
		"bean-1.0.dist-info/RECORD":   "",
	})
	const file = "bean-1.0-py3-none-any.whl"
	w.web.File("files.pythonhosted.org/"+file, "application/octet-stream", wheel)
	w.web.File("pypi.org/simple/bean/", "text/html", fmt.Appendf(nil, `<!DOCTYPE html><a href="https://files.pythonhosted.org/%s#sha256=%x">%[1]s</a>`, file, sha256.Sum256(wheel)))
	return w
}

func TestPipAndWgetThroughRead(t *testing.T) {
	w := pythonWorld(t)
	w.succeeds(`PIP_CONFIG_FILE=/dev/null /usr/bin/python3 -m pip install -q --retries 0 --disable-pip-version-check --target lib bean; /usr/bin/python3 lib/bean.py
		get() { wget -q --ca-certificate "$ROOTS" "$@" https://files.pythonhosted.org/bean-1.0-py3-none-any.whl; }
		get -O whole; head -c 100 whole >resumed; get -cS -O resumed; cmp whole resumed`, "a bean", "206 Partial Content")
	w.wantNoBlocks()
	w.fails(`wget --ca-certificate "$ROOTS" --post-file whole https://upload.pypi.org/legacy/`, "403")
	w.wantWrites()
}

func TestGoThroughRead(t *testing.T) {
	w := startReading(t, "read go\nread storage.googleapis.com\n", "proxy.golang.org storage.googleapis.com")
	const module, goMod = "proxy.golang.org/example.com/bean/@v/v1.0.0", "module example.com/bean\n"
	w.web.File(module+".info", "application/json", []byte(`{"Version":"v1.0.0"}`))
	w.web.File(module+".mod", "text/plain", []byte(goMod))
	w.web.Mux.Handle(module+".zip", http.RedirectHandler("https://storage.googleapis.com/bean.zip", http.StatusFound))
	w.web.File("storage.googleapis.com/bean.zip", "application/zip", lab.Zip(t, map[string]string{"example.com/bean@v1.0.0/go.mod": goMod}))
	w.succeeds(`GOPROXY=https://proxy.golang.org GOSUMDB=off GOFLAGS=-modcacherw go mod download example.com/bean@v1.0.0
		cat go/pkg/mod/example.com/bean@v1.0.0/go.mod`, goMod)
	w.wantNoBlocks()
}

// A parent POM is the one thing that Maven downloads without needing its plugins first.
func TestMavenThroughRead(t *testing.T) {
	w := startReading(t, "read java\n", "repo.maven.apache.org")
	const (
		model  = "<modelVersion>4.0.0</modelVersion>"
		parent = "<groupId>example</groupId><artifactId>bean</artifactId><version>1</version>"
		pom    = "<project>" + model + parent + "<packaging>pom</packaging></project>"
		path   = "/maven2/example/bean/1/bean-1.pom"
	)
	w.web.File(path, "text/xml", []byte(pom))
	w.web.File(path+".sha1", "text/plain", fmt.Appendf(nil, "%x", sha1.Sum([]byte(pom))))
	w.succeeds(`keytool -importcert -noprompt -file "$ROOTS" -keystore roots.jks -storepass changeit
		echo '<project>`+model+`<parent>`+parent+`</parent><artifactId>app</artifactId><packaging>pom</packaging></project>' >pom.xml
		MAVEN_OPTS="-XX:TieredStopAtLevel=1 -Duser.home=$HOME -Djavax.net.ssl.trustStore=roots.jks -Djavax.net.ssl.trustStorePassword=changeit" mvn -B -C validate`,
		"Downloaded from central", "BUILD SUCCESS")
	w.wantNoBlocks()
}

func TestAptThroughRead(t *testing.T) {
	w := startReading(t, "read debian\n", "deb.debian.org")
	var index strings.Builder
	for n := range 12 { // apt pipelines ten requests.
		content := strings.Repeat(fmt.Sprint(n), 50_000)
		w.web.File(fmt.Sprintf("/debian/bean%d.deb", n), "application/octet-stream", []byte(content))
		fmt.Fprintf(&index, "Package: bean%d\nVersion: 1\nArchitecture: all\nFilename: bean%[1]d.deb\nSize: %d\nSHA256: %x\n\n", n, len(content), sha256.Sum256([]byte(content)))
	}
	w.web.File("/debian/Packages", "text/plain", []byte(index.String()))
	w.web.Mux.Handle("/debian/", http.NotFoundHandler())
	for _, scheme := range []string{"http", "https"} {
		w.succeeds(`mkdir `+scheme+`; cd `+scheme+`; mkdir -p etc/apt/{apt.conf,preferences}.d var/lib/apt/lists/partial var/cache/apt/archives/partial
			echo 'deb [trusted=yes] `+scheme+`://deb.debian.org/debian ./' >etc/apt/sources.list
			printf 'Dir "%s"; Dir::State::status "/dev/null"; APT::Sandbox::User "root"; Acquire::https::CaInfo "%s";\n' "$PWD" "$ROOTS" >apt.conf
			export APT_CONFIG=$PWD/apt.conf; apt-get -q update; apt-get -q download bean{0..11}; echo "$(ls *.deb | wc -l) packages"`, "12 packages")
	}
	w.wantNoBlocks()
}
