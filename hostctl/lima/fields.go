package lima

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// knownFields are the fields of a template that limabean knows, each with the
// names that may appear at any depth below it. Below "*", any name may.
var knownFields = map[string]string{
	"additionalDisks":       "name format fsType fsArgs mount mountPoint",
	"arch":                  "",
	"audio":                 "device interface",
	"base":                  "url digest",
	"blockDevices":          "",
	"caCerts":               "removeDefaults files certs",
	"containerd":            "system user archives location arch digest",
	"copyToHost":            "guest host deleteOnStop skipIfMissing",
	"cpuType":               "*",
	"cpus":                  "",
	"disk":                  "",
	"dns":                   "",
	"env":                   "*",
	"firmware":              "legacyBIOS images location arch digest vmType",
	"guestInstallPrefix":    "",
	"hostResolver":          "enabled ipv6 hosts",
	"images":                "location arch digest kernel cmdline initrd variant archVariant",
	"memory":                "",
	"message":               "",
	"minimumLimaVersion":    "",
	"mountInotify":          "",
	"mountType":             "",
	"mountTypesUnsupported": "",
	"mounts":                "location mountPoint writable sshfs 9p virtiofs cache followSymlinks sftpDriver securityModel protocolVersion msize queueSize",
	"nestedVirtualization":  "",
	"networks":              "lima socket vzNAT macAddress interface metric",
	"os":                    "",
	"osOpts":                "*", // These are for guests that Check refuses.
	"param":                 "*",
	"plain":                 "",
	"portForwards":          "guestIPMustBeZero guestIP guestPort guestPortRange guestSocket hostIP hostPort hostPortRange hostSocket proto reverse ignore static",
	"probes":                "*", // Template drops them.
	"propagateProxyEnv":     "",
	"provision":             "mode skipDefaultDependencyResolution script file url digest playbook expression format content overwrite owner path permissions",
	"rosetta":               "enabled binfmt",
	"ssh":                   "localPort loadDotSSHPubKeys forwardAgent forwardX11 forwardX11Trusted overVsock",
	"timezone":              "",
	"tpm":                   "",
	"upgradePackages":       "",
	"user":                  "name comment home shell uid passwordlessSudo",
	"video":                 "display vnc",
	"vmOpts":                "qemu minimumVersion cpuType vz rosetta enabled binfmt diskImageFormat",
	"vmType":                "",
}

// freeMaps are the inner fields whose keys are data.
var freeMaps = []string{"hostResolver.hosts", "vmOpts.qemu.cpuType"}

// unknownFields names what a template sets and limabean can't judge, such as a newer Lima's fields.
func unknownFields(template string) (found []string) {
	t, err := Parse(template)
	if err != nil {
		return nil // Template reports it.
	}
	t.Walk(func(keys []string, _ any) bool {
		inner, known := knownFields[keys[0]]
		path := strings.Join(keys, ".")
		if len(keys) > 1 {
			known = slices.Contains(strings.Fields(inner), keys[len(keys)-1])
		}
		if !known {
			found = append(found, fmt.Sprintf("limabean doesn't know the field %s, and can't tell what it lets the VM do", path))
		}
		return known && inner != "*" && !slices.Contains(freeMaps, path)
	})
	slices.Sort(found)
	return slices.Compact(found)
}

// Walk visits each field with the keys that lead to it, and each element of a list
// as if it were the field's value. It goes into a map if visit returns true.
func (t *Template) Walk(visit func(keys []string, value any) bool) { walk(nil, t.fields, visit) }

func walk(keys []string, value any, visit func([]string, any) bool) {
	if list, ok := value.([]any); ok {
		for _, element := range list {
			walk(keys, element, visit)
		}
	} else if len(keys) == 0 || visit(keys, value) {
		inner, _ := value.(Entry)
		for _, key := range slices.Sorted(maps.Keys(inner)) {
			walk(append(slices.Clip(keys), key), inner[key], visit)
		}
	}
}
