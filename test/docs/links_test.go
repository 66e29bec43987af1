// Package docs checks that the manual's links, and the source's references to it, lead somewhere.
package docs

import (
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
)

var (
	root      = os.DirFS("../..")
	codeBlock = regexp.MustCompile("(?s)```.*?```")
	heading   = regexp.MustCompile(`(?m)^#+ (.*)$`)
	link      = regexp.MustCompile(`\]\(([^):]*)\)`)
	// A reference that ends in "of" names another project's page.
	reference   = regexp.MustCompile(`\bdocs/[\w/-]+\.md( of )?`)
	punctuation = regexp.MustCompile(`[^\w -]`)
)

// read returns the text of each file whose name matches, leaving out what is built and what tests read.
func read(t *testing.T, names string) map[string]string {
	t.Helper()
	texts, wanted := map[string]string{}, regexp.MustCompile(names)
	err := fs.WalkDir(root, ".", func(name string, d fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case d.IsDir() && slices.Contains([]string{".git", "bin", "dist", "testdata"}, d.Name()):
			return fs.SkipDir
		case !d.IsDir() && wanted.MatchString(name):
			data, err := fs.ReadFile(root, name)
			texts[name] = string(data)
			return err
		}
		return nil
	})
	if err != nil || len(texts) == 0 {
		t.Fatalf("found %d files: %v", len(texts), err)
	}
	return texts
}

// anchors returns the names that GitHub gives to a page's headings.
func anchors(page string) (names []string) {
	for _, m := range heading.FindAllStringSubmatch(codeBlock.ReplaceAllString(page, ""), -1) {
		names = append(names, strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(m[1]), ""), " ", "-"))
	}
	return names
}

func TestLinksResolveAndReachEveryPage(t *testing.T) {
	pages := read(t, `^(README|docs/.*)\.md$`)
	linked := map[string]bool{"README.md": true}
	for name, text := range pages {
		for _, m := range link.FindAllStringSubmatch(codeBlock.ReplaceAllString(text, ""), -1) {
			file, anchor, _ := strings.Cut(m[1], "#")
			target := name
			if file != "" {
				target = path.Join(path.Dir(name), file)
				linked[target] = true
			}
			if page, ok := pages[target]; !ok || anchor != "" && !slices.Contains(anchors(page), anchor) {
				t.Errorf("%s: the link to %s leads nowhere", name, m[1])
			}
		}
	}
	for name := range pages {
		if !linked[name] {
			t.Errorf("no page links to %s", name)
		}
	}
}

func TestSourceNamesRealPages(t *testing.T) {
	for name, text := range read(t, `(\.go|\.sh|\.yml|Makefile)$`) {
		for _, m := range reference.FindAllStringSubmatch(text, -1) {
			if _, err := fs.Stat(root, m[0]); err != nil && m[1] == "" {
				t.Errorf("%s: %v", name, err)
			}
		}
	}
}
