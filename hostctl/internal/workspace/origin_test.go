package workspace

import "testing"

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
