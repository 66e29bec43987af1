package limatest

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"syscall"
	"time"

	"github.com/limabean/limabean/hostctl/spec"
	"github.com/limabean/limabean/learn/api"
	"github.com/limabean/limabean/policy"
	"github.com/limabean/limabean/policy/setup"
)

// GuestBinary returns the smallest file that passes for the guest binary of
// this architecture. Point LIMABEAN_GUEST_BINARY at a copy.
func GuestBinary() []byte {
	h := elf.Header64{Type: uint16(elf.ET_EXEC), Machine: uint16(elf.EM_X86_64), Version: 1}
	if runtime.GOARCH == "arm64" {
		h.Machine = uint16(elf.EM_AARCH64)
	}
	copy(h.Ident[:], elf.ELFMAG+"\x02\x01\x01") // 64 bits, little-endian, version 1
	data, _ := binary.Append(nil, binary.LittleEndian, h)
	return data
}

// powerFile exists while the VM runs. It names the boot, so that the guest of
// an earlier one ends even if the VM is started again at once.
func powerFile(name string) string { return inHome(name, "running") }

func socketFile(name string) string { return inHome(name, "sock", "limabean.sock") }

func running(name string) bool {
	_, err := os.Stat(powerFile(name))
	return err == nil
}

func start(name string) error {
	if _, err := inspect(name); err != nil {
		return err
	}
	boot := strconv.Itoa(os.Getpid())
	if err := errors.Join(stop(name), os.MkdirAll(inHome(name, "sock"), 0o700), os.MkdirAll(inHome(name, "home"), 0o700),
		os.WriteFile(powerFile(name), []byte(boot), 0o644)); err != nil {
		return err
	}
	fmt.Fprintln(os.Stderr, `time="2027-01-05T10:00:00Z" level=info msg="[hostagent] Waiting for the essential requirement 1 of 3: ssh"`)
	if forBuilders() {
		return build(name)
	}
	guest := exec.Command("limactl", "guest", name)
	guest.Env = append(os.Environ(), "LIMATEST_BOOT="+boot)
	guest.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	syscall.CloseOnExec(3) // A test may wait on a descriptor of its own for limactl to end, but not for the VM.
	if err := guest.Start(); err != nil {
		return err
	}
	_, held := knob("boot.json")
	for deadline := time.Now().Add(time.Minute); !held; time.Sleep(5 * time.Millisecond) {
		if conn, err := net.Dial("unix", socketFile(name)); err == nil {
			return conn.Close()
		} else if time.Now().After(deadline) {
			return err
		}
	}
	return nil
}

func stop(name string) error {
	return errors.Join(os.RemoveAll(powerFile(name)), os.RemoveAll(socketFile(name)))
}

func serveGuest(name string) error {
	powered := func() bool {
		time.Sleep(20 * time.Millisecond)
		boot, _ := os.ReadFile(powerFile(name))
		return string(boot) == os.Getenv("LIMATEST_BOOT")
	}
	for _, held := knob("boot.json"); held; _, held = knob("boot.json") {
		if !powered() {
			return nil
		}
	}
	l, err := net.Listen("unix", socketFile(name))
	if err != nil {
		return err
	}
	go http.Serve(l, guest(name)) //nolint:errcheck // it ends with the process
	for powered() {
	}
	return nil
}

// guest serves the status socket of the VM that it names.
type guest string

func (g guest) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	call := filepath.Base(r.URL.Path)
	if call == "reload" {
		call = "status"
	}
	// A guest's history includes the present boot.
	if _, err := os.Stat(inHome(string(g), "guest", call)); err != nil && call == "history" {
		call = "lookups"
	}
	if body, err := os.ReadFile(inHome(string(g), "guest", call)); err == nil {
		_, _ = w.Write(body)
		return
	}
	switch call {
	case "status":
		_ = json.NewEncoder(w).Encode(g.status())
	case "requests":
		if r.Method == http.MethodPost {
			_ = g.ask(io.TeeReader(r.Body, w)) // The reply has the request's own fields.
		} else {
			_ = json.NewEncoder(w).Encode(g.requests())
		}
	case "lookups", "learned":
		fmt.Fprintln(w, "[]")
	}
}

func (g guest) status() api.Status {
	s := api.Status{Version: "dev", Mode: policy.Open, Lock: api.LockOff, Table: "intact", AuditTime: time.Now()}
	blocked, _ := os.ReadFile(inHome(string(g), "blocked"))
	s.Counters.Blocked = uint64(bytes.Count(blocked, []byte("\n")))
	f, err := g.policy()
	if err != nil {
		s.Error, s.Faults = err.Error(), []api.Fault{{Part: api.PartFile, Message: err.Error()}}
		return s
	}
	s.Mode, s.Locked, s.Offline, s.Rules, s.Digest = f.Mode(), f.Locked(), f.Offline(), f.At(time.Now()).Len(), f.Digest()
	s.Ended, s.EndedDigest = api.DescribeEnded(slices.DeleteFunc(f.Rules(), func(r policy.Rule) bool { return !r.Expired(time.Now()) }))
	s.Error, _ = knob("error")
	s.Pending = len(slices.DeleteFunc(g.requests(), func(r api.Request) bool { return r.State != api.RequestPending }))
	if s.Gateway = behindGateway(string(g)); s.Locked && !s.Gateway {
		fault, failed := knob("lock")
		s.Lock, s.LockError, s.Audit = api.LockHeld, fault, []api.Check{{Name: "sudo", OK: !failed, Detail: fault}}
		if failed {
			s.Lock = api.LockFailed
		}
	}
	return s
}

func (g guest) policy() (*policy.File, error) {
	f, err := policy.Read(filepath.Join(g.sharedDir(), setup.PolicyName))
	return spec.Spec{Gateway: behindGateway(string(g))}.Under(f).Policy, err
}

// sharedDir returns the host's folder that the VM mounts for its policy.
func (g guest) sharedDir() string {
	if inst, err := inspect(string(g)); err == nil {
		for _, m := range inst.Config.Mounts {
			if m.MountPoint == setup.SharedDir {
				return m.Location
			}
		}
	}
	return inHome(string(g), "not-mounted")
}
