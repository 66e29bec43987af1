//go:build linux

package run

import (
	"strings"
	"testing"
)

const heading = "# limabean network policy\n"

func TestLearnThenEnforce(t *testing.T) {
	asEveryone(t, func(t *testing.T, c *computer) {
		r := c.run("--learn --allow pypi.org --deny ads.example.org --save 'my policy'", `curl -s https://good.example.com https://missing.example.edu http://198.51.100.20`)
		want(t, r, 0, "hello from good.example.com\nhello from 198.51.100.20\n",
			"replace --learn with:\n  --allow example.com\n", "example.com: good.example.com\n", "--allow 198.51.100.20:80\n", "--policy 'my policy'")
		if got := c.read("my policy"); got != heading+"allow pypi.org\ndeny ads.example.org\nallow example.com public\n" {
			t.Errorf("saved:\n%s", got)
		}
		before := c.other.Connections()
		want(t, c.run("--policy 'my policy'", `curl -s https://good.example.com https://other.example.net`), 6, "hello from good.example.com\n")
		if c.other.Connections() != before {
			t.Error("the saved policy let an unlearned site through")
		}
	})
}

func TestLearningAddsToASavedPolicy(t *testing.T) {
	c := asUser(t)
	c.write("real.conf", "# ours\r\nallow Example.com\r\n")
	want(t, c.sh(`ln -s real.conf network.conf`), 0, "")
	want(t, c.run("--policy network.conf --learn --save network.conf", `curl -s http://other.example.net; exit 3`), 3,
		"hello from other.example.net\n", "--allow example.net\n", "the command failed")
	if got := c.read("real.conf"); !strings.Contains(got, "# ours") || !strings.HasSuffix(got, "allow Example.com\nallow example.net public\n") {
		t.Errorf("saved:\n%s", got)
	}
}

func TestLearningNothingSavesOffline(t *testing.T) {
	c := asUser(t)
	want(t, c.run("--learn --save network.conf", `true`), 0, "", "replace --learn with:\n  --offline\n")
	if got := c.read("network.conf"); got != heading+"offline\n" {
		t.Errorf("saved %q", got)
	}
}

func TestBadRequestsRunNothing(t *testing.T) {
	c := asUser(t)
	c.write("requirements.txt", "bean==1.0\n")
	for flags, refusal := range map[string]struct {
		code int
		text string
	}{
		"":                                {2, "say what the command may reach"},
		"--allow ''":                      {2, "empty"},
		"--policy ''":                     {2, "--policy is empty"},
		"--allow pyhton":                  {2, "python"},
		"--offline --allow npm":           {2, "can't be combined"},
		"--offline --save x":              {2, "--save goes with --learn"},
		"--learn --save requirements.txt": {2, "replaces nothing but a policy"},
		"--learn --save .":                {2, "replaces nothing but a policy"},
		"--learn --save nowhere/x":        {1, "can't write nowhere/x"},
		"--policy missing":                {1, "no such file"},
		"--policy requirements.txt":       {1, "line 1"},
	} {
		want(t, c.run(flags, `echo ran`), refusal.code, "", refusal.text)
	}
	want(t, c.sh(`limabean run --offline`), 2, "", "missing the command")
	want(t, c.sh(`ls -A; cat requirements.txt`), 0, "requirements.txt\nbean==1.0\n")
}
