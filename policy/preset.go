package policy

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// presets holds what a preset's name means inside a policy file. A preset must never
// change: that would widen existing sandboxes, and change their digests. A new one
// is safe, since no earlier release took a file that had its name.
var presets = map[string][]Name{
	"alpine":      {"alpinelinux.org"},
	"aws":         {"amazonaws.com", "awsapps.com"},
	"azure":       {"azure.com", "microsoft.com", "microsoftonline.com", "windows.net", "azureedge.net"},
	"claude":      {"anthropic.com", "claude.ai", "claude.com"},
	"copilot":     {"githubcopilot.com"},
	"debian":      {"debian.org"},
	"deno":        {"deno.land", "jsr.io"},
	"docker":      {"docker.io", "docker.com"},
	"dotnet":      {"nuget.org", "dot.net", "microsoft.com"},
	"elixir":      {"hex.pm", "hexdocs.pm"},
	"gcp":         {"googleapis.com", "google.com", "gstatic.com"},
	"gemini":      {"generativelanguage.googleapis.com", "cloudcode-pa.googleapis.com", "oauth2.googleapis.com", "accounts.google.com"},
	"github":      {"github.com", "githubusercontent.com", "githubassets.com", "ghcr.io"},
	"go":          {"go.dev", "golang.org"},
	"huggingface": {"huggingface.co", "hf.co"},
	"java":        {"maven.org", "apache.org", "gradle.org", "gradle-dn.com"},
	"node":        {"nodejs.org"},
	"npm":         {"npmjs.org", "npmjs.com", "yarnpkg.com"},
	"openai":      {"openai.com", "chatgpt.com"},
	"php":         {"packagist.org", "getcomposer.org"},
	"python":      {"pypi.org", "pythonhosted.org"},
	"ruby":        {"rubygems.org", "ruby-lang.org"},
	"rust":        {"crates.io", "rust-lang.org"},
	"snap":        {"snapcraft.io", "snapcraftcontent.com"},
	"ubuntu":      {"ubuntu.com"},
}

// presetAdditions holds the hosts that presets have gained since. Only a command
// line gets them, and stores them by name. Each belongs to the preset's owner.
var presetAdditions = map[string][]Name{
	"docker": {"docker-images-prod.6aa30f8b08e16409b46e0173d6de2f56.r2.cloudflarestorage.com"},
	"github": append([]Name{"github-cloud.s3.amazonaws.com"}, actionsStorage()...),
	"go":     {"dl.google.com"},
	"rust":   {"sh.rustup.rs"},
}

// actionsStorage returns the Azure accounts that hold GitHub Actions' logs and
// artifacts. A star won't do, since anyone can register an account that matches.
func actionsStorage() (hosts []Name) {
	for i := range 20 {
		hosts = append(hosts, Name(fmt.Sprintf("productionresultssa%d.blob.core.windows.net", i)))
	}
	return hosts
}

// presetSynonyms are offered in errors, never accepted.
var presetSynonyms = map[string]string{
	"amazon": "aws", "anthropic": "claude", "apt": "ubuntu", "bundler": "ruby",
	"cargo": "rust", "chatgpt": "openai", "codex": "openai", "crates": "rust",
	"dockerhub": "docker", "gem": "ruby", "gh": "github", "git": "github",
	"golang": "go", "google": "gcp", "gradle": "java", "hex": "elixir",
	"hf": "huggingface", "maven": "java", "nuget": "dotnet", "pip": "python",
	"pypi": "python", "rubygems": "ruby", "uv": "python", "yarn": "npm",
	"apk": "alpine", "composer": "php", "jsr": "deno", "packagist": "php",
}

// cloudPresets reach storage and servers that anyone can rent.
var cloudPresets = []string{"aws", "azure", "gcp"}

// Presets returns the presets' names in order.
func Presets() []string {
	return slices.Sorted(maps.Keys(presets))
}

// Preset returns the domains that a command line means by the preset with that
// name, in any case.
func Preset(name string) ([]Name, bool) {
	name = strings.ToLower(name)
	domains, ok := presets[name]
	return slices.Concat(domains, presetAdditions[name]), ok
}

// PresetAdditions returns those of a preset's domains that its name doesn't
// stand for inside a file, and that VMs made by the first release lack.
func PresetAdditions(name string) []Name { return slices.Clone(presetAdditions[strings.ToLower(name)]) }

// A PresetNote tells of an ordinary job that a preset alone doesn't allow.
// Exactly one of Needs and Shared is set.
type PresetNote struct {
	Preset string
	Job    string
	// Needs is another preset that the job needs.
	Needs string
	// Shared is a host that the job needs, and that strangers use too.
	Shared Name
}

var presetNotes = []PresetNote{
	{Preset: "copilot", Job: "logging in", Needs: "github"},
	{Preset: "go", Job: "downloading some modules", Shared: "storage.googleapis.com"},
	{Preset: "java", Job: "the first ./gradlew", Needs: "github"},
	{Preset: "python", Job: "fetching Python with uv", Needs: "github"},
}

// String returns the note as a sentence, for the host's CLI and the guest's alike.
func (n PresetNote) String() string {
	switch {
	case n.Preset == "":
		return ""
	case n.Shared != "":
		return fmt.Sprintf("%s needs %s, which the %s preset leaves out: it also takes uploads to anyone's bucket", n.Job, n.Shared, n.Preset)
	}
	return fmt.Sprintf("%s needs the %s preset as well as %s", n.Job, n.Needs, n.Preset)
}

// MarshalText writes the sentence.
func (n PresetNote) MarshalText() ([]byte, error) { return []byte(n.String()), nil }

// UnmarshalText reads any sentence but a known one as the zero note, so that a
// guest can't pass its own advice off as limabean's.
func (n *PresetNote) UnmarshalText(text []byte) error {
	*n = PresetNote{}
	if i := slices.IndexFunc(presetNotes, func(known PresetNote) bool { return known.String() == string(text) }); i >= 0 {
		*n = presetNotes[i]
	}
	return nil
}

// hosts returns the domains that the job lacks, the main one first.
func (n PresetNote) hosts() []Name {
	if n.Shared != "" {
		return []Name{n.Shared}
	}
	return presets[n.Needs]
}

// PresetNotes returns the notes on those presets whose jobs p's rules don't allow.
func (p *Policy) PresetNotes(names ...string) (notes []PresetNote) {
	for _, n := range presetNotes {
		if slices.Contains(names, n.Preset) && !p.AsAllowlist().Lookup(n.hosts()[0]).Allowed {
			notes = append(notes, n)
		}
	}
	return notes
}

// PresetNoteFor returns a note that may explain why a blocked name was needed,
// from a preset that p allows, or else the zero note.
func (p *Policy) PresetNoteFor(blocked Name) PresetNote {
	for _, n := range presetNotes {
		if slices.ContainsFunc(n.hosts(), blocked.Under) && p.AsAllowlist().Lookup(presets[n.Preset][0]).Allowed {
			return n
		}
	}
	return PresetNote{}
}
