package project

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/limabean/limabean/hostctl/lima"
	"github.com/limabean/limabean/hostctl/ui"
)

// A form is what the value of a field must look like.
type form struct {
	pattern *regexp.Regexp
	name    string
}

var (
	anyText = form{regexp.MustCompile(``), "text"}
	oneWord = form{regexp.MustCompile(`^[\w.:+ -]*$`), "a plain word or number"}
	// snapshot.add has found each locator without a colon inside the project.
	ownFile  = form{regexp.MustCompile(`^[^:]*$`), "a file of the project"}
	baseFile = form{regexp.MustCompile(`^([^:]*|template:(//)?_images/\w+([.-]\w+)*)$`), "a file of the project, or one of Lima's template:_images/"}
)

// harmlessFields are all that a project's template may set. None of them names a
// file or a device of this computer, or puts a stranger's text on a command line here.
var harmlessFields = map[string]form{
	"base": baseFile, "base.url": baseFile, "base.digest": oneWord, "minimumLimaVersion": oneWord,
	"images.location": {regexp.MustCompile(`^https://`), "an https URL"},
	"images.arch":     oneWord, "images.digest": oneWord, "images.variant": oneWord,

	"vmType": {regexp.MustCompile(`^(qemu|vz|default)$`), "qemu or vz"},
	"arch":   oneWord, "cpus": oneWord, "memory": oneWord, "disk": oneWord,
	"rosetta.enabled": oneWord, "rosetta.binfmt": oneWord, "vmOpts.vz.rosetta.enabled": oneWord, "vmOpts.vz.rosetta.binfmt": oneWord,

	"env.*": anyText, "timezone": anyText, "upgradePackages": oneWord, "containerd.system": oneWord, "containerd.user": oneWord,

	"provision.mode": {regexp.MustCompile(`^(system|user|boot|dependency|data|yq)$`), "system, user, boot, dependency, data or yq"},
	"provision.file": ownFile, "provision.file.url": ownFile, "provision.file.digest": oneWord,
	"provision.script": anyText, "provision.content": anyText, "provision.expression": anyText, "provision.path": anyText, "provision.owner": anyText,
	"provision.permissions": oneWord, "provision.overwrite": oneWord, "provision.format": oneWord, "provision.skipDefaultDependencyResolution": oneWord,

	"probes.file": ownFile, "probes.file.url": ownFile, "probes.file.digest": oneWord,
	"probes.mode": oneWord, "probes.script": anyText, "probes.description": anyText, "probes.hint": anyText,
}

// checkFields refuses a template that sets anything but harmless fields.
func checkFields(t *lima.Template) (err error) {
	t.Walk(func(keys []string, value any) bool {
		err = cmp.Or(err, checkField(keys, value))
		return err == nil
	})
	return err
}

func checkField(keys []string, value any) error {
	path := strings.Join(keys, ".")
	if len(keys) == 2 && keys[0] == "env" {
		keys, path = keys[:1], "env.*"
	}
	want, harmless := harmlessFields[path]
	text, _ := value.(string)
	switch value := value.(type) {
	case lima.Entry:
		for field := range harmlessFields {
			if strings.HasPrefix(field, path+".") {
				return nil // The fields inside it are judged in their turn.
			}
		}
		harmless = false
	case *yaml.Node:
		text = value.Value
	}
	switch {
	case !harmless || slices.ContainsFunc(keys, func(key string) bool { return strings.Contains(key, ".") }):
		return ui.Failure("it sets %.100s, which a project's template may not", path).
			Hint("the project file has `workspace: mount` and `ports`; for a template that you trust, use: limabean up NAME --template FILE")
	case !want.pattern.MatchString(text):
		return ui.Failure("%s must be %s, not %.200q", path, want.name, text)
	}
	return checkActions(text)
}

// plainAction matches an action of a Go template that gives one value, or a pair of braces.
var plainAction = regexp.MustCompile(`\{\{-? *(\.[\w.]*|"\{\{?") *-?\}\}`)

// checkActions refuses text in which Lima would run a program, such as a loop without end, on this computer.
func checkActions(text string) error {
	if _, action, found := strings.Cut(plainAction.ReplaceAllString(text, " "), "{{"); found {
		return ui.Failure("Lima would work out %.40q on this computer; a project's template may use only plain values, such as {{.User}}", "{{"+action).
			Hint(`for the two braces themselves, write {{"{{"}}`)
	}
	return nil
}
