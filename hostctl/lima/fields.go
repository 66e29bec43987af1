package lima

import (
	"fmt"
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
	var paths []string
	for key, value := range t.Get().(Entry) {
		if inner, known := knownFields[key]; !known {
			paths = append(paths, key)
		} else if inner != "*" {
			paths = append(paths, unknownBelow(key, value, strings.Fields(inner))...)
		}
	}
	slices.Sort(paths)
	for _, path := range slices.Compact(paths) {
		found = append(found, fmt.Sprintf("limabean doesn't know the field %s, and can't tell what it lets the VM do", path))
	}
	return found
}

func unknownBelow(path string, value any, known []string) (paths []string) {
	if slices.Contains(freeMaps, path) {
		return nil
	}
	switch value := value.(type) {
	case []any:
		for _, element := range value {
			paths = append(paths, unknownBelow(path, element, known)...)
		}
	case Entry:
		for key, inner := range value {
			if slices.Contains(known, key) {
				paths = append(paths, unknownBelow(path+"."+key, inner, known)...)
			} else {
				paths = append(paths, path+"."+key)
			}
		}
	}
	return paths
}
