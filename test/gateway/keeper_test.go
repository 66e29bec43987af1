//go:build linux

package gateway

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/miekg/dns"
	"golang.org/x/sys/unix"

	"github.com/limabean/limabean/firewall/gateway/control"
	"github.com/limabean/limabean/learn/api"
	"github.com/limabean/limabean/test/internal/lab"
)

func running(pid int) bool { return unix.Kill(pid, 0) == nil }

func TestKilledWorkerComesBack(t *testing.T) {
	eachLink(t, allowOne, func(t *testing.T, w *world) {
		ssh := w.exposeSSH()
		w.wantWorking()
		for range 3 {
			w.Guest.Query("blocked.test", dns.TypeA)
		}
		before := w.open("tcp", at(allowedAddr, echoPort))
		time.Sleep(2 * time.Second) // A kill may lose the last second of counts.

		// A busy computer can make one try late, but only the keeper can make them all late.
		var times []time.Duration
		for len(times) == 0 || slices.Min(times) > 2*time.Second && len(times) < 4 {
			began := time.Now()
			w.gateway.KillWorker()
			must(t, probe(w.Guest, "tcp", at(allowedAddr, echoPort))) // with no new lookup
			times = append(times, time.Since(began))
		}
		if slices.Min(times) > 2*time.Second {
			t.Errorf("coming back took %v", times)
		}
		if err := echo(before); !lab.Refused(err) {
			t.Errorf("a connection of the killed worker should be reset: %v", err)
		}
		must(t, probe(w.Computer, "tcp", ssh))
		if !slices.ContainsFunc(w.gateway.Log(), func(e api.Entry) bool { return e.Name == "blocked.test" && e.Blocked == 3 }) {
			t.Errorf("the log has %+v", w.gateway.Log())
		}
		if k := w.gateway.Keeper(); k.Restarts != len(times) || !k.Attached {
			t.Errorf("the keeper says %+v", k)
		}
	})
}

func TestKilledWorkerResetsThoseThatOnlyRead(t *testing.T) {
	eachLink(t, allowOne, func(t *testing.T, w *world) {
		container := w.Docker().Container()
		w.Guest.Resolve("allowed.test")
		l := w.Internet.Listen(at(allowedAddr, 9000))
		ends := map[string]net.Conn{}
		for name, host := range map[string]*lab.Host{"the guest": w.Guest, "a container": container} {
			client, err := host.Dial("tcp", at(allowedAddr, 9000))
			must(t, err)
			defer client.Close()
			server, err := l.Accept()
			must(t, err)
			defer server.Close()
			_, err = server.Write([]byte{0})
			must(t, err)
			_, err = client.Read(make([]byte, 1))
			must(t, err)
			ends[name], ends["the server of "+name] = client, server
		}
		time.Sleep(300 * time.Millisecond) // A delayed ACK would find out by itself.
		w.gateway.KillWorker()
		for name, conn := range ends {
			must(t, conn.SetDeadline(time.Now().Add(lab.Patience)))
			if _, err := conn.Read(make([]byte, 1)); !errors.Is(err, unix.ECONNRESET) {
				t.Errorf("%s read: %v", name, err)
			}
		}
	})
}

func (w *world) awaitProblem(text string) {
	w.t.Helper()
	lab.Eventually(w.t, "the keeper to say "+text, func() bool { return strings.Contains(w.gateway.Keeper().Problem, text) })
}

func (w *world) awaitRecovery(last int) {
	w.t.Helper()
	lab.Eventually(w.t, "another worker", func() bool {
		k := w.gateway.Keeper()
		return k.Worker != 0 && k.Worker != last && k.Problem == ""
	})
	w.wantWorking()
}

func TestHungWorkerIsReplaced(t *testing.T) {
	w := start(t, lab.Stream, allowOne)
	worker := w.gateway.Keeper().Worker
	must(t, unix.Kill(worker, unix.SIGSTOP))
	w.awaitProblem("stopped answering")
	w.awaitRecovery(worker)
}

