package policy

import (
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/vektah/gqlparser/v2/ast"
	"github.com/vektah/gqlparser/v2/parser"
)

// A call is a POST that tools need for reading, or for a push.
type call struct {
	hosts       []Name // with their subdomains; nil for any host
	path        *regexp.Regexp
	parameters  []string // all that the query may hold
	contentType string

	// check judges the body, of at most limit bytes. condition says in words what it wants.
	check     func(body []byte) *objection
	limit     int
	condition string

	secret    bool // It must carry this VM's own secret.
	webSocket bool // Its body may also come as a message on a WebSocket at the same path.
	push      bool // Push rules judge it.
	tryGET    bool // It is refused, in the way that makes clients use a GET.
	telemetry bool // It is refused, and is no reason to suggest a wider rule.
}

const (
	jsonType = "application/json"
	lfsType  = "application/vnd.git-lfs+json"

	inferenceCondition = "it carries this VM's secret, and asks for nothing that makes the provider contact another site"
)

// calls is the table of all that passes to a read host beside GET, HEAD and
// OPTIONS. The first row that matches decides. docs/reference/reading.md lists them.
var calls = []call{
	{
		path: wholePath(`.*/git-upload-pack`), contentType: "application/x-git-upload-pack-request",
		check: checkFetch, limit: 16 << 20, condition: "it is one of git's requests to fetch",
	},
	{path: wholePath(`.+/git-receive-pack`), contentType: "application/x-git-receive-pack-request", push: true},
	{
		path: wholePath(`.*/objects/batch`), contentType: lfsType,
		check: checkLFSBatch, limit: 1 << 20, condition: "its operation is download",
	},
	{
		// git-lfs asks before every push, and GitHub's 403 would end the push.
		path: wholePath(`.*/locks/verify`), contentType: lfsType,
		check: checkLFSLocks, limit: 1 << 20, condition: "it only lists locks",
	},
	{
		hosts: []Name{"api.github.com"}, path: wholePath(`/graphql`), contentType: jsonType,
		check: checkGraphQL, limit: 1 << 20, condition: "it is one query",
	},

	{
		hosts: []Name{"registry.npmjs.org", "registry.npmjs.com", "registry.yarnpkg.com"}, contentType: jsonType,
		path:  wholePath(`/-/npm/v1/security/(advisories/bulk|audits|audits/quick)`),
		check: checkJSON, limit: 16 << 20, condition: "its body is JSON",
	},
	{
		hosts: []Name{"api.snapcraft.io"}, contentType: jsonType,
		path:  wholePath(`/v2/snaps/refresh|/api/v1/snaps/auth/(nonces|sessions|request-id)`),
		check: checkJSON, limit: 1 << 20, condition: "its body is JSON",
	},
	{
		hosts: []Name{"api.snapcraft.io"}, path: wholePath(`/api/v1/snaps/auth/devices`), contentType: "application/x.ubuntu.assertion",
		check: func([]byte) *objection { return nil }, limit: 1 << 20, condition: "it asks for a device's serial number",
	},
	// containerd and BuildKit POST a password for a token. They use a GET after a 405, and give up after a 403.
	{hosts: []Name{"auth.docker.io", "ghcr.io"}, path: wholePath(`/token`), tryGET: true},
	{path: wholePath(`(/v2|/oauth2)?/token/?|/v2/auth|/jwt/auth`), tryGET: true},

	{
		hosts: []Name{"api.anthropic.com"}, path: wholePath(`/v1/messages(/count_tokens)?`), parameters: []string{"beta"},
		contentType: jsonType, secret: true, check: anthropic.check, limit: 32 << 20, condition: inferenceCondition,
	},
	{hosts: []Name{"api.anthropic.com"}, path: wholePath(`/api/(event_logging|eval)/.*`), telemetry: true},
	{
		hosts: []Name{"api.openai.com", "chatgpt.com"}, path: wholePath(`(/v1|/backend-api/codex)/responses`), webSocket: true,
		contentType: jsonType, secret: true, check: openAI.check, limit: 64 << 20, condition: inferenceCondition,
	},
	{
		hosts: []Name{"api.openai.com", "chatgpt.com"}, path: wholePath(`(/v1|/backend-api/codex)/responses/(compact|input_tokens)|/v1/chat/completions`),
		contentType: jsonType, secret: true, check: openAI.check, limit: 64 << 20, condition: inferenceCondition,
	},
	{
		hosts: []Name{"generativelanguage.googleapis.com"}, parameters: []string{"alt", "$alt", "key"},
		path:        wholePath(`/v1(alpha|beta)?/models/[\w.-]+:(generateContent|streamGenerateContent|countTokens)`),
		contentType: jsonType, secret: true, check: gemini.check, limit: 100 << 20, condition: inferenceCondition,
	},
}

func wholePath(pattern string) *regexp.Regexp { return regexp.MustCompile(`^(?:` + pattern + `)$`) }

func findCall(host Name, path string) *call {
	for i := range calls {
		if c := &calls[i]; (c.hosts == nil || slices.ContainsFunc(c.hosts, host.Under)) && c.path.MatchString(path) {
			return c
		}
	}
	return nil
}

// checkJSON is for a call that can do nothing but read, whatever it is sent.
func checkJSON(body []byte) *objection {
	if len(body) == 0 || validJSON(body) {
		return nil
	}
	return object(Ambiguous, "its body is not JSON")
}

func checkLFSBatch(body []byte) *objection {
	top, o := readTop(body, "operation", "transfers", "ref", "objects", "hash_algo")
	if o == nil && top.text("operation") != "download" {
		return object(NotARead, "only an LFS download passes")
	}
	return o
}

func checkLFSLocks(body []byte) *objection {
	_, o := readTop(body, "ref", "cursor", "limit")
	return o
}

// maxTokens bounds a GraphQL document, and with it the parser's depth and memory.
const maxTokens = 15_000

func checkGraphQL(body []byte) *objection {
	top, o := readTop(body, "query", "variables", "operationName")
	if o != nil {
		return o
	}
	// Parsers differ in what ends a comment or a block string.
	query := top.wholeText("query")
	odd := func(r rune) bool {
		return r != '\n' && r != '\t' && !unicode.IsGraphic(r) || r == unicode.ReplacementChar
	}
	if strings.Contains(query, `"""`) || strings.ContainsFunc(strings.ReplaceAll(query, "\r\n", "\n"), odd) {
		return object(Ambiguous, "its query has a block string or a control character: pass such text as a variable")
	}
	document, err := parser.ParseQueryWithTokenLimit(&ast.Source{Input: query}, maxTokens)
	switch {
	case err != nil:
		return object(Ambiguous, "its query is not GraphQL of at most %d tokens", maxTokens)
	case len(document.Operations) != 1 || document.Operations[0].Operation != ast.Query:
		return object(NotARead, "only one GraphQL query passes, and no mutation")
	}
	return nil
}
