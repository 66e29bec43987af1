package policy

import (
	"regexp"
	"slices"
	"strings"
)

// A provider says what a request for inference may ask of one API. Agents add
// fields with most releases, so only tools and sources are judged, wherever in
// the request they stand.
type provider struct {
	// data holds the folded keys whose values the provider never acts on, such
	// as a tool's schema and arguments. They may hold any key.
	data []string
	// tool judges an entry of a list of tools.
	tool func(*jsonObject) *objection
	// other judges every object, for what is particular to this API.
	other func(*jsonObject) *objection
	// ownFiles starts the address of a file that the provider itself keeps.
	ownFiles string
}

func (p provider) check(body []byte) *objection {
	return walk{
		opaque: func(key string) bool { return slices.Contains(p.data, key) },
		exact:  []string{"type", "external_web_access"},
		visit:  p.visit,
	}.run(body)
}

func (p provider) visit(o *jsonObject) *objection {
	for _, m := range o.members {
		switch {
		case !m.given():
		case m.key == "mcpservers":
			return object(ReachesOut, "it names a remote MCP server")
		case isAddressKey(o.under, m.key) && m.value.Kind() != '{' && !p.isInline(m.text()):
			return object(ReachesOut, "its %s is an address for the provider to fetch: send the content itself", quote(m.name))
		}
	}
	if o.under == "tools" || o.under == "additionaltools" {
		if objection := p.tool(o); objection != nil {
			return objection
		}
	}
	return p.other(o)
}

// isAddressKey finds keys such as image_url, fileUri and server_url. A plain
// "url" counts only in a source, since citations and search results have one too.
func isAddressKey(under, key string) bool {
	isAddress := func(key string) bool {
		key = strings.TrimSuffix(key, "s")
		return strings.HasSuffix(key, "url") || strings.HasSuffix(key, "uri")
	}
	if key == "url" {
		return under == "source" || isAddress(under)
	}
	return isAddress(key)
}

var fileID = regexp.MustCompile(`^[a-z0-9-]+$`)

func (p provider) isInline(address string) bool {
	id, own := strings.CutPrefix(address, p.ownFiles)
	return strings.HasPrefix(address, "data:") || own && p.ownFiles != "" && fileID.MatchString(id)
}

func unknownTool(kind string) *objection {
	return object(UnknownTool, "limabean doesn't know whether the tool type %s contacts other sites", quote(kind))
}

// anthropicTools run in the VM, or search the provider's index or the request's own tools.
var anthropicTools = regexp.MustCompile(`^(custom|(bash|text_editor|computer|memory|advisor|web_search|tool_search_tool_(regex|bm25))(_\d{8})?)$`)

var anthropic = provider{
	data: []string{"inputschema", "input", "inputexamples", "schema", "metadata"},
	tool: func(o *jsonObject) *objection {
		switch kind := o.text("type"); {
		case !o.find("type").given(), anthropicTools.MatchString(kind):
			return nil
		case strings.HasPrefix(kind, "web_fetch"), strings.HasPrefix(kind, "mcp"):
			return object(ReachesOut, "its tool %s contacts other sites", quote(kind))
		default:
			return unknownTool(kind)
		}
	},
	other: func(o *jsonObject) *objection {
		if kind := o.text("type"); o.under == "source" && !slices.Contains([]string{"base64", "text", "content", "file"}, kind) {
			return object(ReachesOut, "it has a source of the type %s: send the content itself", quote(kind))
		}
		return nil
	},
}

// openAITools run in the VM, or on nothing but the request and the account's own files.
var openAITools = []string{
	"function", "custom", "namespace", "local_shell", "apply_patch", "tool_search",
	"computer", "computer_use_preview", "image_generation", "file_search",
}

var openAI = provider{
	data: []string{"parameters", "schema", "outputschema", "arguments", "metadata", "clientmetadata"},
	tool: func(o *jsonObject) *objection {
		switch kind := o.text("type"); {
		case slices.Contains(openAITools, kind):
			return nil
		case kind == "web_search" && o.find("external_web_access").value.Kind() == 'f':
			return nil
		case kind == "shell" && o.find("environment").value.Kind() == '{': // The environment is judged by itself.
			return nil
		case strings.HasPrefix(kind, "web_search"):
			return object(ReachesOut, "its web search can open pages: use the cached one, with external_web_access set to false")
		case kind == "mcp":
			return object(ReachesOut, "it names a remote MCP server")
		default:
			return unknownTool(kind)
		}
	},
	other: func(o *jsonObject) *objection {
		switch kind := o.text("type"); {
		case o.under == "environment" && kind != "local":
			return object(ReachesOut, "its shell runs at the provider, which can have a network")
		case o.top && o.find("web_search_options").given():
			return object(ReachesOut, "its web search can open pages")
		case o.top && o.find("prompt").given():
			return object(UnknownTool, "it names a stored prompt, whose tools limabean can't see")
		case o.top && o.find("type").given() && !strings.HasPrefix(kind, "response."):
			return object(NotARead, "a message of the type %s is not a request for inference", quote(kind))
		}
		return nil
	},
}

var gemini = provider{
	data:     []string{"functiondeclarations", "args", "response", "responseschema", "responsejsonschema", "labels"},
	ownFiles: "https://generativelanguage.googleapis.com/v1beta/files/",
	// A tool is an object whose key is its type.
	tool: func(o *jsonObject) *objection {
		for _, m := range o.members {
			switch m.key {
			case "functiondeclarations", "googlesearch", "googlesearchretrieval", "computeruse", "filesearch":
			case "urlcontext":
				return object(ReachesOut, "its tool %s contacts other sites", quote(m.name))
			default:
				return unknownTool(m.name)
			}
		}
		return nil
	},
	other: func(*jsonObject) *objection { return nil },
}
