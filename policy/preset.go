package policy

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"golang.org/x/net/publicsuffix"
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

// cloudDomains are shared by strangers whatever the public suffix list says.
var cloudDomains = []Name{
	"amazonaws.com", "awsapps.com", "azure.com", "azureedge.net",
	"cloudflarestorage.com", "fastly.net", "googleapis.com", "windows.net",
}

// Presets returns the presets' names in order.
func Presets() []string {
	return slices.Sorted(maps.Keys(presets))
}

// Preset returns the domains of the preset with that name, in any case.
func Preset(name string) ([]Name, bool) {
	domains, ok := presets[strings.ToLower(name)]
	return slices.Clone(domains), ok
}

// Warning says why t covers more than its author may think, or returns "".
func (t Target) Warning() string {
	switch {
	case t.Prefix.IsValid() && t.Prefix.Bits() == 0:
		return fmt.Sprintf("%s covers every address, the host's and the local network's included", t)
	case t.Name != "" && isShared(t.Name):
		return fmt.Sprintf("%s is shared by strangers: anyone can run a site under it", t.Name)
	}
	return ""
}

func isShared(n Name) bool {
	if slices.Contains(cloudDomains, n) {
		return true
	}
	// Asking about a subdomain also finds the list's wildcard entries.
	if suffix, _ := publicsuffix.PublicSuffix("a." + string(n)); len(suffix) < len(n) {
		return false
	}
	// A preset is stored as its domains, which must be as quiet as it was.
	for _, domains := range presets {
		if slices.Contains(domains, n) {
			return false
		}
	}
	return true
}
