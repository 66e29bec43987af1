package spec

import (
	"cmp"
	"errors"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/limabean/limabean/firewall/gateway/control"
	"github.com/limabean/limabean/hostctl/ui"
	"github.com/limabean/limabean/policy"
	"github.com/limabean/limabean/policy/setup"
)

// Flags are a VM's settings as a person typed them. A zero field is a flag that was not given.
type Flags struct {
	PolicyFlags
	EnvironmentFlags
	Gateway bool
	// Template is the path of a Lima YAML file, and Clone a folder of a git repository.
	Template, Clone string
	// Mounts are DIR or DIR:w, and Ports are [HOST:]GUEST.
	Mounts, Ports, Packages []string
	CPUs                    int
	// Memory and Disk are in GiB.
	Memory, Disk float64
	// GitIdentity is "NAME <EMAIL>".
	GitIdentity string
	NoPush      bool
}

// Patch checks the flags and returns the change that they ask for. It leaves
// the template unread and the repository unopened, since that takes Lima and git.
func (f Flags) Patch(r ui.Reporter) (p Patch, err error) {
	if f.Gateway && f.Locked {
		return p, ui.Usage("a VM behind the gateway can't be locked").Hint(NoLockHint)
	}
	if f.CPUs < 0 || f.CPUs > 1024 {
		return p, ui.Usage("--cpus must be from 1 to 1024, not %d", f.CPUs).Hint("for example: --cpus 4")
	}
	if f.Given() {
		built, err := Build(r, f.PolicyFlags)
		if err != nil {
			return p, err
		}
		p.Policy = func(have *policy.File) (*policy.File, error) { return f.over(have, built) }
		p.FromFile = f.File != "" && len(f.Read)+len(f.Push) == 0
	}
	s := &p.Add
	s.Gateway, s.CPUs, s.NoPush, s.TemplateFile, s.Clone = f.Gateway, f.CPUs, f.NoPush, f.Template, ExpandHome(f.Clone)
	var errs [7]error
	s.Ports, errs[0] = parsePorts(f.Ports)
	s.Environment, errs[1] = f.Parse()
	s.Memory, errs[2] = gibibytes("--memory", f.Memory, 0.25, 1024)
	s.Disk, errs[3] = gibibytes("--disk", f.Disk, 1, 16384)
	s.GitName, s.GitEmail, errs[4] = parseIdentity(f.GitIdentity)
	s.Mounts, errs[5] = parseMounts(r, f.Mounts)
	s.Packages, errs[6] = parsePackages(f.Packages)
	return p, cmp.Or(errs[:]...)
}

func parsePorts(args []string) (ports []control.Forward, err error) {
	for _, arg := range args {
		port, err := control.ParseForward(strings.TrimSpace(arg))
		if err != nil {
			return nil, ui.Usage("--port: %w", err)
		}
		if i := slices.IndexFunc(ports, func(p control.Forward) bool { return p.Host == port.Host }); i < 0 {
			ports = append(ports, port)
		} else if ports[i] != port {
			return nil, ui.Usage("--port %s and --port %s both need your port %d", ports[i], port, port.Host).
				Hint("for example: --port 3000 --port 8080:80")
		}
	}
	return ports, nil
}

func parsePackages(args []string) (names []string, err error) {
	for _, name := range splitWords(strings.Join(args, " ")) {
		if err := setup.CheckPackage(name); err != nil {
			return nil, ui.Usage("--package: %w", err).Hint("for example: --package postgresql-client,jq")
		}
		if !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return names, nil
}

var gibSize = regexp.MustCompile(`(?i)^([0-9.]+) ?(g|gb|gib)?$`)

// ParseGiB reads a size, as flags and the project file spell it. Its unit may be left out.
func ParseGiB(text string) (float64, error) {
	if m := gibSize.FindStringSubmatch(text); m != nil {
		if n, err := strconv.ParseFloat(m[1], 64); err == nil && n > 0 {
			return n, nil
		}
	}
	return 0, errors.New("give a number of GiB above 0, such as 8 or 0.5")
}

// gibibytes returns a size in bytes, rounded to whole MiB. Zero stays zero.
func gibibytes(flag string, n, least, most float64) (int64, error) {
	if n != 0 && (math.IsNaN(n) || n < least || n > most) {
		return 0, ui.Usage("%s must be from %v to %v, not %v", flag, least, most, n).Hint("the unit is GiB, as in %s 8", flag)
	}
	return int64(math.Round(n*1024)) << 20, nil
}

// InGiB spells a number of bytes as --memory and --disk take it.
func InGiB(bytes int64) string { return strconv.FormatFloat(float64(bytes)/(1<<30), 'f', -1, 64) }

var identityPattern = regexp.MustCompile(`^([^<>\p{Cc}]*[^<>\p{Cc}\s]) *< *([^<>\p{Cc}\s]+) *>$`)

func parseIdentity(text string) (name, email string, err error) {
	if text == "" {
		return "", "", nil
	}
	m := identityPattern.FindStringSubmatch(strings.TrimSpace(text))
	if m == nil {
		return "", "", ui.Usage("--git-identity takes 'NAME <EMAIL>', not %q", text).
			Hint("for example: --git-identity 'AI Agent <agent@example.com>'")
	}
	return m[1], m[2], nil
}
