package setup

import "maps"

// TrustVariables name the file of trusted roots, each for some family of clients.
var TrustVariables = []string{
	"SSL_CERT_FILE", // OpenSSL, Go, Ruby, uv, httpx and Codex
	"NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE", "PIP_CERT", "HTTPLIB2_CA_CERTS", "CURL_CA_BUNDLE",
	"GIT_SSL_CAINFO", "DENO_CERT", "CARGO_HTTP_CAINFO", "AWS_CA_BUNDLE", "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
	"HEX_CACERTS_PATH", "CLOUDSDK_CORE_CUSTOM_CA_CERTS_FILE",
}

// clientSettings are the other variables that go with a root of one's own.
var clientSettings = map[string]string{
	"NODE_USE_SYSTEM_CA": "1", // Bun
	// Once it is given a bundle, cargo's own git client sends no credentials.
	"CARGO_NET_GIT_FETCH_WITH_CLI": "true",
	// gh would report its use to a host that takes no upload, and so be logged as blocked.
	"GH_TELEMETRY": "0",
}

// Trust adds roots, in PEM form, to those of env, with the variables that make
// clients read bundle. A variable that env has already stays as it is.
func (env *Environment) Trust(roots, bundle string) {
	if roots == "" {
		return
	}
	variables := maps.Clone(clientSettings)
	for _, name := range TrustVariables {
		variables[name] = bundle
	}
	maps.Copy(variables, env.Variables)
	env.Certificate, env.Variables = env.Certificate+roots, variables
}
