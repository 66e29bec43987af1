package netstack

import (
	"math"
	"testing"
)

func TestSpanCountsEachByteOnce(t *testing.T) {
	var s span
	for _, segment := range []struct {
		why      string
		sequence uint32
		size     int
		want     int64
	}{
		{"the first", math.MaxUint32 - 9, 5, 5},
		{"one that wraps around", math.MaxUint32 - 4, 10, 10},
		{"a repeated one", math.MaxUint32 - 4, 10, 0},
		{"one after a gap", 105, 1, 101},
		{"one in the gap", 5, 100, 0},
		{"one before the first", math.MaxUint32 - 19, 1, 10},
	} {
		if got := s.add(segment.sequence, segment.size); got != segment.want {
			t.Errorf("%s added %d, want %d", segment.why, got, segment.want)
		}
	}
}
