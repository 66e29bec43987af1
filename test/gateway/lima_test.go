//go:build linux

package gateway

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/limabean/limabean/firewall/gateway/control"
	"github.com/limabean/limabean/policy/setup"
	"github.com/limabean/limabean/test/internal/lab"
)

var localhost = ip("127.0.0.1")

// call makes one of Lima's calls, and returns the status and the body.
func (w *world) call(method, path, body string) (int, string) {
	w.t.Helper()
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true, DialContext: func(context.Context, string, string) (net.Conn, error) {
		return net.Dial("unix", lab.NetworkSocket(w.gateway.NetworkDir, "ep"))
	}}}
	request, err := http.NewRequest(method, "http://lima"+path, strings.NewReader(body))
	must(w.t, err)
	response, err := client.Do(request)
	must(w.t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	must(w.t, err)
	return response.StatusCode, string(text)
}

func (w *world) mustCall(method, path, body string) string {
	w.t.Helper()
	status, text := w.call(method, path, body)
	if status != http.StatusOK {
		w.t.Fatalf("%s gave %d: %s", path, status, text)
	}
	return text
}

// exposeSSH makes the calls with which Lima reaches a VM's port 22, here an echo server.
func (w *world) exposeSSH() netip.AddrPort {
	w.t.Helper()
	w.Guest.TCP(at(setup.GuestAddr, 22), lab.Echo)
	lab.Eventually(w.t, "the guest's lease", func() bool {
		return w.mustCall("GET", "/services/dhcp/leases", "") == fmt.Sprintf("{\"192.168.5.15\":%q}\n", w.Card.MAC)
	})
	w.mustCall("GET", "/extension/wait_port?ip=192.168.5.15&port=22&timeout=599", "")
	w.mustCall("POST", "/services/forwarder/expose", `{"local":"127.0.0.1:60022","remote":"192.168.5.15:22","protocol":"tcp"}`)
	w.mustCall("POST", "/services/dns/add", `{"Name":"internal.","Records":[{"Name":"host.lima","IP":"192.168.5.2"}]}`)
	return at(localhost, 60022)
}

func TestLimaReachesTheGuest(t *testing.T) {
	eachLink(t, "offline\n", func(t *testing.T, w *world) {
		ssh := w.exposeSSH()
		conn, err := w.Computer.Dial("tcp", ssh)
		must(t, err)
		defer conn.Close()
		w.gateway.SetPolicy(allowOne)
		must(t, echoAll(conn, randomBytes(1<<20)))

		w.mustCall("POST", "/services/forwarder/unexpose", `{"local":"127.0.0.1:60022","protocol":"tcp"}`)
		if err := probe(w.Computer, "tcp", ssh); !lab.Refused(err) {
			t.Errorf("after unexpose: %v", err)
		}
	})
}

func TestLimasCallsOpenNothingElse(t *testing.T) {
	w := start(t, lab.Stream, allowOne)
	for _, body := range []string{
		`{"local":"0.0.0.0:60022","remote":"192.168.5.15:22"}`,
		`{"local":"127.0.0.1:60022","remote":"203.0.113.30:7"}`,
		`{"local":"127.0.0.1:60022","remote":"192.168.5.15:22","protocol":"udp"}`,
		`{"local":"/tmp/socket","remote":"192.168.5.15:22","protocol":"unix"}`,
		`{`,
	} {
		if status, _ := w.call("POST", "/services/forwarder/expose", body); status != http.StatusBadRequest {
			t.Errorf("%s gave %d", body, status)
		}
	}
	if status, text := w.call("GET", "/extension/wait_port?ip=192.168.5.15&port=22&timeout=1", ""); status == http.StatusOK {
		t.Errorf("a closed port was reported open: %s", text)
	}
	if listening := w.Computer.MustRun("ss", "-Hltun"); listening != "" {
		t.Errorf("the computer listens on:\n%s", listening)
	}
}

