package agent

import (
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/limabean/limabean/policy"
)

// A clue is a kind of file that shows what a project downloads from.
type clue struct {
	// files are patterns for the end of the file's path, and needs are presets and hosts.
	files, needs string
	// text, if not empty, is a pattern that the file must hold for the clue to count.
	// Whatever its group matches is a host that is needed too.
	text string
}

const (
	hostPattern = `([\w-]+(?:\.[\w-]+)+(?::\d+)?)`
	// urlPattern leaves out a user and a password.
	urlPattern = `https?://(?:[^/\s"'@]*@)?` + hostPattern
	// uncommented starts a pattern for a line that is no comment.
	uncommented = `(?mi)^[^#;\n]*?`

	dockerfiles  = "Dockerfile Dockerfile.* *.Dockerfile *.dockerfile Containerfile Containerfile.*"
	composeFiles = "compose.y*ml compose.*.y*ml docker-compose*.y*ml"
	gradleFiles  = "build.gradle build.gradle.kts settings.gradle settings.gradle.kts"
	requirements = "requirements*.txt *-requirements.txt requirements*.in requirements/*.txt"
	dockerFrom   = `(?mi)^\s*FROM\s+(?:--\S+\s+)*`
)

var clues = []clue{
	{files: "package.json", needs: "npm"},
	{files: "package.json", text: `"(?:@playwright/test|playwright)"\s*:`, needs: "cdn.playwright.dev playwright.download.prss.microsoft.com"},
	{files: "package.json", text: `"cypress"\s*:`, needs: "download.cypress.io cdn.cypress.io"},
	{files: "package.json", text: `"prisma"\s*:`, needs: "binaries.prisma.sh"},
	{files: "package.json", text: `"puppeteer"\s*:`, needs: "storage.googleapis.com"},
	{files: "package.json", text: `"electron"\s*:|:\s*"github:`, needs: "github"},
	{files: "package-lock.json npm-shrinkwrap.json", text: `"resolved": *"(?:git\+)?(?:ssh://git@|https?://(?:[^/\s"@]*@)?)` + hostPattern},
	{files: "yarn.lock", text: `resol(?:ved|ution:) "(?:[^"\s]*[@+])?` + urlPattern},
	{files: "pnpm-lock.yaml", text: `tarball: '?` + urlPattern},
	{files: "bun.lock", text: urlPattern},
	{files: ".npmrc .yarnrc .yarnrc.yml bunfig.toml", text: uncommented + `(?:registry|registryServer|url)"?[ =:]+["']?` + urlPattern},
	{files: ".nvmrc .node-version", needs: "node"},
	{files: "deno.json deno.jsonc", needs: "deno npm"},
	{files: "deno.lock import_map.json", text: `"` + urlPattern},

	{files: "pyproject.toml setup.py Pipfile " + requirements, needs: "python"},
	{files: requirements + " pip.conf", text: uncommented + urlPattern},
	{files: "pyproject.toml uv.toml Pipfile", text: uncommented + `(?:\b(?:url|git)\s*=[\s\[]*["']|@ *)(?:git\+)?` + urlPattern},
	// uv fetches Python itself from Astral, or else from GitHub.
	{files: "uv.lock uv.toml", needs: "python releases.astral.sh"},
	{files: "uv.lock poetry.lock pdm.lock", text: ` = "` + urlPattern},
	{files: "environment.y*ml pixi.toml", text: `(?m)^\s*channels\b`, needs: "conda.anaconda.org repo.anaconda.com python"},

	// The proxy redirects to Google's storage for large modules.
	{files: "go.mod go.work", needs: "go storage.googleapis.com"},
	{files: "Cargo.toml", needs: "rust"},
	{files: "Cargo.lock", text: `source = "(?:git|sparse)\+` + urlPattern},
	{files: ".cargo/config.toml", text: uncommented + `(?:index|registry)\s*=\s*"(?:sparse\+)?` + urlPattern},
	{files: "Gemfile *.gemspec", needs: "ruby"},
	{files: "Gemfile", text: uncommented + `(?:source[ (]|git:)\s*["']` + urlPattern},
	{files: "Gemfile.lock", text: `remote: ` + urlPattern},
	// Composer downloads nearly every package from GitHub.
	{files: "composer.json", needs: "php github"},
	{files: "composer.json", text: `"type"\s*:\s*"(?:composer|vcs|git)"\s*,\s*"url"\s*:\s*"` + urlPattern},
	{files: "mix.exs rebar.config", needs: "elixir"},
	{files: "pubspec.yaml", needs: "pub.dev storage.googleapis.com"},
	{files: "Package.swift", text: `url:\s*"` + urlPattern},

	{files: "pom.xml build.sbt " + gradleFiles, needs: "java"},
	{files: "pom.xml", text: `<(?:r|pluginR)epository>(?s:.*?)<url>\s*` + urlPattern},
	{files: gradleFiles, text: `maven\s*[({][^}]*?` + urlPattern},
	{files: gradleFiles, text: `google\s*[({]`, needs: "dl.google.com"},
	// Gradle's distributions redirect to GitHub.
	{files: "gradle-wrapper.properties", needs: "java github"},
	// The dotnet preset has all of microsoft.com.
	{files: "*.csproj *.fsproj *.vbproj *.sln *.slnx", needs: "nuget.org dot.net builds.dotnet.microsoft.com packages.microsoft.com"},
	{files: "[Nn]u[Gg]et.[Cc]onfig", text: `<add [^>]*value="` + urlPattern},

	{files: dockerfiles + " " + composeFiles, needs: "docker"},
	{files: dockerfiles, text: dockerFrom + hostPattern + `/`},
	{files: dockerfiles, text: `--from=` + hostPattern + `/`},
	{files: composeFiles, text: `(?m)^\s*image:\s*["']?` + hostPattern + `/`},
	// Nearly every image that has apt, and isn't Ubuntu's own, is built on Debian.
	{files: dockerfiles, text: dockerFrom + `(?:[^u\s-]|u[^b])(?s:.*)\bapt(?:-get)?\s`, needs: "debian"},
	{files: dockerfiles, text: `\bapk\s`, needs: "alpine"},
	{files: dockerfiles, text: `\bpip3?\s+install`, needs: "python"},
	{files: dockerfiles, text: `\bnpm\s+(?:install|i)\s`, needs: "npm"},

	{files: "*.tf", needs: "registry.terraform.io releases.hashicorp.com github"},
	{files: ".gitmodules .pre-commit-config.yaml", text: `(?m)^[\s-]*(?:url\s*=|repo:)\s*["']?(?:https?://|(?:ssh://)?git@)(?:[^/\s@]*@)?` + hostPattern},
}

