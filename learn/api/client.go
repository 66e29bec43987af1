package api

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"time"
)

// The most that the client takes from a guest.
const (
	maxStatusSize = 1 << 20
	maxDumpSize   = 64 << 20
	maxDumpRows   = 100_000
	maxEventSize  = 64 << 10
	dialTimeout   = 5 * time.Second
	callTimeout   = time.Minute
)

// ErrUnavailable is wrapped by the error of a call that nothing answered.
var ErrUnavailable = errors.New("the network service doesn't answer")

// ErrUnsupported is wrapped by the error of a call that the service's release doesn't have.
var ErrUnsupported = errors.New("the network service doesn't have this call")

// Client calls a status socket. In all that it returns, errors included, sizes
// are capped, names are well formed, and text has no control characters.
// It keeps no connection between calls.
type Client struct {
	transport *http.Transport
}

// NewClient returns a client for the unix socket at that path.
func NewClient(socket string) *Client { return newClient("unix", socket) }

// NewGuestClient returns a client for the API that a gateway serves to its guest.
func NewGuestClient() *Client { return newClient("tcp", GuestAPI.String()) }

func newClient(network, address string) *Client {
	return &Client{&http.Transport{
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return (&net.Dialer{Timeout: dialTimeout}).DialContext(ctx, network, address)
		},
		DisableKeepAlives:      true,
		DisableCompression:     true,
		MaxResponseHeaderBytes: maxHeaderSize,
		ResponseHeaderTimeout:  callTimeout,
	}}
}

// Status returns the service's status.
func (c *Client) Status(ctx context.Context) (Status, error) {
	return c.status(ctx, http.MethodGet, "/v1/status")
}

// Reload returns once the policy file is in force. If the service refused the
// file, the error is the cause and the Status describes what still holds.
func (c *Client) Reload(ctx context.Context) (Status, error) {
	return c.status(ctx, http.MethodPost, "/v1/reload")
}

func (c *Client) status(ctx context.Context, method, path string) (Status, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	body, code, err := c.call(ctx, method, path, nil)
	if err != nil {
		return Status{}, err
	}
	defer body.Close()
	var s Status
	if err := json.NewDecoder(http.MaxBytesReader(nil, body, maxStatusSize)).Decode(&s); err != nil {
		return Status{}, badReply(ctx, err)
	}
	s.clean()
	if code != http.StatusOK {
		return s, errors.New(cmp.Or(s.Error, "the network service refused the policy file"))
	}
	return s, nil
}

// Lookups returns the counts, in the order that their names first appeared.
func (c *Client) Lookups(ctx context.Context) ([]Entry, error) {
	return fetch(ctx, c, "/v1/lookups", (*Entry).clean)
}

// MaxLatest is the largest n that Latest takes.
const MaxLatest = 5_000

// Latest is Lookups for only the n rows with a block that were used last, and the n last used of the others.
func (c *Client) Latest(ctx context.Context, n int) ([]Entry, error) {
	return fetch(ctx, c, fmt.Sprint("/v1/lookups?latest=", n), (*Entry).clean)
}

// History returns a row for each name in each of the recent boots.
func (c *Client) History(ctx context.Context) ([]Entry, error) {
	return fetch(ctx, c, "/v1/history", (*Entry).clean)
}

// Learned returns what was used since learning began.
func (c *Client) Learned(ctx context.Context) ([]Learned, error) {
	return fetch(ctx, c, "/v1/learned", (*Learned).clean)
}

// object sends in, unless it is nil, and decodes a reply of one object into out.
func (c *Client) object(ctx context.Context, method, path string, in, out any) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	var sent bytes.Buffer
	if in != nil {
		if err := json.NewEncoder(&sent).Encode(in); err != nil {
			return err
		}
	}
	body, _, err := c.call(ctx, method, path, &sent)
	if err != nil {
		return err
	}
	defer body.Close()
	if err := json.NewDecoder(http.MaxBytesReader(nil, body, maxEventSize)).Decode(out); err != nil {
		return badReply(ctx, err)
	}
	return nil
}

// fetch decodes an array row by row, because a small reply can hold very many.
func fetch[T any](ctx context.Context, c *Client, path string, clean func(*T)) ([]T, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	body, _, err := c.call(ctx, http.MethodGet, path, nil)
	if err != nil {
		return nil, err
	}
	defer body.Close()
	dec := json.NewDecoder(http.MaxBytesReader(nil, body, maxDumpSize))
	if token, err := dec.Token(); token != json.Delim('[') {
		return nil, badReply(ctx, errors.Join(errors.New("not a list"), err))
	}
	rows := []T{}
	for dec.More() {
		if len(rows) == maxDumpRows {
			return nil, badReply(ctx, fmt.Errorf("more than %d rows", maxDumpRows))
		}
		var row T
		if err := dec.Decode(&row); err != nil {
			return nil, badReply(ctx, err)
		}
		clean(&row)
		rows = append(rows, row)
	}
	if _, err := dec.Token(); err != nil {
		return nil, badReply(ctx, err)
	}
	return rows, nil
}

// Events calls each for every new event. It returns the error of each or of
// ctx, or one that wraps ErrUnavailable when the service ends the stream.
func (c *Client) Events(ctx context.Context, each func(Event) error) error {
	body, _, err := c.call(ctx, http.MethodGet, "/v1/events", nil)
	if err != nil {
		return err
	}
	defer body.Close()
	lines := bufio.NewScanner(body)
	lines.Buffer(nil, maxEventSize)
	// After a failed read the scanner still yields what it has, cut short.
	for lines.Scan() && (lines.Err() == nil || json.Valid(lines.Bytes())) {
		var e Event
		if err := json.Unmarshal(lines.Bytes(), &e); err != nil {
			return badReply(ctx, err)
		}
		e.clean()
		if err := each(e); err != nil {
			return err
		}
	}
	if ctx.Err() != nil || errors.Is(lines.Err(), bufio.ErrTooLong) {
		return badReply(ctx, lines.Err())
	}
	return fmt.Errorf("%w any more", ErrUnavailable)
}

// call returns the body of a successful reply, or of a refused reload. Going
// straight to the transport means that no redirect is followed.
func (c *Client) call(ctx context.Context, method, path string, body io.Reader) (io.ReadCloser, int, error) {
	req, err := http.NewRequestWithContext(ctx, method, "http://limabean"+path, body)
	if err != nil {
		return nil, 0, err
	}
	resp, err := c.transport.RoundTrip(req)
	if err != nil {
		return nil, 0, fmt.Errorf("%w: %w", ErrUnavailable, cleanError{err})
	}
	if resp.StatusCode == http.StatusOK || path == "/v1/reload" && resp.StatusCode == http.StatusUnprocessableEntity {
		return resp.Body, resp.StatusCode, nil
	}
	defer resp.Body.Close()
	if resp.StatusCode == http.StatusNotFound {
		return nil, 0, fmt.Errorf("%w (404)", ErrUnsupported)
	}
	message, _, _ := bufio.NewReaderSize(resp.Body, maxMessage).ReadLine()
	return nil, 0, fmt.Errorf("the network service answered %d: %s", resp.StatusCode, clean(string(message), maxMessage))
}

func badReply(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	return fmt.Errorf("bad reply from the network service: %w", cleanError{err})
}

// cleanError is an error whose text may quote the guest.
type cleanError struct{ error }

func (e cleanError) Error() string { return clean(e.error.Error(), maxMessage) }
func (e cleanError) Unwrap() error { return e.error }
