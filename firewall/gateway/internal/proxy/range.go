package proxy

import (
	"fmt"
	"io"
	"math"
	"net/http"
	"regexp"
	"strconv"
	"strings"
)

// A byteRange is the part of a document that a client asked for (RFC 9110,
// section 14). A client could fetch an echo in pieces that are too short to
// recognise, so the server is asked for a margin on each side as well.
type byteRange struct {
	first, last int64
	suffix      bool // The client wants the document's final bytes, and last says how many.
	margin      int64
}

var oneRange = regexp.MustCompile(`^bytes=(\d{0,18})-(\d{0,18})$`)

// widenRange adds the margin to a request for one range of bytes. It turns a
// request for several into one for the whole document, which a server may do too.
func widenRange(r *http.Request, margin int) *byteRange {
	asked := strings.ToLower(strings.Join(r.Header["Range"], ","))
	if r.Method != http.MethodGet || !strings.Contains(asked, "bytes") {
		return nil
	}
	r.Header.Del("Range")
	m := oneRange.FindStringSubmatch(asked)
	if m == nil || m[1]+m[2] == "" {
		return nil
	}
	b := &byteRange{suffix: m[1] == "", margin: int64(margin)}
	b.first, _ = strconv.ParseInt(m[1], 10, 64) // The pattern admits only a number or nothing.
	b.last, _ = strconv.ParseInt(m[2], 10, 64)
	switch from := max(0, b.first-b.margin); {
	case b.suffix:
		r.Header.Set("Range", fmt.Sprintf("bytes=-%d", b.last+b.margin))
	case m[2] == "":
		b.last = math.MaxInt64
		r.Header.Set("Range", fmt.Sprintf("bytes=%d-", from))
	case b.last < b.first:
		return nil
	default:
		r.Header.Set("Range", fmt.Sprintf("bytes=%d-%d", from, b.last+b.margin))
	}
	// A piece of a compressed document can't be read.
	r.Header.Set("Accept-Encoding", "identity")
	return b
}

// isByteRange is false for the 206 with which some APIs give a page of items.
func (x *exchange) isByteRange(res *http.Response) bool {
	contentRange := strings.ToLower(res.Header.Get("Content-Range"))
	return res.StatusCode == http.StatusPartialContent && (x.byteRange != nil || contentRange == "" || strings.Contains(contentRange, "bytes"))
}

// narrowRange filters the response with its margins, and then cuts them off.
func (x *exchange) narrowRange(res *http.Response) (io.Reader, error) {
	b, unasked := x.byteRange, x.unreadable("a range of bytes that was not asked for")
	var from, to, size int64
	if _, err := fmt.Sscanf(res.Header.Get("Content-Range"), "bytes %d-%d/%d", &from, &to, &size); err != nil || b == nil {
		return nil, unasked
	}
	first, last := b.first, min(b.last, size-1)
	if b.suffix {
		first, last = max(0, size-b.last), size-1
	}
	if first >= size {
		res.StatusCode, res.ContentLength = http.StatusRequestedRangeNotSatisfiable, 0
		res.Header.Set("Content-Range", fmt.Sprintf("bytes */%d", size))
		return http.NoBody, nil
	}
	if to < size-1 {
		last = min(last, to-b.margin) // A server may send less than it was asked for.
	}
	if from > max(0, first-b.margin) || last < first {
		return nil, unasked
	}
	res.ContentLength = last - first + 1
	res.Header.Set("Content-Range", fmt.Sprintf("bytes %d-%d/%d", first, last, size))
	x.filter.KeepLength = true
	body := x.filter.Reader(res.Body)
	if _, err := io.CopyN(io.Discard, body, first-from); err != nil {
		return nil, err
	}
	return io.LimitReader(body, res.ContentLength), nil
}
