package words

import (
	"fmt"

	"github.com/limabean/limabean/hostctl/internal/network"
	"github.com/limabean/limabean/hostctl/internal/report"
	"github.com/limabean/limabean/hostctl/internal/vm"
)

var networkCodes = codes{
	network.Confirming:      "Waiting for {} to confirm",
	network.RootLivesOn:     "root processes started before the lock live on until {} restarts: limabean stop {} && limabean up {}",
	network.Unlocked:        "sudo and Docker work again in {}, in open shells too",
	network.LearnedTooMany:  "the VM looked up more names than can be kept apart, so the list may lack some",
	network.DialledDirectly: "{} was dialled without a lookup, and will be blocked unless you allow that address",
	network.WorkFirst:       "do the work in the VM first, or name what it needs: limabean network allow {} DOMAIN",
	network.BeginLearning:   "begin with: limabean network learn {}",
	network.Examine:         "look closer with: limabean doctor {}",
	network.LogLost:         "the network service of {} has gone away; waiting for it to come back",
	network.LogResumed:      "following {} again; for what came in between, see: limabean network log {}",
	network.LookBack:        "read its earlier log with: limabean network log {} --since 24h\nor start it with: limabean up {}",
}

func networkText(m report.Message) string {
	switch m := m.(type) {
	case network.MoreAddresses:
		return fmt.Sprintf("%d more addresses will be blocked too", m)
	case network.Suggestion:
		return when(len(m.Names) > 0, NetworkCommand("allow", m.VM, m.Names...))
	case vm.HistoryBehind:
		return fmt.Sprintf("the copy of %s's log may be incomplete: %v", m.VM, m.Err)
	case network.SuggestionCut:
		return fmt.Sprintf("the suggested command has only the first %d of %d blocked domains", m.Kept, m.Total)
	}
	return ""
}
