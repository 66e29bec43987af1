package proxy

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/limabean/limabean/policy"
)

var (
	// credentialFields are where tokens usually go. Anything but a placeholder in one is another credential.
	credentialFields = []string{"authorization", "x-api-key", "api-key", "apikey", "x-goog-api-key", "x-auth-token", "private-token"}
	// schemes may come before a placeholder. In each, the token follows as it is.
	schemes = []string{"bearer", "token", "apikey", "api-key", "key", "bot", "oauth", "ssws"}
	// fillers are the passwords that services ask for when the token is the user name.
	fillers = []string{"", "x", "x-oauth-basic", "api_token"}
	// likeToken matches a user name that a server might take for a token.
	likeToken = regexp.MustCompile(`^(gh[a-z]_|github_pat_|glpat-|sk-|npm_|hf_|AIza)|[^@.]{32}`)
	// accountID matches a user name that is as long as a token, and only names an account.
	accountID = regexp.MustCompile(`^([[:xdigit:]]{8}(-[[:xdigit:]]{4}){3}-[[:xdigit:]]{12}|[A-Z]{2}[0-9a-f]{32})$`)
	// likeCredential matches the names of the other fields and parameters in which APIs take a token.
	likeCredential = regexp.MustCompile(`(?i)(token|key|secret|auth|authorization|authentication|^appid)$`)
	// keptFields have such names, but servers store or repeat what is in them.
	keptFields = regexp.MustCompile(`(?i)idempotency|meta|^sec-`)
	// credentialParameters carry tokens in a query. Google's APIs also read "key".
	credentialParameters = []string{"access_token", "oauth_token", "private_token", "api_key", "apikey", "client_secret"}
)

// A credential is one field's value that is a placeholder and nothing more. A
// placeholder amid other text isn't swapped, since that text could be another
// token, or could make the server quote only a part of the value.
type credential struct {
	secret *secret
	field  *string // nil for a parameter of the query
	scheme string  // with its space, if any
	// basic is the base64 text of a Basic credential, and decoded is what it says.
	basic, decoded string
}

// findCredentials is the first half of the secrets step. It finds the request's
// placeholders for this host, and refuses any other credential.
func (x *exchange) findCredentials() error {
	if x.site == nil {
		return nil
	}
	found, other := x.usualCredentials()
	switch {
	case other != "" && !x.config.Secrets.config.OtherCredentials:
		return block(policy.OtherCredential, http.StatusForbidden, "a secret's host takes no other credential, and this request has one in %s.\n"+
			"Use the secret's variable as it is. On the host, --other-credentials lifts this", other)
	case !x.conn.TLS:
		return nil
	case found == nil && other == "":
		found = x.unusualCredentials()
	}
	x.credentials, x.judged.Secret = found, found != nil && other == ""
	return nil
}

// unusualCredentials looks in the query, and in fields by their names. A server
// might store what is there, but hardly for a request that has no credential
// elsewhere. So this is only for such a request, and finds each secret only once.
func (x *exchange) unusualCredentials() (found []credential) {
	for name, values := range x.r.Header {
		if len(values) == 1 && likeCredential.MatchString(name) && !keptFields.MatchString(name) {
			c, _ := x.parseCredential(&values[0])
			found = append(found, c)
		}
	}
	_, query, _ := strings.Cut(x.uri, "?")
	for pair := range strings.SplitSeq(query, "&") {
		if name, value, _ := strings.Cut(pair, "="); likeCredential.MatchString(name) {
			found = append(found, credential{secret: x.config.Secrets.byPlaceholder(value)})
		}
	}
	found = slices.DeleteFunc(found, func(c credential) bool { return !slices.Contains(x.site.secrets, c.secret) })
	for i, c := range found {
		twice := slices.ContainsFunc(found[:i], func(earlier credential) bool { return earlier.secret == c.secret })
		if twice || c.field == nil && strings.Count(x.uri, c.secret.Placeholder) > 1 {
			return nil
		}
	}
	return found
}

