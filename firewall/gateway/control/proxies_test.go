package control

import (
	"fmt"
	"net/url"
	"strings"
	"testing"
)

func TestProxies(t *testing.T) {
	t.Setenv("HTTP_PROXY", "")
	t.Setenv("http_proxy", "plain.test")
	t.Setenv("NO_PROXY", ".corp.test, 10.0.0.0/8")
	t.Setenv("HTTPS_PROXY", "http://me:p%40ss@127.0.0.1:3128/ ")
	p, err := ProxiesFromEnvironment()
	if err != nil {
		t.Fatal(err)
	}
	for target, want := range map[string]string{
		"https://a.test:22": "http://me:p%40ss@127.0.0.1:3128", "http://a.test": "http://plain.test:80",
		"https://git.corp.test": "<nil>", "https://10.1.2.3:5432": "<nil>", "http://127.0.0.1:8080": "<nil>",
		"http://host.lima.internal:8080": "<nil>",
	} {
		u, _ := url.Parse(target)
		if got := fmt.Sprint(p.For(u)); got != want {
			t.Errorf("%s goes through %s, want %s", target, got, want)
		}
	}
	for _, bad := range []string{"socks5://me:hunter2@a.test:1080", "https://me:hunter2@a.test", "http://me:hunter2%@a.test", "http://me:12/hunter2@a.test", "http://"} {
		t.Setenv("HTTPS_PROXY", bad)
		if _, err := ProxiesFromEnvironment(); err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s gave %v", bad, err)
		}
	}
}
