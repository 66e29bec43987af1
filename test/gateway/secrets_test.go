//go:build linux

package gateway

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/limabean/limabean/firewall/gateway/control"
	"github.com/limabean/limabean/learn/api"
	"github.com/limabean/limabean/test/internal/lab"
)

const token = "ghp_madeUp0123456789madeUp0123456789wxyz"

// A secretWorld has the secret TOKEN for allowed.test, whose server demands it.
type secretWorld struct {
	*world
	web                *lab.Web
	placeholder, roots string
}

// withSecret does not start the gateway.
func withSecret(t *testing.T, source string) *secretWorld {
	t.Parallel()
	w := &secretWorld{world: newWorld(t, lab.Stream, allowOne), roots: filepath.Join(lab.Dir(t), "roots.pem")}
	w.web = w.Internet.Web(allowedAddr)
	w.web.Demand(token)
	secrets, err := control.ParseSecrets([]string{"TOKEN@allowed.test=" + source})
	must(t, err)
	f, err := control.NewSecretsFile(secrets, false, nil)
	must(t, err)
	data, err := json.Marshal(f)
	must(t, err)
	w.placeholder = f.Placeholders["TOKEN"]
	must(t, os.MkdirAll(w.gateway.StateDir, 0o700))
	must(t, os.WriteFile(filepath.Join(w.gateway.StateDir, control.SecretsName), data, 0o600))
	must(t, os.WriteFile(w.roots, []byte(f.Certificate), 0o600))
	return w
}

// expect fetches with the placeholder, trusting only the VM's authority unless flags say otherwise.
func (w *secretWorld) expect(path, want string, flags ...string) {
	w.t.Helper()
	r := w.Guest.Run("curl", append([]string{"-sS", "--cacert", w.roots, "-H", "Authorization: Bearer " + w.placeholder, "https://allowed.test" + path}, flags...)...)
	if !strings.Contains(r.Stdout+r.Stderr, want) {
		w.t.Errorf("want %q, got %v", want, r)
	}
}

func TestSecretFromTheEnvironmentOutlivesItsWorker(t *testing.T) {
	w := withSecret(t, "env:TOKEN")
	w.gateway.Env = []string{"TOKEN=" + token}
	w.gateway.Start()
	w.expect("/first?private", "hello")
	w.gateway.KillWorker()
	w.expect("/second", "hello")

	uses, err := (&control.SecretsLog{Dir: w.gateway.StateDir}).Read()
	if err != nil || len(uses) != 2 || fmt.Sprint(uses[0].Secret, " ", uses[0].Method, " ", uses[0].Host, uses[0].Path) != "TOKEN GET allowed.test/first" {
		t.Errorf("the log has %v, %v", uses, err)
	}
	k := w.gateway.Keeper()
	r := w.Computer.Run("grep", "-rla", "-D", "skip", "made[U]p", w.gateway.StateDir, w.gateway.RunDir, w.gateway.NetworkDir,
		fmt.Sprintf("/proc/%d/cmdline", k.PID), fmt.Sprintf("/proc/%d/cmdline", k.Worker))
	if r.Code != 1 || strings.Contains(w.gateway.Output()+fmt.Sprint(w.gateway.Status()), token) {
		t.Errorf("the value is in the log, the status or a file: %v", r)
	}
}

func TestSecretsFileRotatesAndFails(t *testing.T) {
	path := filepath.Join(t.TempDir(), "token")
	w := withSecret(t, "file:"+path)
	must(t, os.WriteFile(path, []byte("expired-token\n"), 0o600))
	w.gateway.Start()
	w.expect("/", "no valid token")
	must(t, os.WriteFile(path, []byte(token+"\r\n"), 0o600))
	w.expect("/", "hello")

	must(t, os.Remove(path))
	before := len(w.web.Requests())
	w.expect("/", "the source of the secret TOKEN has failed")
	if status := w.gateway.Status(); !strings.Contains(status.Error, "secret TOKEN, from file:"+path) || len(w.web.Requests()) > before {
		t.Errorf("the status has the error %q, and the server got %v", status.Error, w.web.Requests())
	}
	if shown := w.Guest.MustRun("curl", "-sS", "http://"+api.GuestAPI.String()+"/v1/status"); strings.Contains(shown, path) {
		t.Errorf("the guest is shown the source: %s", shown)
	}
	must(t, os.WriteFile(path, []byte(token), 0o600))
	if w.expect("/", "hello"); w.gateway.Status().Error != "" {
		t.Errorf("the error stays: %s", w.gateway.Status().Error)
	}
}

func TestSecretEndsWithItsRule(t *testing.T) {
	w := withSecret(t, "cmd:echo "+token)
	w.gateway.Start()
	w.expect("/", "hello")

	began, cut := make(chan struct{}), make(chan struct{})
	w.web.Mux.HandleFunc("/stream", func(rw http.ResponseWriter, r *http.Request) {
		rw.(http.Flusher).Flush()
		close(began)
		<-r.Context().Done()
	})
	go func() {
		defer close(cut)
		w.expect("/stream", "curl: (56)", "--max-time", "30")
	}()
	select {
	case <-began:
		w.gateway.SetPolicy("allow blocked.test\n")
	case <-cut:
	}
	<-cut
}

func TestSourcesAreCheckedForUp(t *testing.T) {
	for source, want := range map[string]string{
		"cmd:echo " + token: "",
		"env:UNSET":         "limabean-gateway: secret TOKEN, from env:UNSET: the variable is not set; export it first\n",
	} {
		t.Run(source[:3], func(t *testing.T) {
			w := withSecret(t, source)
			r := w.Computer.Run("sh", "-c", `"$0" check-secrets <"$1"`, lab.PlainGateway.Path(t), filepath.Join(w.gateway.StateDir, control.SecretsName))
			if r.Stdout+r.Stderr != want || (r.Code == 0) != (want == "") {
				t.Errorf("got %v, want %q", r, want)
			}
		})
	}
}
