//go:build linux && bench

package bench

import (
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/limabean/limabean/test/internal/lab"
)

// limactl returns Lima's program: the one on the PATH, or the one that make test-vm has built.
func limactl(t *testing.T) string {
	if path, err := exec.LookPath("limactl"); err == nil {
		return path
	}
	cache, _ := os.UserCacheDir() // Without one, nothing is found.
	built, _ := filepath.Glob(filepath.Join(cache, "limabean-test-vm", "lima-v*", "bin", "limactl"))
	if len(built) == 0 {
		t.Fatal("no limactl to compare with: install Lima, or run make test-vm once")
	}
	return built[0]
}

// A network starts on the lab's computer, plugs the guest in, and returns its processes.
type network func(t *testing.T, l *lab.Lab) (pids []int)

func limabeanGateway(t *testing.T, l *lab.Lab) []int {
	l.Zone.Set(siteName, site.Addr())
	s := startLimabean(t, l, allowlist(1))
	l.Guest.Resolve(siteName)
	return []int{s.PID(), s.Keeper().Worker}
}

// limaUsernet is Lima's own network, which filters nothing. It runs as an
// ordinary user, as Lima requires.
func limaUsernet(t *testing.T, l *lab.Lab) []int {
	dir := filepath.Join(lab.Tmpfs(t, folderSize), "net")
	program, err := os.ReadFile(limactl(t))
	check(t, err)
	check(t, os.Mkdir(dir, 0o777))
	check(t, os.Chmod(dir, 0o777))
	check(t, os.WriteFile(dir+"/limactl", program, 0o755))
	cmd := exec.Command(dir+"/limactl", "usernet", "--pidfile", dir+"/pid", "--endpoint", lab.NetworkSocket(dir, "ep"),
		"--listen-qemu", lab.NetworkSocket(dir, "qemu"), "--listen", lab.NetworkSocket(dir, "fd"))
	cmd.Env, cmd.SysProcAttr = []string{"HOME=" + dir}, ordinaryUser(t)
	check(t, l.Computer.Start(cmd))
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})
	lab.Eventually(t, "limactl usernet to listen", func() bool {
		_, err := os.Stat(lab.NetworkSocket(dir, "fd"))
		return err == nil
	})
	l.Card.Plug(dir)
	return []int{cmd.Process.Pid}
}

// ordinaryUser is nobody if the lab has real root, and otherwise the user who started it.
func ordinaryUser(t *testing.T) *syscall.SysProcAttr {
	ids, err := os.ReadFile("/proc/self/uid_map")
	check(t, err)
	if user := int(number(t, string(ids), "0")); user != 0 {
		return &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWUSER, UidMappings: []syscall.SysProcIDMap{{ContainerID: user, Size: 1}}}
	}
	return &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 65534, Gid: 65534}}
}

// behind measures traffic through a network: its rate, and the CPU seconds that the
// network's own processes took for each unit of it.
func (send traffic) behind(name string, start network, link lab.Link, mtu int) subject {
	return subject{name, func(t *testing.T) []float64 {
		l := lab.NewBehindGateway(t, link)
		l.Card.SetMTU(mtu)
		pids, f := start(t, l), recordFlights(t, siteName)
		used := func() (total time.Duration) {
			for _, pid := range pids {
				total += cpuTime(t, pid)
			}
			return total
		}
		before, began := used(), time.Now()
		rate := send(t, l, f)
		return []float64{rate, (used() - before).Seconds() / time.Since(began).Seconds() / rate}
	}}
}

// reportGateway adds the rows that compare the gateway with Lima's network on
// each link. Lima's always has an MTU of 1500.
func (send traffic) reportGateway(t *testing.T, work, unit string, usual, large target) {
	m := compare(t,
		send.behind("gateway, QEMU", limabeanGateway, lab.Stream, 65000),
		send.behind("gateway, QEMU at 1500", limabeanGateway, lab.Stream, 1500),
		send.behind("usernet, QEMU", limaUsernet, lab.Stream, 1500),
		send.behind("gateway, vz", limabeanGateway, lab.Datagram, 1500),
		send.behind("usernet, vz", limaUsernet, lab.Datagram, 1500))
	report(
		row{work + ", QEMU's link", m[0][0], "limactl usernet", m[2][0], unit, large},
		row{work + ", QEMU's link at an MTU of 1500", m[1][0], "limactl usernet", m[2][0], unit, usual},
		row{work + ", vz's link", m[3][0], "limactl usernet", m[4][0], unit, usual})
	if unit == " Gbit/s" {
		report(
			row{work + ", CPU time, QEMU's link", 8 * m[0][1], "limactl usernet", 8 * m[2][1], " s/GB", target{}},
			row{work + ", CPU time, vz's link", 8 * m[3][1], "limactl usernet", 8 * m[4][1], " s/GB", target{}})
	}
}

func TestGatewayDownload(t *testing.T) {
	bulk(io.ReadWriter.Read, io.ReadWriter.Write).reportGateway(t, "Gateway download", " Gbit/s", atLeast(2), atLeast(5))
}

func TestGatewayUpload(t *testing.T) {
	bulk(io.ReadWriter.Write, io.ReadWriter.Read).reportGateway(t, "Gateway upload", " Gbit/s", atLeast(2), atLeast(5))
}

func TestGatewayConnections(t *testing.T) {
	traffic(newConnections).reportGateway(t, "Gateway, new connections", "/s", atLeast(1), atLeast(1))
}

func TestGatewayIdle(t *testing.T) {
	idle := func(name string, start network) subject {
		return subject{name, func(t *testing.T) (mib []float64) {
			pids := start(t, lab.NewBehindGateway(t, lab.Stream))
			time.Sleep(*roundTime)
			mib = []float64{0}
			for _, pid := range pids {
				mib[0] += residentMiB(t, pid)
			}
			return mib
		}}
	}
	m := compare(t, idle("gateway", limabeanGateway), idle("usernet", limaUsernet))
	within := target{"≤ 40 MiB", func(r row) bool { return r.ours <= 40 }}
	report(row{"Gateway's idle memory, keeper and worker", m[0][0], "limactl usernet", m[1][0], " MiB", within})
}
