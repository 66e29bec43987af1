package policy

import (
	"maps"
	"slices"
	"strings"
)

var presets = map[string][]Name{
	"aws":         {"amazonaws.com", "awsapps.com"},
	"azure":       {"azure.com", "microsoft.com", "microsoftonline.com", "windows.net", "azureedge.net"},
	"claude":      {"anthropic.com", "claude.ai", "claude.com"},
	"copilot":     {"githubcopilot.com"},
	"debian":      {"debian.org"},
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
	"python":      {"pypi.org", "pythonhosted.org"},
	"ruby":        {"rubygems.org", "ruby-lang.org"},
	"rust":        {"crates.io", "rust-lang.org"},
	"snap":        {"snapcraft.io", "snapcraftcontent.com"},
	"ubuntu":      {"ubuntu.com"},
}

// presetSynonyms are offered in errors, never accepted.
var presetSynonyms = map[string]string{
	"amazon": "aws", "anthropic": "claude", "apt": "ubuntu", "bundler": "ruby",
	"cargo": "rust", "chatgpt": "openai", "codex": "openai", "crates": "rust",
	"dockerhub": "docker", "gem": "ruby", "gh": "github", "git": "github",
	"golang": "go", "google": "gcp", "gradle": "java", "hex": "elixir",
	"hf": "huggingface", "maven": "java", "nuget": "dotnet", "pip": "python",
	"pypi": "python", "rubygems": "ruby", "uv": "python", "yarn": "npm",
}

// cloudPresets reach storage and servers that anyone can rent.
var cloudPresets = []string{"aws", "azure", "gcp"}

// Presets returns the presets' names in order.
func Presets() []string {
	return slices.Sorted(maps.Keys(presets))
}

// Preset returns the domains of the preset with that name, in any case.
func Preset(name string) ([]Name, bool) {
	domains, ok := presets[strings.ToLower(name)]
	return slices.Clone(domains), ok
}
