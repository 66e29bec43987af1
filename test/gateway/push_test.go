//go:build linux

package gateway

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/limabean/limabean/policy"
)

func (w *readWorld) wantBranches(repo, want string) {
	w.t.Helper()
	if got := strings.Fields(w.Internet.MustRun("git", "-C", repo, "for-each-ref", "--format=%(refname:short)=%(subject)")); strings.Join(got, " ") != want {
		w.t.Errorf("the server has %q, want %s", got, want)
	}
}

func TestGitReadsAndPushesItsBranches(t *testing.T) {
	w := startReading(t, "push github.com/acme/app\n", "github.com")
	app, other := w.web.Repo("acme/app", map[string]string{"README": "an app\n"}), w.web.Repo("acme/other", nil)
	// With this many branches to ask for, git compresses its request.
	w.Internet.MustRun("sh", "-ec", `cd "$0"; for n in $(seq 40); do git branch b$n $(git commit-tree -m $n main^{tree}); done`, other)
	w.succeeds(`git clone -q https://github.com/acme/other.git; git -c protocol.version=0 clone -q https://github.com/acme/other.git old
		git clone -q --depth 1 https://github.com/acme/app.git; cd app; cat README
		git commit -q --allow-empty -m Small; git push -q origin HEAD:agent/small
		head -c 3000000 /dev/urandom >large; git add large; git commit -qm Large; git push -q origin HEAD:agent/large`, "an app")
	w.wantNoBlocks()

	const large = `cd app; head -c 3000000 /dev/urandom >large; git commit -qam Refused; `
	for script, parts := range map[string][]string{
		large + `git push origin HEAD:main HEAD:agent/too`:                {"[remote rejected] HEAD -> main (limabean: no push rule", "remote: limabean blocked", "github.com/acme/app:main"},
		large + `git push https://github.com/acme/other.git HEAD:agent/x`: {"[remote rejected] HEAD -> agent/x", "github.com/acme/other"},
		`cd app; git push origin :agent/small`:                            {"no branch may be deleted"},
		`cd app; git push origin HEAD:refs/tags/agent/v1`:                 {"only branches may be pushed"},
	} {
		before := len(w.web.Requests())
		w.fails(script, parts...)
		for _, r := range w.web.Requests()[before:] {
			if r.Method != http.MethodGet && strings.Contains(r.Path, "other") {
				t.Errorf("the server got %v", r)
			}
		}
	}
	w.wantBranches(app, "agent/large=Large agent/small=Small main=Start")
	w.wantBlock(policy.PushNotAllowed, "github.com POST /acme/app.git/git-receive-pack")
	w.wantBlock(policy.PushNotAllowed, "github.com POST /acme/other.git/git-receive-pack")
}

// The stand-in follows git-lfs's specifications of its batch and locking APIs.
func TestGitLFSDownloadsAndDoesNotUpload(t *testing.T) {
	w := startReading(t, "read github\npush github.com/acme/app\n", "github.com objects.githubusercontent.com")
	const content, lfs = "a large file\n", "/acme/app.git/info/lfs"
	oid := fmt.Sprintf("%x", sha256.Sum256([]byte(content)))
	app := w.web.Repo("acme/app", map[string]string{
		".gitattributes": "*.bin filter=lfs -text\n",
		"a.bin":          fmt.Sprintf("version https://git-lfs.github.com/spec/v1\noid sha256:%s\nsize %d\n", oid, len(content)),
	})
	w.web.Mux.HandleFunc("POST "+lfs+"/objects/batch", func(rw http.ResponseWriter, r *http.Request) {
		var batch struct{ Operation string }
		if err := json.NewDecoder(r.Body).Decode(&batch); err != nil || batch.Operation != "download" {
			t.Errorf("the server got the operation %q, %v", batch.Operation, err)
		}
		rw.Header().Set("Content-Type", "application/vnd.git-lfs+json")
		fmt.Fprintf(rw, `{"objects":[{"oid":%q,"size":%d,"actions":{"download":{"href":"https://objects.githubusercontent.com/object"}}}]}`, oid, len(content))
	})
	w.web.Mux.HandleFunc("POST "+lfs+"/locks/verify", func(rw http.ResponseWriter, _ *http.Request) {
		rw.Header().Set("Content-Type", "application/vnd.git-lfs+json")
		fmt.Fprint(rw, `{"ours":[],"theirs":[]}`)
	})
	w.web.Mux.HandleFunc("/object", func(rw http.ResponseWriter, _ *http.Request) { fmt.Fprint(rw, content) })

	w.succeeds(`git lfs install --skip-repo; git clone -q https://me:password@github.com/acme/app.git; cd app; cat a.bin
		git commit -q --allow-empty -m Plain; git push -q origin HEAD:agent/plain`, content)
	w.wantNoBlocks()
	w.fails(`cd app; echo diary >b.bin; git add b.bin; git commit -qm Large; git push origin HEAD:agent/large`, "only an LFS download passes")
	w.wantBranches(app, "agent/plain=Plain main=Start")
	w.wantWrites("POST "+lfs+"/objects/batch", "POST "+lfs+"/locks/verify", "POST /acme/app.git/git-upload-pack", "POST /acme/app.git/git-receive-pack")
}

func TestGhQueriesAndChangesNothing(t *testing.T) {
	w := startReading(t, "read github\n", "api.github.com", "GH_TOKEN")
	w.web.Demand(token)
	w.web.Mux.HandleFunc("/graphql", func(rw http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		rw.Header().Set("Content-Type", "application/json")
		switch query := string(body); {
		case strings.Contains(query, "mutation"):
			t.Errorf("the server got %s", query)
		case strings.Contains(query, "IssueList"):
			fmt.Fprint(rw, `{"data":{"repository":{"hasIssuesEnabled":true,"issues":{"totalCount":1,"nodes":[{"number":7,"title":"A bean is missing"}]}}}}`)
		default:
			fmt.Fprint(rw, `{"data":{"repository":{"id":"R_1","name":"app","owner":{"login":"acme"},"hasIssuesEnabled":true}}}`)
		}
	})
	const gh = `GH_NO_UPDATE_NOTIFIER=1 GH_TELEMETRY=0 gh `
	w.succeeds(gh+`issue list -R acme/app`, "A bean is missing")
	w.wantNoBlocks()
	w.fails(gh+`issue create -R acme/app -t Diary -b diary`, "only one GraphQL query passes")
	w.fails(`echo diary | `+gh+`gist create -`, "only downloads pass")
	w.fails(gh+`api -X DELETE repos/acme/app`, "only downloads pass")
	w.wantWrites("POST /graphql")
	w.wantBlock(policy.NotARead, "api.github.com POST /gists")
}
