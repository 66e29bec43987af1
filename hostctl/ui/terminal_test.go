package ui

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestALongStepKeepsALogAlive(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log strings.Builder
		term := NewTerminal(nil, nil, &log)
		term.Narrate()
		term.progress("Booting")
		time.Sleep(45500 * time.Millisecond)
		term.progress("Booting")
		term.EndProgress()
		time.Sleep(time.Minute)
		if got, want := log.String(), "[0s] Booting\n[20s] Booting\n[40s] Booting\n"; got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	})
}
