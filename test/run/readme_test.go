//go:build linux

package run

import (
	"encoding/json"
	"net/http"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

// The line builds the checkout's programs, as it does for a reader.
func TestREADMEsMakeRun(t *testing.T) {
	t.Parallel()
	c := newComputer(t, 0)
	checkout, err := filepath.Abs("../..")
	check(t, err)
	readme, err := os.ReadFile(filepath.Join(checkout, "README.md"))
	check(t, err)
	line := regexp.MustCompile(`(?m)^make run .* https://([^/]+)/([\w./-]+).*`).FindStringSubmatch(string(readme))
	if line == nil {
		t.Fatal("the README has no `make run` line with a repository's URL")
	}
	site, repo := c.Site(line[1], netip.MustParseAddr("203.0.113.5")), strings.TrimSuffix(line[2], ".git")
	head := c.MustRun("git", "-C", site.Repo(repo, nil), "rev-parse", "HEAD")
	// GitHub also serves a repository without its suffix.
	site.Mux.HandleFunc("/"+repo+"/", func(w http.ResponseWriter, r *http.Request) {
		r.URL.Path = strings.Replace(r.URL.Path, repo, repo+".git", 1)
		site.Mux.ServeHTTP(w, r)
	})

	// The lab has no network, so Go must find the modules that it has already.
	settings, err := exec.Command("go", "env", "-json", "GOCACHE", "GOMODCACHE", "GOPATH", "GOFLAGS", "GOTOOLCHAIN").Output()
	check(t, err)
	var variables map[string]string
	check(t, json.Unmarshal(settings, &variables))
	cmd := c.shell(line[0])
	for name, value := range variables {
		cmd.Env = append(cmd.Env, name+"="+value)
	}
	cmd.Dir, cmd.Env = checkout, append(cmd.Env, "PATH="+os.Getenv("PATH"),
		"GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=safe.directory", "GIT_CONFIG_VALUE_0=*")
	// A build takes as long as it takes, so this has no deadline of its own.
	var out strings.Builder
	cmd.Stdout, cmd.Stderr = &out, &out
	check(t, c.Start(cmd))
	if err := cmd.Wait(); err != nil || !strings.Contains(out.String(), strings.TrimSpace(head)+"\trefs/heads/main\n") || strings.Contains(out.String(), "blocked") {
		t.Errorf("%s: %v\n%s", line[0], err, &out)
	}
}
