package workspace

import (
	"os"
	"path/filepath"
	"testing"
)

func TestOriginIsHTTPSWithoutCredentials(t *testing.T) {
	const app = "https://forge.example/team/app.git"
	for remote, want := range map[string]string{
		app:                                              app,
		"git@forge.example:team/app.git":                 app,
		"forge.example:/team/app.git":                    app,
		"git://forge.example/team/app.git":               app,
		"ssh://git@forge.example:2222/team/app.git":      app,
		"http://me:p@ss@forge.example/team/app.git":      app,
		"https://token@forge.example/team/app.git?t=x#y": app,
		"https://me:pass@forge.example:8443/app":         "https://forge.example:8443/app",
		"https://me:pa/ss@forge.example/app":             "",
		"ext::ssh -i key forge.example %S app":           "",
		"file:///srv/app":                                "",
		"../app":                                         "",
		"./a:b":                                          "",
		"":                                               "",
	} {
		if got := httpsURL(remote); got != want {
			t.Errorf("%q gives %q, want %q", remote, got, want)
		}
	}
}

func TestOriginHasTheForgesOwnName(t *testing.T) {
	const app = "https://github.com/acme/app"
	home := inNewHome(t, `git init -q app; mkdir bin
printf 'Host github.com-work\nHostName ssh.github.com\nHost git.corp\nHostName 10.0.0.1\n' >ssh_config
printf '#!/bin/sh\nexec %s -F ~/ssh_config "$@"\n' "$(command -v ssh)" >bin/ssh; chmod +x bin/ssh`)
	t.Setenv("PATH", filepath.Join(home, "bin")+":"+os.Getenv("PATH"))
	for _, c := range []struct{ remote, prefix, instead, want string }{
		{app, "https://github.com/", "git@github-work:", app},
		{"git@github.com:acme/app", "git@github.com:", "git@github.com-other:", app},
		{"gh:acme/app", "gh:", "git@github.com:", app},
		{"gh:acme/app", "gh:", "git@github.com-work:", app},
		{"git@github.com-work:acme/app", "none", "none", app},
		{"git@git.corp:acme/app", "none", "none", "https://git.corp/acme/app"},
		{"https://git.corp/acme/app", "https://git.corp/", "work:", "https://git.corp/acme/app"},
		{app, "https://github.com/", "https://me:made-up@mirror.example/", "https://mirror.example/acme/app"},
	} {
		repo := checkout{settings: map[string][]string{"remote.origin.url": {c.remote}, "url." + c.instead + ".insteadof": {c.prefix}}}
		if got := repo.origin(t.Context()); got != c.want {
			t.Errorf("%+v gives %q", c, got)
		}
	}
}
