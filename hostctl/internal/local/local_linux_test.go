package local

import (
	"strconv"
	"strings"
	"testing"
	"testing/fstest"

	"golang.org/x/sys/unix"

	"github.com/limabean/limabean/policy"
)

func TestTightenLeavesTheCallersPolicyAlone(t *testing.T) {
	f, err := policy.Parse([]byte("learn\nallow example.com\n"))
	if err != nil {
		t.Fatal(err)
	}
	enforced, hostPorts, err := tighten(f)
	if got := string(enforced.Bytes()); err != nil || !hostPorts.Empty() || got != "learn\nallow example.com\nlocked\ndeny host.lima.internal\n" {
		t.Errorf("got ports %v, error %v and:\n%s", hostPorts, err, got)
	}
	if f.Locked() || len(f.Rules()) != 1 {
		t.Errorf("the policy became:\n%s", f.Bytes())
	}
}

func TestAdviceNamesTheSettingThatIsClosed(t *testing.T) {
	for want, sysctls := range map[string]map[string]string{
		"kernel.apparmor_restrict_unprivileged_userns=0": {"user/max_user_namespaces": "63000\n", "kernel/unprivileged_userns_clone": "1\n", "kernel/apparmor_restrict_unprivileged_userns": "1\n"},
		"kernel.unprivileged_userns_clone=1":             {"kernel/unprivileged_userns_clone": "0\n"},
		"containers":                                     {"kernel/apparmor_restrict_unprivileged_userns": "0\n"},
	} {
		files := fstest.MapFS{}
		for name, value := range sysctls {
			files[name] = &fstest.MapFile{Data: []byte(value)}
		}
		if got := namespaceAdvice(files); !strings.Contains(got, want) {
			t.Errorf("want %q in %q", want, got)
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

func TestSurveySockets(t *testing.T) {
	const heading = "  sl  local_address rem_address   st tx_queue rx_queue\n"
	for row, want := range map[string][2]bool{
		"0A 00000000:00000000": {false, false}, // listening
		"05 00000000:00000000": {false, false}, // closed here, and acknowledged
		"02 00000001:00000000": {true, false},
		"04 00100000:00000000": {true, false},
		"08 00000000:00000000": {false, true},
		"08 00000000:00000010": {true, true},
	} {
		sending, halfClosed := surveySockets(heading + "   0: 0200007F:0036 0F05A8C0:9C40 " + row + " 00:00000000\n")
		if [2]bool{sending, halfClosed} != want {
			t.Errorf("%s: sending %v, half-closed %v", row, sending, halfClosed)
		}
	}
}

func TestHelperRefusesToWorkOutsideARun(t *testing.T) {
	keeper := []string{helperFlag, roleKeeper}
	for range 3 {
		pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM, 0)
		if err != nil {
			t.Fatal(err)
		}
		unix.Close(pair[1]) // so that a keeper would stop at its first read
		keeper = append(keeper, strconv.Itoa(pair[0]))
	}
	for _, args := range [][]string{keeper, {helperFlag, roleUplink, "x", "-1"}, {"run", "--", "true"}, nil} {
		if _, isHelper := Helper(args); isHelper {
			t.Errorf("%q was taken for a helper's arguments", args)
		}
	}
}
