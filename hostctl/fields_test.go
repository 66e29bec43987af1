package hostctl

import (
	"strings"
	"testing"

	"github.com/limabean/limabean/hostctl/network"
	"github.com/limabean/limabean/hostctl/spec"
	"github.com/limabean/limabean/hostctl/ui"
)

func TestNewerAndUnknownFieldsAreNamed(t *testing.T) {
	c := newComputer(t)
	c.up("a", spec.Flags{Template: c.write("t.yaml", `
blockDevices: [/dev/disk4]
usb: [{id: 1}]
env: {MINE: x}
hostResolver: {hosts: {db.example: 192.0.2.1}, hostLoopback: true}
`)})
	wantText(t, c.said(), "/dev/disk4", "the field usb,", "the field hostResolver.hostLoopback,")
	wantEqual(t, "unknown fields", strings.Count(c.said(), "know the field"), 2)
}

func TestLockingLaterMakesTheSameChecks(t *testing.T) {
	c := newComputer(t)
	o := allowing("ruby")
	o.Template = c.write("t.yaml", "containerd: {user: true}\nadditionalDisks: [plain, {name: data, mountPoint: /home/user.guest/data}]")
	c.up("a", o)
	_, err := network.Lock(t.Context(), c.Manager, "a")
	wantError(t, err, ui.ErrUsage, "can't be locked", "containerd.user", "/home/user.guest/data")
	wantEqual(t, "locked", c.find("a").Locked, false)
}
