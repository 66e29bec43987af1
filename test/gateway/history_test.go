//go:build linux

package gateway

import (
	"testing"

	"github.com/limabean/limabean/learn"
	"github.com/limabean/limabean/test/internal/lab"
)

func TestAStoppedGatewayLeavesItsHistory(t *testing.T) {
	w := start(t, lab.Links[0], allowOne)
	if r := w.Guest.Run("curl", "-s", "http://blocked.test"); r.Code != 6 {
		t.Fatalf("curl: %v", r)
	}
	w.gateway.Stop()
	history, err := learn.SavedHistory(w.gateway.StateDir)
	if err != nil || len(history) != 1 || history[0].Name != "blocked.test" || history[0].BlockedAttempts != 1 {
		t.Errorf("got %+v, %v", history, err)
	}
}
