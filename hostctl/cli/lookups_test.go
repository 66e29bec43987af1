package cli_test

import (
	"context"
	"errors"
	"net"
)

// doctor looks up an outside name, and no test may send a query.
func init() {
	net.DefaultResolver = &net.Resolver{PreferGo: true, Dial: func(context.Context, string, string) (net.Conn, error) {
		return nil, errors.New("the tests have no name server")
	}}
}
