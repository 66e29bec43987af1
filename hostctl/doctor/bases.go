package doctor

import (
	"fmt"
	"time"

	"github.com/limabean/limabean/hostctl/vm"
)

// listBases gives each base disk with its size.
func listBases(m *vm.Manager) (found []Result) {
	bases, _ := m.Bases() // Without a home there are none.
	for _, id := range bases.IDs() {
		if b := bases.Load(id); b != nil {
			detail := fmt.Sprintf("%.1f GiB, built on %s with %s", float64(bases.Size(id))/(1<<30), b.Built.Format(time.DateOnly), b.Contents)
			found = append(found, result("base disk", detail, nil, ""))
		}
	}
	if len(found) > 0 {
		found[len(found)-1].Fix = "no VM depends on one; to free the space: limabean prune"
	}
	return found
}
