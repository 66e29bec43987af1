package service

import (
	"fmt"
	"io"
	"net/netip"

	"github.com/miekg/dns"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/limabean/limabean/policy"
)

// NewLogger returns a logger that writes lines of JSON.
func NewLogger(w io.Writer) *zap.Logger {
	encoding := zap.NewProductionEncoderConfig()
	encoding.EncodeTime = zapcore.RFC3339TimeEncoder
	return zap.New(zapcore.NewCore(zapcore.NewJSONEncoder(encoding), zapcore.Lock(zapcore.AddSync(w)), zap.InfoLevel))
}

// ParseUpstreams parses the values of --upstream.
func ParseUpstreams(values []string) (servers []netip.AddrPort, err error) {
	for _, text := range values {
		server, err := netip.ParseAddrPort(text)
		if addr, addrErr := netip.ParseAddr(text); addrErr == nil {
			server = netip.AddrPortFrom(addr, 53)
		} else if err != nil || server.Port() == 0 {
			return nil, fmt.Errorf("--upstream %q is no address; write 192.0.2.53, 192.0.2.53:5353 or [2001:db8::53]:5353", text)
		}
		servers = append(servers, netip.AddrPortFrom(server.Addr().Unmap(), server.Port()))
	}
	return servers, nil
}

// SearchDomains returns the valid search domains of a resolv.conf.
func SearchDomains(conf *dns.ClientConfig) (search []policy.Name) {
	for _, domain := range conf.Search {
		if name, err := policy.ParseName(domain); err == nil {
			search = append(search, name)
		}
	}
	return search
}
