package run

import (
	"os"
	"os/user"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
)

var (
	includeLine = regexp.MustCompile(`(?im)^[ \t]*include[ \t=]+(.*)`)
	includeWord = regexp.MustCompile(`"[^"]*"|'[^']*'|\S+`)
)

// sshConfigs returns the files of ssh's configuration that belong to root. ssh
// refuses a file unless it is root's or the user's, and in a user namespace
// root's look like nobody's, so the command gets copies of them. Files that ssh
// would refuse outside as well are left for it to refuse.
func sshConfigs() (paths []string) {
	if os.Geteuid() == 0 {
		return nil
	}
	home := os.Getenv("HOME")
	if u, err := user.Current(); err == nil {
		home = u.HomeDir // ssh goes by the account, whatever $HOME says.
	}
	seen := map[string]bool{}
	var visit func(pattern, base string)
	visit = func(pattern, base string) {
		matches, _ := filepath.Glob(pattern)
		for _, path := range matches {
			path, _ = filepath.EvalSymlinks(path)
			info, err := os.Stat(path)
			if err != nil || !info.Mode().IsRegular() || seen[path] {
				continue
			}
			seen[path] = true
			if info.Sys().(*syscall.Stat_t).Uid == 0 && info.Mode()&0o022 == 0 {
				paths = append(paths, path)
			}
			config, _ := os.ReadFile(path)
			for _, included := range includes(string(config), base, home) {
				visit(included, base)
			}
		}
	}
	for _, path := range []string{filepath.Join(home, ".ssh/config"), "/etc/ssh/ssh_config", "/usr/etc/ssh/ssh_config"} {
		visit(path, filepath.Dir(path))
	}
	return paths
}

// includes returns the patterns of a configuration's Include lines, made absolute.
func includes(config, base, home string) (patterns []string) {
	for _, line := range includeLine.FindAllStringSubmatch(config, -1) {
		for _, word := range includeWord.FindAllString(line[1], -1) {
			if strings.HasPrefix(word, "#") {
				break
			}
			word = strings.Trim(word, `"'`)
			if rest, ok := strings.CutPrefix(word, "~/"); ok {
				word = filepath.Join(home, rest)
			} else if !filepath.IsAbs(word) {
				word = filepath.Join(base, word)
			}
			patterns = append(patterns, word)
		}
	}
	return patterns
}