// usualCredentials returns the placeholders in credentialFields. If the request
// also carries some other credential, other says where.
func (x *exchange) usualCredentials() (found []credential, other string) {
	r := x.r
	for name, values := range r.Header {
		// CGI and its descendants read _ in a field's name as -.
		if !slices.Contains(credentialFields, strings.ReplaceAll(strings.ToLower(name), "_", "-")) {
			continue
		}
		for i := range values {
			switch c, anonymous := x.parseCredential(&values[i]); {
			case anonymous:
			case c.secret == nil:
				other = "its " + name + " field"
			case !slices.Contains(x.site.secrets, c.secret):
				other = fmt.Sprintf("its %s field (the secret %s is not for this host)", name, c.secret.Name)
			default:
				found = append(found, c)
			}
		}
	}
	// Browsers can't set a WebSocket's fields, so OpenAI reads a key from this one.
	for _, list := range r.Header["Sec-Websocket-Protocol"] {
		for protocol := range strings.SplitSeq(list, ",") {
			if _, key, ok := strings.Cut(protocol, "api-key."); ok && x.config.Secrets.byPlaceholder(strings.TrimSpace(key)) == nil {
				other = "its Sec-WebSocket-Protocol field"
			}
		}
	}
	if name := x.otherInQuery(r.URL.RawQuery); name != "" {
		other = "its " + name + " parameter"
	}
	return found, other
}

func (x *exchange) parseCredential(field *string) (c credential, anonymous bool) {
	c.field = field
	scheme, token, _ := strings.Cut(strings.TrimSpace(*field), " ")
	token = strings.TrimSpace(token)
	switch lower := strings.ToLower(scheme); {
	case lower == "basic":
		decoded, err := base64.StdEncoding.DecodeString(token)
		if err != nil {
			return c, false
		}
		user, password, _ := strings.Cut(string(decoded), ":")
		c.scheme, c.basic, c.decoded = scheme+" ", token, string(decoded)
		switch {
		case user == password, slices.Contains(fillers, strings.ToLower(password)):
			c.secret = x.config.Secrets.byPlaceholder(user)
		case !likeToken.MatchString(user), accountID.MatchString(user):
			c.secret = x.config.Secrets.byPlaceholder(password)
		}
		return c, user == "" && password == ""
	case slices.Contains(schemes, lower):
		c.scheme = scheme + " "
	default:
		token = strings.TrimSpace(*field)
	}
	c.secret = x.config.Secrets.byPlaceholder(token)
	return c, token == ""
}

// otherInQuery doesn't use url.ParseQuery, which skips pairs that servers accept.
func (x *exchange) otherInQuery(query string) (parameter string) {
	for pair := range strings.FieldsFuncSeq(query, func(r rune) bool { return r == '&' || r == ';' }) {
		name, value, _ := strings.Cut(pair, "=")
		name, _ = url.QueryUnescape(name) // With a broken escape it is none of the names below.
		name = strings.TrimPrefix(strings.ToLower(name), "$")
		isCredential := slices.Contains(credentialParameters, name) || name == "key" && x.conn.Host.Under("googleapis.com")
		if isCredential && value != "" && x.config.Secrets.byPlaceholder(value) == nil {
			return name
		}
	}
	return ""
}

// swapCredentials is the second half of the secrets step, for a request that the rules have passed.
func (x *exchange) swapCredentials() error {
	if x.site == nil {
		return nil
	}
	// Even an anonymous request can fetch the echo of a value that an earlier gateway sent.
	for _, s := range x.site.secrets {
		s.source.Prime(x.r.Context())
	}
	x.values = map[*secret]string{}
	for _, c := range x.credentials {
		if x.values[c.secret] == "" {
			value, err := c.secret.source.Value(x.r.Context())
			if err != nil {
				return &refusal{status: http.StatusBadGateway, text: "the source of the secret " + c.secret.Name +
					" has failed, so the request was not sent.\nOn the host, limabean doctor says why"}
			}
			x.values[c.secret] = value
		}
		x.swap(c, x.values[c.secret])
	}
	for s := range x.values {
		method, path := x.logged()
		x.config.Secrets.config.Used(Use{Secret: s.Name, Method: method, Host: x.conn.Host, Path: path})
	}
	x.watchForEchoes()
	return nil
}

// swap writes the value in the credential's place.
func (x *exchange) swap(c credential, value string) {
	if c.field == nil {
		x.uri = strings.Replace(x.uri, c.secret.Placeholder, url.QueryEscape(value), 1)
		return
	}
	if c.basic == "" {
		*c.field = c.scheme + value
		return
	}
	user, password, _ := strings.Cut(c.decoded, ":")
	if user == c.secret.Placeholder {
		user = value
	}
	if password == c.secret.Placeholder {
		password = value
	}
	sent := base64.StdEncoding.EncodeToString([]byte(user + ":" + password))
	x.site.echoes.AddBasic(sent, c.basic, value, c.secret.Placeholder)
	*c.field = c.scheme + sent
}
