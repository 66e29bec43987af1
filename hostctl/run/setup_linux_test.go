package run

import (
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/fstest"

	"golang.org/x/sys/unix"

	"github.com/limabean/limabean/policy"
)

func TestOnlyItsNameOpensTheHost(t *testing.T) {
	for text, want := range map[string]string{
		"allow 192.168.5.2\n":                               "offline\n",
		"learn\nallow 192.168.5.2:80\n":                     "learn\n",
		"allow 192.168.5.0/30:80\n":                         "allow 192.168.5.0/30:80\n",
		"deny 192.168.0.0/16\n":                             "deny 192.168.0.0/16\n",
		"allow host.lima.internal:5432\nallow 10.0.0.0/8\n": "allow host.lima.internal:5432\nallow 10.0.0.0/8\n",
	} {
		f, err := policy.Parse([]byte(text))
		if err != nil {
			t.Fatal(err)
		}
		if enforced := tighten(f); string(enforced.Bytes()) != want {
			t.Errorf("%q gave %q", text, enforced.Bytes())
		}
		if string(f.Bytes()) != text {
			t.Errorf("the caller's %q became %q", text, f.Bytes())
		}
	}
}

func TestIncludedFiles(t *testing.T) {
	const config = "# Include no\r\nInclude /a/*.conf b # c\r\nHost x\n\tinclude=\"~/with space\" '/d'\nIncludes e\n"
	want := []string{"/a/*.conf", "/base/b", "/home/with space", "/d"}
	if got := includes(config, "/base", "/home"); !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}

func TestAdviceNamesTheSettingThatIsClosed(t *testing.T) {
	for want, sysctls := range map[string]map[string]string{
		"sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0": {"user/max_user_namespaces": "63000\n", "kernel/unprivileged_userns_clone": "1\n", "kernel/apparmor_restrict_unprivileged_userns": "1\n"},
		"sudo sysctl kernel.unprivileged_userns_clone=1":             {"kernel/unprivileged_userns_clone": "0\n"},
		"often withhold": {"kernel/apparmor_restrict_unprivileged_userns": "0\n"},
	} {
		files := fstest.MapFS{}
		for name, value := range sysctls {
			files[name] = &fstest.MapFile{Data: []byte(value)}
		}
		if got := namespaceAdvice(files); !strings.Contains(got, want) {
			t.Errorf("want %v, got %v", want, got)
		}
	}
}

func TestLocalHosts(t *testing.T) {
	const hosts = "# a comment\r\n127.0.0.1\tlocalhost\r\n::1 localhost\n0.0.0.0 ads.example\n172.17.0.2 box\n192.168.5.3 host.lima.internal"
	const want = "192.168.5.2 host.lima.internal\n127.0.0.1 localhost\n::1 localhost\n0.0.0.0 ads.example\n127.0.0.1 box\n"
	if got := localHosts(hosts, "box"); got != want {
		t.Errorf("got:\n%s", got)
	}
}

func TestSending(t *testing.T) {
	const heading = "  sl  local_address rem_address   st tx_queue rx_queue\n"
	for row, want := range map[string]bool{
		"05 00000000:00000000": false, // closed here, and acknowledged
		"06 00000000:00000000": false, // closed at both ends
		"04 00100000:00000000": true,
		"09 00100000:00000000": true,
		"0B 00100000:00000000": true,
	} {
		if got := sending(heading + "   0: 0F05A8C0:9C40 0A6433C6:0050 " + row + " 00:00000000\n"); got != want {
			t.Errorf("%s: got %v", row, got)
		}
	}
}

func TestHelperRefusesToWorkOutsideARun(t *testing.T) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM, 0)
	if err != nil {
		t.Fatal(err)
	}
	unix.Close(pair[1]) // so that an init would stop at its first read
	for _, args := range [][]string{{helperFlag, roleInit, strconv.Itoa(pair[0])}, {helperFlag, roleSetup, "x", "-1"}, {"run", "--", "true"}, nil} {
		if _, isHelper := Helper(args); isHelper {
			t.Errorf("%q was taken for a helper's arguments", args)
		}
	}
}
