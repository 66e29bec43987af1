package control

import "testing"

func TestParseForward(t *testing.T) {
	for text, want := range map[string]Forward{"3000": {3000, 3000}, "8080:3000": {8080, 3000}, "65535:1": {65535, 1}} {
		if got, err := ParseForward(text); got != want || err != nil || got.String() != text {
			t.Errorf("%q gave %v and %v", text, got, err)
		}
	}
	for _, text := range []string{"", "0", "65536", "-1", ":80", "80:", "1:2:3", "0.0.0.0:80", "80/udp"} {
		if got, err := ParseForward(text); err == nil {
			t.Errorf("%q gave %v", text, got)
		}
	}
}