// The bounds of a guess. A larger project gets what was found until then.
const (
	maxClueDepth = 8
	maxClueFiles = 200_000
	maxClueFile  = 8 << 20
	maxClueBytes = 64 << 20
	maxClueHosts = 50
)

// othersFolders hold what was downloaded, built or kept as test data, whose manifests aren't the project's.
var othersFolders = strings.Fields("node_modules bower_components vendor Pods deps target _build dist venv site-packages __pycache__ testdata fixtures __fixtures__")

// guessDownloads returns the presets and hosts that the project in dir downloads
// from, together with those of known. It follows no link.
func guessDownloads(dir string, known ...string) []string {
	g := guesser{files: os.DirFS(dir), needs: map[string]bool{}, byFile: map[string][]clue{}, patterns: map[string]*regexp.Regexp{}}
	for _, c := range clues {
		for _, pattern := range strings.Fields(c.files) {
			g.byFile[pattern] = append(g.byFile[pattern], c)
		}
	}
	for _, need := range known {
		g.add(need)
	}
	// Shallow folders come first, so that a large one can't hide the main manifests.
	level, seen := []string{"."}, 0
	for range maxClueDepth {
		var next []string
		for _, folder := range level {
			entries, _ := fs.ReadDir(g.files, folder) // A folder that can't be read gives no clue.
			for _, e := range entries {
				name := path.Join(folder, e.Name())
				if e.Type().IsRegular() {
					g.examine(name)
				} else if e.IsDir() && !slices.Contains(othersFolders, e.Name()) && (e.Name()[0] != '.' || e.Name() == ".cargo") {
					next = append(next, name)
				}
			}
			if seen += len(entries); seen > maxClueFiles {
				return g.result()
			}
		}
		level = next
	}
	return g.result()
}

