package proxy

import (
	"cmp"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"

	"github.com/limabean/limabean/policy"
)

// A pack is the rest of a push whose commands have passed. It can take any time,
// so it ends if a new policy would refuse those commands.
type pack struct {
	x        *exchange
	rest     io.Reader
	commands []byte
	policy   *policy.Policy
}

func (p *pack) Read(b []byte) (int, error) {
	n, err := p.rest.Read(b)
	if now := p.x.config.Policy(); now != p.policy {
		r := p.x.judged
		p.policy, r.Body = now, known(p.commands)
		if ruling := now.Judge(r); !ruling.Allowed {
			return 0, block(ruling.Reason, http.StatusForbidden, "its rule ended while it was being sent")
		}
	}
	return n, err
}

// The bands of gitprotocol-pack(5).
const (
	dataBand     = "\x01"
	progressBand = "\x02"
	flushPacket  = "0000"
	// maxBandData fits the packets of side-band, and so those of side-band-64k too.
	maxBandData = 995
)

func packet(text string) string { return fmt.Sprintf("%04x%s", len(text)+4, text) }

// reportToGit answers a refused push as a server would, since git hides the text
// of a 403. It reports false if the client asked for no such report.
func (x *exchange) reportToGit(text string) bool {
	push := x.ruling.Push
	wants := func(capability string) bool {
		return slices.ContainsFunc(push.Capabilities, func(c string) bool { return strings.HasPrefix(c, capability) })
	}
	if len(push.Refs) > 0 && !wants("report-status") {
		return false
	}
	var report strings.Builder
	if len(push.Refs) > 0 {
		report.WriteString(packet("unpack ok\n"))
		for _, ref := range push.Refs {
			report.WriteString(packet(fmt.Sprintf("ng %s limabean: %s\n", ref.Name, cmp.Or(ref.Refused, "the whole push was refused"))))
		}
		report.WriteString(flushPacket)
	}
	// git reads no answer until it has sent its pack.
	_, _ = io.Copy(io.Discard, x.upload) // If the client has gone, the answer goes nowhere.
	x.w.Header().Set("Content-Type", "application/x-git-receive-pack-result")
	x.writeHead(http.StatusOK)
	if !wants("side-band") {
		fmt.Fprint(x.w, report.String())
		return true
	}
	for _, band := range [][2]string{{progressBand, text}, {dataBand, report.String()}} {
		for piece := range slices.Chunk([]byte(band[1]), maxBandData) {
			fmt.Fprint(x.w, packet(band[0]+string(piece)))
		}
	}
	fmt.Fprint(x.w, flushPacket)
	return true
}
