package lima

import (
	"bytes"
	"context"
	"fmt"
)

// maxScriptOutput is how much of each of a script's streams is kept.
const maxScriptOutput = 256 << 10

// Script runs a shell script in the guest's home, with args as $1 and so on, and
// returns the start of its output. A login shell may have printed before it.
func Script(ctx context.Context, name, script string, args ...string) (string, error) {
	var stdout, stderr cappedBuffer
	code, err := Shell(ctx, name, "", append([]string{"sh", "-ec", script, "sh"}, args...), nil, &stdout, &stderr)
	if said := bytes.TrimSpace(stderr); err == nil && code != 0 {
		err = fmt.Errorf("%s (exit code %d)", said[max(0, len(said)-2000):], code)
	}
	return string(stdout), err
}

// cappedBuffer keeps the start of what is written to it.
type cappedBuffer []byte

func (b *cappedBuffer) Write(p []byte) (int, error) {
	*b = append(*b, p[:min(len(p), maxScriptOutput-len(*b))]...)
	return len(p), nil
}