type guesser struct {
	files       fs.FS
	byFile      map[string][]clue
	patterns    map[string]*regexp.Regexp
	needs       map[string]bool
	hosts, read int
}

func (g *guesser) examine(name string) {
	var text []byte
	base, withFolder := path.Base(name), path.Join(path.Base(path.Dir(name)), path.Base(name))
	for pattern, found := range g.byFile {
		end := base
		if strings.Contains(pattern, "/") {
			end = withFolder
		}
		if ok, _ := path.Match(pattern, end); !ok {
			continue
		}
		for _, c := range found {
			if c.text != "" && text == nil {
				text = g.start(name)
			}
			g.follow(c, text)
		}
	}
}

// start returns as much of a file as the bounds leave.
func (g *guesser) start(name string) []byte {
	f, err := g.files.Open(name)
	if err != nil {
		return nil
	}
	defer f.Close()
	data, _ := io.ReadAll(io.LimitReader(f, int64(min(maxClueFile, maxClueBytes-g.read))))
	g.read += len(data)
	return data
}

func (g *guesser) follow(c clue, text []byte) {
	if c.text != "" {
		if g.patterns[c.text] == nil {
			g.patterns[c.text] = regexp.MustCompile(c.text)
		}
		matches := g.patterns[c.text].FindAllSubmatch(text, -1)
		if matches == nil {
			return
		}
		for _, m := range matches {
			if len(m) > 1 && g.hosts < maxClueHosts {
				g.addHost(string(m[1]))
			}
		}
	}
	for _, need := range strings.Fields(c.needs) {
		g.needs[need] = true
	}
}

func (g *guesser) add(need string) {
	if _, isPreset := policy.Preset(need); isPreset {
		g.needs[need] = true
	} else {
		g.addHost(need)
	}
}

// addHost takes only a domain that is somewhere else than in the VM or on this computer.
func (g *guesser) addHost(host string) {
	if g.needs[host] {
		return
	}
	t, err := policy.ParseTarget(strings.TrimSuffix(host, ":443"))
	if err != nil || t.Name == "" || t.Name.Under("lima.internal") || t.Name.Under("docker.internal") || t.CheckRemote() != nil || g.needs[t.String()] {
		return
	}
	g.needs[t.String()] = true
	g.hosts++
}

// result leaves out the hosts that a preset covers. A download from any of GitHub's hosts redirects to its others.
func (g *guesser) result() []string {
	under := func(host, preset string) bool {
		domains, _ := policy.Preset(preset)
		return slices.ContainsFunc(domains, policy.Name(host).Under)
	}
	list := slices.Collect(maps.Keys(g.needs))
	if !g.needs["github"] && slices.ContainsFunc(list, func(host string) bool { return under(host, "github") }) {
		list = append(list, "github")
	}
	all := slices.Clone(list)
	list = slices.DeleteFunc(list, func(host string) bool {
		return slices.ContainsFunc(all, func(other string) bool {
			return under(host, other) || other != host && strings.Contains(other, ".") && policy.Name(host).Under(policy.Name(other))
		})
	})
	slices.Sort(list)
	return list
}
