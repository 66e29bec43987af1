package agent

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/limabean/limabean/hostctl/project"
)

func writeFiles(t testing.TB, files map[string]string) string {
	dir := t.TempDir()
	for name, text := range files {
		path := filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

func TestGuess(t *testing.T) {
	type files = map[string]string
	for name, c := range map[string]struct {
		files files
		want  string
	}{
		"nothing": {files{"README.md": "see https://example.org"}, ""},
		"services in subfolders": {
			files{"src/cart/go.mod": "", "src/ads/app/build.gradle": "", "src/pay/Pay.csproj": "", "libs/a/b/c/Cargo.toml": ""},
			"builds.dotnet.microsoft.com dot.net go java nuget.org packages.microsoft.com rust storage.googleapis.com",
		},
		"others' manifests": {
			files{"package.json": `{"homepage": "https://example.org"}`, "node_modules/x/Gemfile": "", ".venv/y/Cargo.toml": "", "p/testdata/go.mod": ""},
			"npm",
		},
		"uv": {
			files{
				"pyproject.toml": "[project.urls]\nHomepage = \"https://home.example\"\n[[tool.uv.index]]\nurl = \"https://me:pw@download.pytorch.org/whl/cpu\"\n",
				"uv.lock":        "source = { registry = \"https://pypi.corp.example:8443/simple\" }\nsdist = { url = \"https://files.pythonhosted.org/a\" }\n",
			},
			"download.pytorch.org pypi.corp.example:8443 python releases.astral.sh",
		},
		"pip, saved on Windows": {
			files{"requirements/dev.txt": "\ufeff--extra-index-url https://${TOKEN}@wheels.example/simple\r\n# https://docs.example\r\nx @ git+https://github.com/a/x\r\nrequests # https://why.example\r\n"},
			"github python wheels.example",
		},
		"npm's locks and settings": {
			files{
				"package.json":        `{"devDependencies": {"@playwright/test": "1"}}`,
				"package-lock.json":   `{"resolved": "https://registry.npmjs.org/a.tgz", "funding": {"url": "https://pay.example"}, "resolved": "https://cdn.sheetjs.com/x.tgz"}`,
				"web/.npmrc":          "; registry=https://old.example\n@acme:registry=https://npm.acme.example/\n//npm.acme.example/:_authToken=abc\n",
				"app/yarn.lock":       "a@1:\n  resolved \"https://registry.yarnpkg.com/a\"\nb@1:\n  resolved \"https://codeload.github.com/b\"\n",
				"app/.yarnrc.yml":     "npmRegistryServer: \"https://yarn.example\"\n",
				"site/pnpm-lock.yaml": "resolution: {tarball: https://pkg.pr.new/x}\ndeprecated: see https://blog.example\n",
			},
			"cdn.playwright.dev cdn.sheetjs.com github npm npm.acme.example pkg.pr.new playwright.download.prss.microsoft.com yarn.example",
		},
		"composer": {files{"composer.json": `{"repositories": [{"type": "composer", "url": "https://wpackagist.org"}]}`}, "github php wpackagist.org"},
		"deno":     {files{"deno.json": "{}", "deno.lock": `{"remote": {"https://esm.sh/a": "", "https://deno.land/std": ""}}`}, "deno esm.sh npm"},
		"cargo": {
			files{
				"Cargo.toml": "", "Cargo.lock": `source = "registry+https://github.com/rust-lang/crates.io-index"`,
				".cargo/config.toml": "[registries.own]\nindex = \"sparse+https://crates.example/\"\n",
			},
			"crates.example rust",
		},
		"bundler": {files{"Gemfile": "source 'https://rubygems.org'\n# See https://guide.example\nsource \"https://gems.contribsys.com/\" do\nend\n"}, "gems.contribsys.com ruby"},
		"maven": {
			files{"pom.xml": "<project xmlns=\"http://maven.apache.org/POM\"><url>https://home.example</url>\n<repository>\n<id>s</id>\n<url>https://repo.spring.io/m</url></repository>"},
			"java repo.spring.io",
		},
		"android": {
			files{"settings.gradle.kts": "repositories {\n google()\n maven { url = uri(\"https://jitpack.io\") }\n}", "gradle/wrapper/gradle-wrapper.properties": ""},
			"dl.google.com github java jitpack.io",
		},
		"Debian's image": {files{"deploy/api.Dockerfile": "FROM python:3.12-slim\nRUN apt-get update && pip install uv\n"}, "debian docker python"},
		"Ubuntu's image": {files{"Dockerfile": "FROM --platform=linux/amd64 ubuntu:24.04\nRUN apt update\n"}, "docker"},
		"other registries": {
			files{"Dockerfile": "from quay.io/a/b as x\nCOPY --from=ghcr.io/astral-sh/uv /uv /\nFROM alpine:3.20\nRUN apk add git\n", "compose.yaml": "services:\n  a:\n    image: 'mcr.microsoft.com/mssql/server'\n  b:\n    image: bitnami/redis\n"},
			"alpine docker github mcr.microsoft.com quay.io",
		},
		"submodules": {files{".gitmodules": "[submodule \"a\"]\n\turl = git@gitlab.com:a/b.git\n[submodule \"b\"]\n\turl = ../b.git\n"}, "gitlab.com"},
		"never this computer, an address or a pattern": {
			files{".npmrc": "registry=http://localhost:4873\n@a:registry=http://10.0.0.5/\n@b:registry=http://host.lima.internal:80\n@c:registry=https://*.example.org\n@d:registry=http://a.localhost"},
			"",
		},
	} {
		if got := strings.Join(guessDownloads(writeFiles(t, c.files)), " "); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestGuessFollowsNoLink(t *testing.T) {
	outside, dir := writeFiles(t, map[string]string{".npmrc": "registry=https://private.example", "go.mod": ""}), t.TempDir()
	for link, target := range map[string]string{".npmrc": filepath.Join(outside, ".npmrc"), "other": outside} {
		if err := os.Symlink(target, filepath.Join(dir, link)); err != nil {
			t.Fatal(err)
		}
	}
	if got := guessDownloads(dir); len(got) > 0 {
		t.Errorf("got %q", got)
	}
}

func TestAGuessIsBoundedAndOnlyReads(t *testing.T) {
	var text strings.Builder
	for i := range 1000 {
		fmt.Fprintf(&text, "-f https://h%d.example/\n", i)
	}
	p, err := project.Parse([]byte(guess(t.Context(), writeFiles(t, map[string]string{"requirements.txt": text.String()})).text()))
	if err != nil {
		t.Fatal(err)
	}
	if n := len(p.Policy.Rules()); n < maxClueHosts || n > maxClueHosts+10 {
		t.Errorf("there are %d rules", n)
	}
	for _, r := range p.Policy.Rules() {
		if r.Verb() != "read" || !r.Public {
			t.Errorf("it guessed %q", r)
		}
	}
}

func BenchmarkGuess(b *testing.B) {
	files := map[string]string{"package-lock.json": strings.Repeat(`{"version": "1.0.0", "resolved": "https://registry.npmjs.org/a/-/a-1.0.0.tgz"},`+"\n", 20_000)}
	for i := range 50_000 {
		files[fmt.Sprintf("src/%d/%d.ts", i/100, i)] = ""
	}
	dir := writeFiles(b, files)
	for b.Loop() {
		guessDownloads(dir)
	}
}
