package policy

import (
	"errors"
	"fmt"
	"strings"
)

// maxFaults bounds the size of an error, and the time spent on a file that is no policy at all.
const maxFaults = 20

// faults collects what is wrong with a file or a command line, so that one
// attempt names it all.
type faults []error

// full reports whether there are more faults than will be shown.
func (f faults) full() bool { return len(f) > maxFaults }

// err returns nil, the only fault, or all of them with a line for each.
func (f faults) err() error {
	switch len(f) {
	case 0:
		return nil
	case 1:
		return f[0]
	}
	var text strings.Builder
	if f.full() {
		fmt.Fprintf(&text, "more than %d errors; the first are:", maxFaults)
	} else {
		fmt.Fprintf(&text, "%d errors:", len(f))
	}
	for _, err := range f[:min(len(f), maxFaults)] {
		fmt.Fprintf(&text, "\n  %v", err)
	}
	return errors.New(text.String())
}