// In sleep, the keeper and the worker stand still together.
func TestSleepIsNoHang(t *testing.T) {
	w := start(t, lab.Stream, allowOne)
	w.Guest.Resolve("allowed.test")
	conn, k := w.open("tcp", at(allowedAddr, echoPort)), w.gateway.Keeper()
	must(t, echo(conn)) // A handshake that is under way may time out in a sleep.
	must(t, errors.Join(unix.Kill(k.PID, unix.SIGSTOP), unix.Kill(k.Worker, unix.SIGSTOP)))
	time.Sleep(13 * time.Second)
	must(t, unix.Kill(k.PID, unix.SIGCONT))
	time.Sleep(300 * time.Millisecond)
	must(t, errors.Join(unix.Kill(k.Worker, unix.SIGCONT), echo(conn)))
	if now := w.gateway.Keeper(); now.Worker != k.Worker {
		t.Errorf("the keeper says %+v", now)
	}
}

func TestKeeperSaysWhyNoWorkerStarts(t *testing.T) {
	w := start(t, lab.Stream, allowOne)
	secrets, worker := filepath.Join(w.gateway.StateDir, control.SecretsName), w.gateway.Keeper().Worker
	must(t, os.WriteFile(secrets, []byte(`{"vers`), 0o600))
	must(t, unix.Kill(worker, unix.SIGKILL))
	w.awaitProblem(control.SecretsName)
	must(t, os.Remove(secrets))
	w.awaitRecovery(worker)
}

func TestKeeperSaysThatItsProgramIsGone(t *testing.T) {
	t.Parallel()
	w, program := newWorld(t, lab.Stream, allowOne), filepath.Join(lab.Dir(t), "limabean-gateway")
	w.Computer.MustRun("cp", lab.PlainGateway.Path(t), program)
	s := w.gateway
	keeper := w.Computer.Command(program, "serve", "--policy", s.PolicyFile, "--run-dir", s.RunDir, "--state-dir", s.StateDir, "--network", s.NetworkDir)
	must(t, keeper.Start())
	t.Cleanup(func() { _, _ = keeper.Process.Signal(unix.SIGTERM), keeper.Wait() })
	lab.Eventually(t, "a worker", func() bool { k, _ := control.AskKeeper(t.Context(), s.RunDir); return k.Worker != 0 })
	must(t, errors.Join(os.Remove(program), unix.Kill(s.Keeper().Worker, unix.SIGKILL)))
	w.awaitProblem(program + " has been deleted")
}

// The card fails the test if it is sent part of a frame.
func TestStreamStaysInStepWhenWorkersDieUnderLoad(t *testing.T) {
	w := start(t, lab.Stream, allowOne)
	w.Guest.Resolve("allowed.test")
	data := randomBytes(1 << 20)
	for range 4 {
		conn := w.open("tcp", at(allowedAddr, echoPort))
		go func() {
			for err := error(nil); err == nil; {
				_, err = conn.Write(data)
			}
		}()
		_, err := io.CopyN(io.Discard, conn, 2<<20)
		must(t, err)
		go lab.Discard(conn)
		w.gateway.KillWorker()
	}
	must(t, echoAll(w.open("tcp", at(allowedAddr, echoPort)), data))
}

func TestKilledKeeperLeavesNoNetwork(t *testing.T) {
	eachLink(t, "open\n", func(t *testing.T, w *world) {
		w.wantWorking()
		wire, k := w.Watch(), w.gateway.Keeper()
		must(t, unix.Kill(k.PID, unix.SIGKILL))
		w.gateway.Wait()
		lab.Eventually(t, "the worker to end too", func() bool { return !running(k.Worker) })
		ctx, cancel := context.WithTimeout(t.Context(), 300*time.Millisecond)
		defer cancel()
		if _, err := w.Guest.DialContext(ctx, "tcp", net.JoinHostPort(blockedAddr.String(), "7")); err == nil || wire.Packets(blockedAddr) > 0 {
			t.Errorf("connecting gave %v, and the wire saw %v", err, wire.Seen())
		}
		if k, err := control.AskKeeper(t.Context(), w.gateway.RunDir); err == nil {
			t.Errorf("a keeper answered: %+v", k)
		}
	})
}
