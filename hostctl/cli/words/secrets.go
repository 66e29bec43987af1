package words

import (
	"fmt"

	"github.com/limabean/limabean/hostctl/internal/report"
	"github.com/limabean/limabean/hostctl/internal/secrets"
)

var secretsCodes = codes{
	secrets.SourceExamples: "for example: --secret GH_TOKEN, --secret GH_TOKEN='cmd:gh auth token', or --secret TOKEN@api.example.com=file:~/token",
	secrets.DeleteFile:     "stop the VM and delete {q}, and the next start makes new placeholders",
}

func secretsText(m report.Message) string {
	if m, ok := m.(secrets.Unreachable); ok {
		return fmt.Sprintf("secret %s allows nothing by itself, and none of its hosts is allowed; it needs --allow %s", m.Secret.Name, m.Secret.Hosts[0])
	}
	return ""
}
