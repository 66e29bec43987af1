package setup

import (
	"fmt"
	"regexp"
)

// PackagesName is the shared file that holds Packages while the host waits for them.
const PackagesName = "packages.json"

// Packages asks root in a running guest to install packages from its archive.
type Packages struct {
	Version int `json:"version"`
	// ID tells one request from another. Each is carried out once.
	ID    int64    `json:"id"`
	Names []string `json:"names"`
}

// ReportFile returns where the guest keeps its account of the request, as a Boot.
func (p Packages) ReportFile() string { return fmt.Sprintf("%s/packages-%d.json", RootDir, p.ID) }

// packageName is Debian's rule for a name, without the final "-" that tells apt to remove it.
var packageName = regexp.MustCompile(`^[a-z0-9][a-z0-9+.-]*[a-z0-9+]$`)

// CheckPackage refuses whatever apt could take for an option, a file, a version or a pattern.
func CheckPackage(name string) error {
	if len(name) > 128 || !packageName.MatchString(name) {
		return fmt.Errorf("%q is not a package's name", name)
	}
	return nil
}
