package source

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"

	"github.com/limabean/limabean/policy/regular"
)

const (
	// A shorter value would turn up by chance in downloads, and be replaced there.
	minValue = 6
	maxValue = 8 << 10

	// commandTimeout leaves a person the time to unlock a password manager.
	commandTimeout = time.Minute
)

// reader returns the function that reads spec, and whether it is slow enough to cache.
func reader(spec string) (read func(context.Context) ([]byte, error), cached bool, err error) {
	switch kind, arg, _ := strings.Cut(spec, ":"); kind {
	case "env":
		return func(context.Context) ([]byte, error) { return readVariable(arg) }, false, nil
	case "file":
		return func(context.Context) ([]byte, error) { return readFile(arg) }, false, nil
	case "cmd":
		return func(ctx context.Context) ([]byte, error) { return readCommand(ctx, arg) }, true, nil
	}
	return nil, false, errors.New("its source is none of env:, file: and cmd")
}

func readVariable(name string) ([]byte, error) {
	value, ok := os.LookupEnv(name)
	if !ok {
		return nil, errors.New("the variable is not set; export it first")
	}
	return []byte(value), nil
}

func readFile(path string) ([]byte, error) {
	// The length is left to token, whose error says what a value may be.
	f, err := regular.Open(path, math.MaxInt64)
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return nil, pathErr.Err
	} else if err != nil {
		return nil, regular.ErrNotRegular
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, maxValue+1))
	if _, invalid := token(data); err == nil && invalid != nil {
		// A shell empties the file before the command that fills it has run.
		if info, err := f.Stat(); err == nil && time.Since(info.ModTime()).Abs() < commandTimeout {
			return nil, rewriting{invalid}
		}
	}
	return data, err
}

// rewriting is the error of a file that has no value, and has only just been changed.
type rewriting struct{ error }

// readCommand discards standard error, which may hold the value.
func readCommand(ctx context.Context, command string) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, commandTimeout)
	defer cancel()
	var out limitedBuffer
	cmd := exec.CommandContext(ctx, "/bin/sh", "-c", command)
	cmd.Stdout = &out
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	// A password manager may leave its agent running, with the pipe still open.
	cmd.WaitDelay = 200 * time.Millisecond
	switch err := cmd.Run(); {
	case err == nil, errors.Is(err, exec.ErrWaitDelay), len(out) > maxValue:
		return out, nil
	case errors.Is(ctx.Err(), context.DeadlineExceeded):
		return nil, fmt.Errorf("the command didn't end within %.0f s", commandTimeout.Seconds())
	default:
		return nil, fmt.Errorf("the command failed (%w); run it yourself to see why", err)
	}
}

type limitedBuffer []byte

func (b *limitedBuffer) Write(p []byte) (int, error) {
	if *b = append(*b, p...); len(*b) > maxValue {
		return 0, io.ErrShortBuffer
	}
	return len(p), nil
}

// token returns the value in a source's text, without what editors put around it.
func token(data []byte) (string, error) {
	value := strings.TrimSpace(strings.TrimPrefix(string(data), "\ufeff"))
	switch {
	case len(data) > maxValue:
		return "", fmt.Errorf("the value is longer than %d KiB", maxValue>>10)
	case value == "":
		return "", errors.New("the value is empty")
	case strings.ContainsFunc(value, func(r rune) bool { return (r < ' ' || r > '~') && r != '\r' && r != '\n' }):
		return "", errors.New("the value has characters other than printable ASCII; save it as plain UTF-8 text")
	case strings.ContainsAny(value, "\r\n"):
		return "", errors.New("the value has several lines; give the token alone")
	case len(value) < minValue:
		return "", fmt.Errorf("the value is shorter than %d characters", minValue)
	}
	return value, nil
}
