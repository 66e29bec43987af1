package project

import (
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

var (
	// A file that was pasted from a web page or a chat has these. Each line keeps its number without them.
	oddSpace  = regexp.MustCompile(`\p{Zs}`)
	invisible = regexp.MustCompile(`[\x{200B}\x{2060}\x{FEFF}]`)
	fence     = regexp.MustCompile("(?m)^ *(```+|~~~+) *[A-Za-z]* *$")

	lineEnd   = regexp.MustCompile(`\r\n?`)
	tabIndent = regexp.MustCompile(`(?m)^ *\t[ \t]*[^\s#]`)
)

// document returns the root of the only document. An empty file is refused,
// because it may be one that is being saved.
func document(data []byte) (root *yaml.Node, err error) {
	text, _, err := transform.String(unicode.BOMOverride(transform.Nop), string(data))
	if err != nil {
		return nil, err
	}
	text = oddSpace.ReplaceAllString(lineEnd.ReplaceAllString(text, "\n"), " ")
	text = fence.ReplaceAllString(invisible.ReplaceAllString(text, ""), "")
	for dec := yaml.NewDecoder(strings.NewReader(text)); ; {
		var doc yaml.Node
		switch err := dec.Decode(&doc); {
		case errors.Is(err, io.EOF) && root == nil:
			return nil, errors.New("the file has no settings")
		case errors.Is(err, io.EOF):
			return root, nil
		case err != nil:
			return nil, syntaxError(text, err)
		case isNull(doc.Content[0]):
		case root != nil:
			return nil, fmt.Errorf("line %d: a second document begins; take the --- away", doc.Line)
		default:
			root = doc.Content[0]
		}
	}
}

func syntaxError(text string, err error) error {
	if at := tabIndent.FindStringIndex(text); at != nil {
		return fmt.Errorf("line %d: it is indented with a tab, and YAML takes only spaces", 1+strings.Count(text[:at[0]], "\n"))
	}
	return fmt.Errorf("%s\nYAML is UTF-8 text, and a value that starts with * or [ needs quotes", strings.TrimPrefix(err.Error(), "yaml: "))
}