func TestOnlyNamedPortsAppearOnTheComputer(t *testing.T) {
	t.Parallel()
	w := newWorld(t, lab.Stream, allowOne)
	w.gateway.Args = []string{"--port", "3000", "--port", "8080:3001"}
	w.gateway.Start()
	for port := range uint16(3) {
		w.Guest.TCP(at(setup.GuestAddr, 3000+port), lab.Echo)
	}
	must(t, probe(w.Computer, "tcp", at(localhost, 3000)))
	must(t, probe(w.Computer, "tcp", at(localhost, 8080)))
	for _, to := range []netip.AddrPort{at(localhost, 3001), at(localhost, 3002), at(lab.ComputerAddr, 3000)} {
		if err := probe(w.Computer, "tcp", to); !lab.Refused(err) {
			t.Errorf("%v gave: %v", to, err)
		}
	}
}

func TestPortsReachTheGuestsLoopback(t *testing.T) {
	t.Parallel()
	w := newWorld(t, lab.Stream, allowOne)
	w.gateway.Args = []string{"--port", "3000", "--port", "3001", "--port", "3002"}
	w.gateway.Start()
	forwarder := w.Guest.Command(lab.PlainNetwork.Path(t), "forward")
	must(t, forwarder.Start())
	t.Cleanup(func() { _, _ = forwarder.Process.Kill(), forwarder.Wait() })
	server := w.Guest.TCP(at(localhost, 3000), lab.Echo)
	w.Guest.TCP(at(netip.IPv6Loopback(), 3001), lab.Echo)
	lab.Eventually(t, "the forwarder", func() bool { return probe(w.Computer, "tcp", at(localhost, 3001)) == nil })
	conn, err := w.Computer.Dial("tcp", at(localhost, 3000))
	must(t, err)
	defer conn.Close()
	must(t, echoAll(conn, randomBytes(1<<20)))
	if err := probe(w.Computer, "tcp", at(localhost, 3002)); !lab.Refused(err) {
		t.Errorf("a port with no server gave: %v", err)
	}

	inside, err := w.Docker().Container().Dial("tcp", at(setup.GuestAddr, setup.ForwarderPort))
	must(t, err)
	defer inside.Close()
	_, _ = inside.Write(be.AppendUint16(nil, 3000)) // It may be closed already.
	if got, _ := io.ReadAll(inside); len(got) > 0 || server.Connections() != 1 {
		t.Errorf("a container read %q, and the server had %d connections", got, server.Connections())
	}
}

func TestPortsChangeWithoutARestart(t *testing.T) {
	t.Parallel()
	w := newWorld(t, lab.Stream, allowOne)
	w.gateway.Args = []string{"--port", "3000"}
	w.gateway.Start()
	ssh := w.exposeSSH()
	w.Guest.TCP(at(setup.GuestAddr, 3000), lab.Echo)
	earlier, err := w.Computer.Dial("tcp", at(localhost, 3000))
	must(t, err)
	defer earlier.Close()
	must(t, echo(earlier))

	taken := w.Computer.TCP(at(netip.IPv4Unspecified(), 3002), lab.Discard)
	err = control.SetPorts(t.Context(), w.gateway.NetworkDir, []control.Forward{{Host: 3001, Guest: 3000}, {Host: 3002, Guest: 3000}})
	if fmt.Sprint(err) != "can't forward port 3002 of this computer: another program listens on it" {
		t.Errorf("for a port that is taken: %v", err)
	}
	taken.Close()
	lab.Eventually(t, "the removed port's connection to end", func() bool { return echo(earlier) != nil })
	for range 2 {
		must(t, errors.Join(probe(w.Computer, "tcp", at(localhost, 3001)), probe(w.Computer, "tcp", ssh)))
		if err := probe(w.Computer, "tcp", at(localhost, 3000)); !lab.Refused(err) {
			t.Errorf("the removed port gave: %v", err)
		}
		w.gateway.KillWorker()
	}
}

func TestDHCPClientGetsItsSettings(t *testing.T) {
	eachLink(t, "offline\n", func(t *testing.T, w *world) {
		w.Guest.MustRun("ip", "address", "flush", "dev", "eth0")
		script := filepath.Join(lab.Dir(t), "script")
		must(t, os.WriteFile(script, []byte("#!/bin/sh\n[ $1 != bound ] || echo got $ip/$mask $router $dns $mtu\n"), 0o755))
		got := w.Guest.MustRun("busybox", "udhcpc", "-fqn", "-i", "eth0", "-O", "mtu", "-r", "192.168.5.99", "-s", script)
		mtu := map[lab.Link]string{lab.Stream: "65000", lab.Datagram: "1500"}[w.Card.Link]
		if want := "got 192.168.5.15/24 192.168.5.2 192.168.5.2 " + mtu + "\n"; !strings.Contains(got, want) {
			t.Errorf("udhcpc printed %q, want %q", got, want)
		}
	})
}

