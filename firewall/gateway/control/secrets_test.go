package control

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"
)

const madeUpToken = "ghp_madeUp0123456789madeUp0123456789wxyz"

func TestParseSecrets(t *testing.T) {
	t.Setenv("HOME", "/home/me")
	cwd, _ := os.Getwd()
	for arg, want := range map[string]string{
		"OPENAI_API_KEY":                        "{OPENAI_API_KEY [api.openai.com] env:OPENAI_API_KEY}",
		"GH_TOKEN@GHE.example.=env:WORK":        "{GH_TOKEN [ghe.example] env:WORK}",
		"T@a.example, b.example=cmd:get a=b@c ": "{T [a.example b.example] cmd:get a=b@c}",
		"T@a.example=file:~/my token":           "{T [a.example] file:/home/me/my token}",
		"T@a.example=file:token":                "{T [a.example] file:" + cwd + "/token}",
	} {
		if got, err := ParseSecrets([]string{arg, arg}); err != nil || fmt.Sprint(got) != "["+want+"]" {
			t.Errorf("%s gave %v, %v; want %s", arg, got, err, want)
		}
	}
	for args, want := range map[string]string{
		"":                            "NAME[@HOST",
		madeUpToken:                   "not its value",
		"GH_TOKEN=" + madeUpToken:     "never the value",
		"GH_TOKEN=env:" + madeUpToken: "not its value",
		"TOKEN":                       "TOKEN@HOST",
		"T@":                          "it is empty",
		"T@*.example.com":             "one exact name",
		"T@a.example:8443":            "one exact name",
		"T@192.0.2.1":                 "one exact name",
		"GH_TOKEN=cmd:":               "nothing follows",
		"GH_TOKEN=cmd:a\nb":           "line break",
		"SSL_CERT_FILE@a.example":     "sets that variable",
		"T@a.example|T@b.example":     "given twice",
	} {
		if _, err := ParseSecrets(strings.Split(args, "|")); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), madeUpToken) {
			t.Errorf("%q gave %v, want %q", args, err, want)
		}
	}
}

func TestSecretsFile(t *testing.T) {
	secrets, _ := ParseSecrets([]string{"GH_TOKEN", "ANTHROPIC_API_KEY", "T@a.example"})
	first, err := NewSecretsFile(secrets[:1], false, nil)
	if err != nil {
		t.Fatal(err)
	}
	data, _ := json.Marshal(first)
	saved, err := ReadSecretsFile(bytes.NewReader(data))
	if err != nil {
		t.Fatal(err)
	}
	f, _ := NewSecretsFile(secrets, false, saved)
	other, _ := NewSecretsFile(secrets, false, nil)
	if f.Key != first.Key || f.Placeholders["GH_TOKEN"] != first.Placeholders["GH_TOKEN"] {
		t.Error("adding a secret changed the authority or a placeholder")
	}
	if f.Key == other.Key || f.Placeholders["T"] == other.Placeholders["T"] {
		t.Error("two VMs share an authority or a placeholder")
	}
	if ca, err := tls.X509KeyPair([]byte(f.Certificate), []byte(f.Key)); err != nil || ca.Leaf.KeyUsage&x509.KeyUsageCertSign == 0 || len(ca.Leaf.SubjectKeyId) == 0 {
		t.Errorf("the authority lacks its key usage or key ID (%v)", err)
	}

	env := NewEnvironment(map[string]string{"A": "b"}, f, "/bundle")
	for name, want := range map[string]string{
		"GH_TOKEN": `gho_\w{36}`, "ANTHROPIC_API_KEY": `sk-ant-api03-\w{95}`, "T": `limabean_\w{31}`, "A": "b",
		"NODE_EXTRA_CA_CERTS": "/bundle", "REQUESTS_CA_BUNDLE": "/bundle", "SSL_CERT_FILE": "/bundle", "DENO_CERT": "/bundle", "GIT_SSL_CAINFO": "/bundle",
	} {
		if got := env.Variables[name]; !regexp.MustCompile("^" + want + "$").MatchString(got) {
			t.Errorf("%s is %q, want %s", name, got, want)
		}
	}
	if all := fmt.Sprint(env); strings.Contains(all, "PRIVATE") || strings.Contains(all, "env:") {
		t.Errorf("the guest is given the key or a source: %s", all)
	}

	for text, want := range map[string]string{`{"version":2,"secrets":1}`: "newer", `{"version":1}`: "damaged", "": "damaged"} {
		if _, err := ReadSecretsFile(strings.NewReader(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gave %v, want %q", text, err, want)
		}
	}
}

func TestVariables(t *testing.T) {
	t.Setenv("WORK", madeUpToken)
	t.Setenv("HERE", "a 'b'\n$c")
	got, err := ParseVariables([]string{"HERE", "A=1", "A=x=y,z", "EMPTY="})
	if want := "map[A:x=y,z EMPTY: HERE:a 'b'\n$c]"; err != nil || fmt.Sprint(got) != want {
		t.Errorf("got %q, %v", got, err)
	}
	for _, arg := range []string{"", "A B=1", "LIMABEAN_NOT_SET", "A=\x1b", "A=\xff"} {
		if _, err := ParseVariables([]string{arg}); err == nil {
			t.Errorf("%q was accepted", arg)
		}
	}
	secrets, _ := ParseSecrets([]string{"GH_TOKEN=env:WORK"})
	for arg, ok := range map[string]bool{"HERE": true, "WORK": false, "GH_TOKEN=x": false, "COPY=" + madeUpToken: false} {
		plain, _ := ParseVariables([]string{arg})
		if err := CheckVariables(plain, secrets); (err == nil) != ok {
			t.Errorf("%s gave %v", arg, err)
		}
	}
}
