package limatest

import (
	"bytes"
	"os"
	"path/filepath"

	"go.yaml.in/yaml/v3"

	"github.com/limabean/limabean/policy/setup"
)

const blankDisk = "an image\n"

// forBuilders reports whether the stand-in was run in the builders' Lima home.
func forBuilders() bool { return filepath.Base(inHome()) == "_build" }

// createDisk copies the first image of a new VM's settings, if that is a file.
func createDisk(name string, settings []byte) error {
	var c struct{ Images []struct{ Location string } }
	if err := yaml.Unmarshal(settings, &c); err != nil {
		return err
	}
	disk := []byte(blankDisk)
	if len(c.Images) > 0 && !forBuilders() {
		var err error
		if disk, err = os.ReadFile(c.Images[0].Location); err != nil {
			return err
		}
	}
	return os.WriteFile(inHome(name, "disk"), disk, 0o644)
}

// build writes on a builder's disk all that the builder was given. The file
// builder-disk replaces that.
func build(name string) error {
	disk := []byte(blankDisk)
	shared := guest(name).sharedDir()
	for _, file := range []string{inHome(name, "lima.yaml"), filepath.Join(shared, setup.PolicyName), filepath.Join(shared, setup.SetupName)} {
		data, err := os.ReadFile(file)
		if err != nil {
			return err
		}
		disk = append(disk, data...)
	}
	if text, given := knob("disk"); given {
		disk = []byte(text)
	}
	return os.WriteFile(inHome(name, "disk"), disk, 0o644)
}

// bootReport returns what a builder says of its work.
func bootReport() string {
	if report, given := knob("boot.json"); given {
		return report
	}
	if report, _ := os.ReadFile(inHome("..", "_fake", "boot.json")); bytes.Contains(report, []byte(`"state"`)) {
		return string(report)
	}
	return `{"state":"` + string(setup.BootDone) + `"}`
}