// Lima starts its own, open, network unless the pid file holds what is no
// number, and hangs if a socket is missing.
func TestFolderKeepsLimaOut(t *testing.T) {
	w := start(t, lab.Stream, allowOne)
	dir := w.gateway.NetworkDir
	for _, end := range []func(){w.gateway.Stop, w.gateway.Kill} {
		end()
		text, err := os.ReadFile(filepath.Join(dir, "usernet_net.pid"))
		if _, notNumber := strconv.Atoi(strings.TrimSpace(string(text))); err != nil || notNumber == nil {
			t.Errorf("the pid file holds %q: %v", text, err)
		}
		for _, kind := range []string{"qemu", "fd", "ep"} {
			if _, err := net.Dial("unix", lab.NetworkSocket(dir, kind)); !lab.Refused(err) {
				t.Errorf("the %s socket should be there, and refuse: %v", kind, err)
			}
		}
		w.gateway.Start()
		w.wantWorking()
	}
	for _, socket := range []string{lab.NetworkSocket(dir, "qemu"), lab.NetworkSocket(dir, "ep"), w.gateway.Socket()} {
		if info, err := os.Stat(socket); err != nil || info.Mode().Perm() != 0o600 {
			t.Errorf("%s should be the person's alone: %v, %v", socket, info, err)
		}
	}
}

func TestGatewayThatCannotStartSaysWhy(t *testing.T) {
	w := start(t, lab.Stream, allowOne)
	w.Computer.Listen(at(localhost, 3000))
	cases := map[string]func(*lab.Service){
		"line 1":                     func(s *lab.Service) { s.WritePolicy("alow other.test\n") },
		"--port 3000":                func(s *lab.Service) { s.Args = []string{"--port", "3000"} },
		`"80:x" is not a port`:       func(s *lab.Service) { s.Args = []string{"--port", "80:x"} },
		"another gateway is serving": func(s *lab.Service) { s.NetworkDir = w.gateway.NetworkDir },
		"another gateway (process":   func(s *lab.Service) { s.RunDir = w.gateway.RunDir },
		"Lima's own daemon": func(s *lab.Service) {
			must(t, os.Mkdir(s.NetworkDir, 0o700))
			must(t, os.WriteFile(filepath.Join(s.NetworkDir, "usernet_net.pid"), []byte(strconv.Itoa(os.Getpid())), 0o644))
			l, err := net.Listen("unix", lab.NetworkSocket(s.NetworkDir, "ep"))
			must(t, err)
			t.Cleanup(func() { l.Close() })
		},
	}
	for _, cause := range slices.Sorted(maps.Keys(cases)) {
		second := w.NewService("open\n")
		cases[cause](second)
		second.Launch()
		if code, out := second.Wait(), second.Output(); code != 1 || !strings.Contains(out, cause) || strings.Count(out, "\n") != 1 {
			t.Errorf("want exit code 1 and a line with %q, got %d and %q", cause, code, out)
		}
	}
	w.wantWorking()
}

func TestGatewayEndsWithItsVM(t *testing.T) {
	eachLink(t, allowOne, func(t *testing.T, w *world) {
		w.wantWorking()
		worker := w.gateway.Keeper().Worker
		w.Card.Unplug()
		if code := w.gateway.Wait(); code != 0 || running(worker) {
			t.Errorf("the exit code is %d, and the worker is running: %v", code, running(worker))
		}
	})
}

func TestSecondVMGetsNoNetwork(t *testing.T) {
	w := start(t, lab.Stream, allowOne)
	second, err := lab.DialNetwork(w.gateway.NetworkDir, lab.Stream)
	must(t, err)
	defer second.Close()
	must(t, second.SetDeadline(time.Now().Add(lab.Patience)))
	if got, err := io.ReadAll(second); len(got) > 0 || err != nil {
		t.Errorf("the second VM read %q and %v", got, err)
	}
	w.wantWorking()
}
