//go:build linux

package system

import (
	"bytes"
	"encoding/json"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/limabean/limabean/policy/setup"
)

const (
	// containerTrust is where a container sees trustDir. Nothing under /dev ends up
	// in an image, and the image's own bundle stays free for update-ca-certificates.
	containerTrust = "/dev/limabean"

	javaVariable = "JAVA_TOOL_OPTIONS"
)

// containerVariables returns, as NAME=VALUE, those of the guest's variables that
// name its bundle, and the ones for clients that only read an image's own.
func containerVariables(guest map[string]string) []string {
	variables := []string{
		"APT_CONFIG=" + containerTrust + aptName,
		"SYSTEM_WGETRC=" + containerTrust + wgetName,
		javaVariable + "=" + javaOptions(containerTrust),
	}
	for _, name := range slices.Sorted(maps.Keys(guest)) {
		if guest[name] == setup.GuestBundle {
			variables = append(variables, name+"="+containerTrust+bundleName)
		}
	}
	return variables
}

// trustContainer edits a file that runc is about to read: a container's OCI
// configuration, or a further process for one.
func (g *guest) trustContainer(path string) error {
	variables, err := g.Read(trustDir + variablesName)
	if err != nil || variables == "" {
		return err
	}
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	var config map[string]any
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber() // A limit may not fit a float.
	if err := decoder.Decode(&config); err != nil {
		return err
	}
	process, isContainer := config["process"].(map[string]any)
	if isContainer {
		mounts, _ := config["mounts"].([]any)
		config["mounts"] = append(mounts, map[string]any{
			"destination": containerTrust, "source": trustDir, "type": "bind", "options": []string{"rbind", "ro"},
		})
	} else {
		process = config
	}
	env, _ := process["env"].([]any)
	for variable := range strings.SplitSeq(variables, "\n") {
		env = withVariable(env, variable)
	}
	process["env"] = env
	if data, err = json.Marshal(config); err != nil {
		return err
	}
	return os.WriteFile(path, data, 0o600)
}

// withVariable adds NAME=VALUE to env. A value that was given stays, unless it
// only names the image's own bundle.
func withVariable(env []any, variable string) []any {
	name, value, _ := strings.Cut(variable, "=")
	for i, entry := range env {
		text, _ := entry.(string)
		switch given, found := strings.CutPrefix(text, name+"="); {
		case !found:
			continue
		case given == setup.GuestBundle:
			env[i] = variable
		case name == javaVariable:
			env[i] = name + "=" + value + " " + given // The last of two options wins.
		}
		return env
	}
	return append(env, variable)
}
