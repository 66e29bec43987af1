package policy

import (
	"net/netip"
	"path"
	"slices"
	"strings"

	"golang.org/x/net/publicsuffix"
)

// sharedDomains are where strangers have names or accounts side by side, although
// the public suffix list doesn't say so of the whole domain. A star stands for
// any text within a label. Whatever contains one of these is shared too.
var sharedDomains = []Name{
	// Clouds, with their storage.
	"aliyuncs.com", "oss-*.aliyuncs.com", "amazonaws.com", "amazonaws.com.cn", "api.aws", "on.aws", "awsapps.com",
	"appdomain.cloud", "azure.com", "openai.azure.com", "azure.net", "azureedge.net", "azurefd.net",
	"backblazeb2.com", "s3.*.backblazeb2.com", "bcebos.com", "chinacloudapi.cn", "r2.cloudflarestorage.com",
	"digitaloceanspaces.com", "exo.io", "fastly.net", "firebaseio.com", "googleapis.com", "storage.googleapis.com",
	"googleusercontent.com", "linodeobjects.com", "myhuaweicloud.com", "myqcloud.com", "cos.*.myqcloud.com",
	"oraclecloud.com", "objectstorage.*.oraclecloud.com", "ovh.net", "scw.cloud", "storjshare.io", "tigris.dev",
	"usgovcloudapi.net", "volces.com", "vultrobjects.com", "wasabisys.com", "s3.wasabisys.com", "s3.*.wasabisys.com",
	"blob.core.windows.net", "storage.yandexcloud.net", "your-objectstorage.com",
	// Hosted databases.
	"mongodb.net", "neon.tech", "supabase.co", "upstash.io",
	// Registries.
	"azurecr.io", "cloudsmith.io", "fury.io", "gcr.io", "jfrog.io", "pkg.dev", "quay.io",
	// Tunnels.
	"devtunnels.ms", "lhr.life", "loca.lt", "localhost.run", "ngrok.app", "ngrok.io", "ngrok-free.app", "pinggy.link",
	"serveo.net", "trycloudflare.com", "ts.net", "zrok.io",
	// Services where anyone can have data sent to an account.
	"amplitude.com", "atlassian.net", "auth0.com", "beeceptor.com", "datadoghq.com", "datadoghq.eu", "discord.com",
	"dropbox.com", "dropboxapi.com", "google-analytics.com", "docs.google.com", "script.google.com", "grafana.net", "honeycomb.io",
	"live.com", "graph.microsoft.com", "mixpanel.com", "newrelic.com", "office.com", "okta.com", "pipedream.net", "posthog.com",
	"segment.io", "ingest.sentry.io", "ingest.*.sentry.io", "sharepoint.com", "hooks.slack.com", "api.telegram.org",
	"visualstudio.com", "webhook.site", "hooks.zapier.com", "zendesk.com",
}

// addressServices answer with whichever address a name spells out.
var addressServices = []Name{"backname.io", "local-ip.co", "local-ip.sh", "nip.direct", "nip.io", "sslip.io", "traefik.me", "xip.io", "1u.ms"}

// githubContent is a public suffix, but all its sites are GitHub's own.
const githubContent Name = "githubusercontent.com"

// sharedPatterns has each of sharedDomains and its parents, by their last two labels.
var sharedPatterns = indexShared()

func indexShared() map[Name][]string {
	index := map[Name][]string{}
	for _, domain := range slices.Concat(sharedDomains, addressServices) {
		for ; domain.parent() != ""; domain = domain.parent() {
			index[domain.lastTwoLabels()] = append(index[domain.lastTwoLabels()], domain.asPath())
		}
	}
	return index
}

func (n Name) lastTwoLabels() Name {
	for n.parent().parent() != "" {
		n = n.parent()
	}
	return n
}

// asPath spells n for [path.Match], whose star then stops at a label's end.
func (n Name) asPath() string { return strings.ReplaceAll(string(n), ".", "/") }

// IsShared reports whether a rule for n would also cover what belongs to strangers.
func (n Name) IsShared() bool {
	if n == githubContent {
		return false
	}
	// Asking about a subdomain also finds the list's wildcard entries.
	suffix, _ := publicsuffix.PublicSuffix("a." + string(n))
	return len(suffix) >= len(n) || n.isListedAsShared()
}

func (n Name) isListedAsShared() bool {
	return slices.ContainsFunc(sharedPatterns[n.lastTwoLabels()], func(pattern string) bool {
		matched, _ := path.Match(pattern, n.asPath())
		return matched
	})
}

// Site returns the domain to allow so that n and its owner's other names work,
// but nobody else's. That is n's registered domain, unless strangers share that
// or n is under no public suffix. Then it is n itself.
func (n Name) Site() Name {
	if n.Under(githubContent) {
		return githubContent
	}
	// Every private suffix has a dot; the list's guess for an unknown one has none.
	suffix, icann := publicsuffix.PublicSuffix(string(n))
	domain, err := publicsuffix.EffectiveTLDPlusOne(string(n))
	if err != nil || !icann && !strings.Contains(suffix, ".") || Name(domain).IsShared() {
		return n
	}
	return Name(domain)
}

// SpellsAddress reports whether n is under a service that answers with the
// address in the name. Since a rule covers subdomains, one for n opens other addresses too.
func (n Name) SpellsAddress() bool { return slices.ContainsFunc(addressServices, n.Under) }

// IsPublic reports whether a is neither private, nor loopback, nor otherwise reserved.
func IsPublic(a netip.Addr) bool { return new(Policy).classify(a.Unmap()) == Listed }
