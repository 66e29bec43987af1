package limatest

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/limabean/limabean/hostctl/spec"
	"github.com/limabean/limabean/learn/api"
	"github.com/limabean/limabean/policy"
	"github.com/limabean/limabean/policy/setup"
)

// ask keeps a request's body in NAME/asked, which has one for each line.
func (g guest) ask(body io.Reader) error {
	f, err := os.OpenFile(inHome(string(g), "asked"), os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o644)
	if err != nil {
		return err
	}
	defer f.Close()
	data, _ := io.ReadAll(body)
	_, err = fmt.Fprintf(f, "%s\n", data)
	return err
}

// requests answers what was asked from the policy and the declines.
func (g guest) requests() []api.Request {
	requests := []api.Request{}
	asked, _ := os.ReadFile(inHome(string(g), "asked"))
	f, err := g.policy()
	data, _ := os.ReadFile(filepath.Join(g.sharedDir(), setup.DeclinesName))
	declines, _ := setup.ParseDeclines(data)
	for dec := json.NewDecoder(bytes.NewReader(asked)); err == nil; {
		r := api.Request{State: api.RequestPending, Count: 1, Last: time.Now()}
		if err = dec.Decode(&r); err != nil || slices.ContainsFunc(requests, func(o api.Request) bool { return o.Target == r.Target && o.Write == r.Write }) {
			continue
		}
		t, _ := policy.ParseTarget(r.Target)
		if v := spec.Decide(spec.Compile(f), t); v.Allowed && (!v.ReadOnly() || !r.Write) {
			r.State = api.RequestAllowed
		} else if i := slices.IndexFunc(declines.Declined, func(d setup.Decline) bool { return d.Target == r.Target }); i >= 0 {
			r.State, r.Message = api.RequestDeclined, declines.Declined[i].Message
		}
		requests = append(requests, r)
	}
	return requests
}
