package doctor

import (
	"context"
	"fmt"
	"net/http"
	"slices"

	"github.com/limabean/limabean/hostctl/network"
	"github.com/limabean/limabean/hostctl/spec"
	"github.com/limabean/limabean/learn/api"
)

// allowedName is kept by IANA for examples.
const allowedName = "example.org"

// downloads are small, public and long unchanged. Each is made by the usual
// client, so it also shows that the client trusts the gateway with no set-up.
var downloads = []struct{ site, preset, script string }{
	{"GitHub", "github", `GIT_TERMINAL_PROMPT=0 git clone -q --depth 1 https://github.com/octocat/Hello-World.git; test -s Hello-World/README`},
	{"npm", "npm", `npm pack --loglevel=error is-number@7.0.0; test -s is-number-7.0.0.tgz`},
	{"PyPI", "python", `python3 -m pip download -q --disable-pip-version-check --no-deps six==1.16.0; test -s six-1.16.0-*.whl`},
}

// tryOnline adds the rules that a person would, and uses real sites under them.
func (t *trial) tryOnline(ctx context.Context) (found []Result) {
	rules := spec.PolicyFlags{Allow: []string{allowedName}}
	for _, d := range downloads {
		if t.vm.Gateway {
			rules.Read = append(rules.Read, d.preset)
		}
	}
	_, err := network.Add(ctx, t.m, t.vm.Name, rules, 0)
	if err == nil {
		err = t.succeeds(ctx, `curl -fsS --max-time 60 -o /dev/null "https://$1/"`, allowedName)
	}
	found = append(found, result("allowed name", allowedName+" answered", err, ""))
	if !t.vm.Gateway {
		return found
	}
	for _, d := range downloads {
		err := t.succeeds(ctx, `cd "$(mktemp -d)"; `+d.script)
		found = append(found, result("download from "+d.site, "passed through read "+d.preset, err, ""))
	}
	return append(found, result("upload", "the gateway refused a POST to github.com", t.cannotPost(ctx), ""))
}

// cannotPost goes by the gateway's own log, since the site would refuse this request too.
func (t *trial) cannotPost(ctx context.Context) error {
	const host, path = "github.com", "/limabean-selftest"
	code, err := t.shell(ctx, `curl -sS --max-time 60 -o /dev/null -w '%{http_code}' --data selftest "https://$1"`, host+path)
	if err != nil {
		return err
	}
	entries, err := network.Log(ctx, t.m, t.vm.Name)
	refused := slices.ContainsFunc(entries, func(e api.Entry) bool {
		return e.Name == host && e.Method == http.MethodPost && e.Path == path && e.Blocked > 0
	})
	if err == nil && !refused {
		return fmt.Errorf("the gateway logged no refusal, and the answer was %s", code)
	}
	return err
}
