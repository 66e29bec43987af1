package secrets

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
)

var (
	// credentialFields are the only places where a placeholder is swapped.
	credentialFields = []string{"authorization", "x-api-key", "api-key", "apikey", "x-goog-api-key", "x-auth-token", "private-token"}
	// schemes may come before a placeholder. In each, the token follows as it is.
	schemes = []string{"bearer", "token", "apikey", "api-key", "key", "bot", "oauth", "ssws"}
	// fillers are the passwords that services ask for when the token is the user name.
	fillers = []string{"", "x", "x-oauth-basic", "api_token"}
	// likeToken matches a user name that a server might take for a token.
	likeToken = regexp.MustCompile(`^(gh[a-z]_|github_pat_|glpat-|sk-|npm_|hf_|AIza)|[^@.]{32}`)
	// credentialParameters carry tokens in a query. Google's APIs also read "key".
	credentialParameters = []string{"access_token", "oauth_token", "private_token", "api_key", "apikey", "client_secret"}
)

// A credential is one field's value that is a placeholder and nothing more. A
// placeholder amid other text isn't swapped, since that text could be another
// token, or could make the server quote only a part of the value.
type credential struct {
	secret *secret
	field  *string
	scheme string // with its space, if any
	// basic is the base64 text of a Basic credential, and decoded is what it says.
	basic, decoded string
}

// findCredentials returns the request's placeholders for this site. If it also
// carries some other credential, other says where.
func (h *handler) findCredentials(r *http.Request) (found []credential, other string) {
	for name, values := range r.Header {
		// CGI and its descendants read _ in a field's name as -.
		if !slices.Contains(credentialFields, strings.ReplaceAll(strings.ToLower(name), "_", "-")) {
			continue
		}
		for i := range values {
			switch c, anonymous := h.parseCredential(&values[i]); {
			case anonymous:
			case c.secret == nil:
				other = "its " + name + " field"
			case !slices.Contains(h.site.secrets, c.secret):
				other = fmt.Sprintf("its %s field (the secret %s is not for this host)", name, c.secret.Name)
			default:
				found = append(found, c)
			}
		}
	}
	// Browsers can't set a WebSocket's fields, so OpenAI reads a key from this one.
	for _, list := range r.Header["Sec-Websocket-Protocol"] {
		for protocol := range strings.SplitSeq(list, ",") {
			if _, key, ok := strings.Cut(protocol, "api-key."); ok && h.proxy.byPlaceholder(strings.TrimSpace(key)) == nil {
				other = "its Sec-WebSocket-Protocol field"
			}
		}
	}
	if name := h.otherInQuery(r.URL.RawQuery); name != "" {
		other = "its " + name + " parameter"
	}
	return found, other
}

func (h *handler) parseCredential(field *string) (c credential, anonymous bool) {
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
			c.secret = h.proxy.byPlaceholder(user)
		case !likeToken.MatchString(user):
			c.secret = h.proxy.byPlaceholder(password)
		}
		return c, user == "" && password == ""
	case slices.Contains(schemes, lower):
		c.scheme = scheme + " "
	default:
		token = strings.TrimSpace(*field)
	}
	c.secret = h.proxy.byPlaceholder(token)
	return c, token == ""
}

// otherInQuery doesn't use url.ParseQuery, which skips pairs that servers accept.
func (h *handler) otherInQuery(query string) (parameter string) {
	for pair := range strings.FieldsFuncSeq(query, func(r rune) bool { return r == '&' || r == ';' }) {
		name, value, _ := strings.Cut(pair, "=")
		name, _ = url.QueryUnescape(name) // With a broken escape it is none of the names below.
		name = strings.TrimPrefix(strings.ToLower(name), "$")
		isCredential := slices.Contains(credentialParameters, name) || name == "key" && h.site.name.Under("googleapis.com")
		if isCredential && value != "" && h.proxy.byPlaceholder(value) == nil {
			return name
		}
	}
	return ""
}

func (p *Proxy) byPlaceholder(text string) *secret {
	if i := slices.IndexFunc(p.secrets, func(s *secret) bool { return s.Placeholder == text }); i >= 0 {
		return p.secrets[i]
	}
	return nil
}

// swap writes the value into the credential's field.
func (h *handler) swap(c credential, value string) {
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
	h.site.echoes.AddBasic(sent, c.basic, value, c.secret.Placeholder)
	*c.field = c.scheme + sent
}
