package workspace

import (
	"bufio"
	"cmp"
	"context"
	"crypto/rand"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"mime/multipart"
	"os"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/limabean/limabean/hostctl/lima"
	"github.com/limabean/limabean/hostctl/ui"
)

const (
	// maxAnswer bounds what a guest may say in one session, apart from packs and LFS content.
	maxAnswer = 128 << 20
	// maxScriptAnswer bounds the output of one Script.
	maxScriptAnswer = 256 << 10
	// maxGreeting bounds what a login shell may print before the session begins.
	maxGreeting = 1 << 20
	// maxSession is how long a session may last.
	maxSession = time.Hour
)

//go:embed guest.sh
var guestFunctions string

// serveScript runs the calls of a session, whose boundary is $1. A call is a line with two
// sizes, a command of the first size, and input of the second. Its answer is two parts of a MIME multipart
// stream: the output, and then the exit code with the error messages. A line without the second
// size is followed by several calls of answer, which run side by side and are answered in order.
const serveScript = `
part=$'\r\n--'$1$'\r\n\r\n'
answer() {
	if [ "$2" = 0 ]; then
		said=$(eval "$1" 2>&1 >&3 3>&- </dev/null)
	else
		said=$(head -c "$2" | { (eval "$1"); code=$?; ! read -rn1 || cat >/dev/null; exit $code; } 2>&1 >&3)
	fi
	printf '%s%s %s%s' "$part" $? "${said:0:2000}" "$part"
} 3>&1
printf %s "$part"
while read -r length size && take "$length"; do
	if [ "$size" ]; then answer "$taken" "$size"; else eval "cat $taken" || exit; fi
done`

// bootScript reads the rest of a session's script, which has $2 bytes, and runs it.
const bootScript = `take() { local LC_ALL=C; read -rN "$1" taken; }; take "$2" && eval "$taken"`

// A Session makes any number of calls in a guest over one `limactl shell`, which
// is slow to start. Whatever the guest answers is a stranger's.
type Session struct {
	vm       string
	requests *os.File
	output   *allowance
	answers  *multipart.Reader
	// text is how much more text the guest may send.
	text int64
	// ahead counts the calls that were sent early, and whose answers are still to be read.
	ahead int
	// broken is set once the session is out of step, and fails every later call.
	broken error
	// end stops the shell, and returns why it had stopped by itself, if it had.
	end func() error
}

// Connect starts a session in a running VM's home folder. functions, which may be
// empty, is bash that defines more for Call to run. The caller calls Close.
func Connect(ctx context.Context, vm, functions string) (*Session, error) {
	guestIn, requests, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	script, boundary := guestFunctions+functions+serveScript, rand.Text()
	output, guestOut := io.Pipe()
	ctx, cancel := context.WithTimeout(ctx, maxSession)
	ended := make(chan error, 1)
	go func() {
		var said head
		argv := []string{"bash", "-c", bootScript, "limabean", boundary, strconv.Itoa(len(script))}
		code, err := lima.Shell(ctx, vm, "", argv, guestIn, guestOut, &said)
		switch {
		case errors.Is(err, context.DeadlineExceeded):
			err = fmt.Errorf("%s took too long to answer", vm)
		case err == nil:
			err = fmt.Errorf("the shell in %s ended with code %d: %w", vm, code, said.asError())
		}
		// An ssh that outlives limactl may hold the pipe open without reading it.
		requests.Close()
		guestIn.Close()
		guestOut.CloseWithError(err)
		ended <- err
	}()
	s := &Session{vm: vm, requests: requests, output: &allowance{r: output, left: maxGreeting}, text: maxAnswer}
	s.answers = multipart.NewReader(bufio.NewReaderSize(s.output, 64<<10), boundary)
	s.end = sync.OnceValue(func() error {
		requests.Close()
		output.Close()
		// A shell that is in step ends with its input.
		timer := time.AfterFunc(2*time.Second, cancel)
		defer timer.Stop()
		defer cancel()
		return <-ended
	})
	// A failure shows in the first call.
	_, _ = io.WriteString(requests, script)
	return s, nil
}

// Close ends the session.
func (s *Session) Close() { _ = s.end() }

// Call runs a function in the guest, with input, and returns its output.
func (s *Session) Call(input string, function string, args ...string) (string, error) {
	var out strings.Builder
	// Short lines are part of the command, which saves the guest three processes.
	if text, ok := strings.CutSuffix(input, "\n"); ok && len(text) < 32<<10 && !strings.Contains(text, "\x00") {
		input, function = "", "<<<"+ui.Quote(text)+" "+function
	}
	err := s.stream(textInput(input), &out, &s.text, function, args...)
	return out.String(), err
}

// callEach calls a function without input once for each list of arguments, and hands each
// answer to use, which makes no call. The guest runs up to 16 of them at once.
func (s *Session) callEach(function string, calls [][]string, use func(i int, said string, err error)) {
	const atOnce = 16
	for i, args := range calls {
		if s.ahead == 0 && i+1 < len(calls) && s.broken == nil {
			var answers strings.Builder
			for _, args := range calls[i:min(len(calls), i+atOnce)] {
				fmt.Fprintf(&answers, " <(answer %s 0)", ui.Quote(strict(function, args)))
				s.ahead++
			}
			_, _ = fmt.Fprintf(s.requests, "%d\n%s", answers.Len(), answers.String()) // A failure shows in the answer.
		}
		said, err := s.Call("", function, args...)
		use(i, said, err)
	}
}

func strict(function string, args []string) string { return "strictly; " + function + quoted(args) }

// Script runs bash with args as $1 and so on, and returns its output. Unlike a Call it has the
// login's own variables and options, so what it leaves running has nothing of the session's.
func (s *Session) Script(script string, args ...string) (string, error) {
	var out strings.Builder
	room := int64(maxScriptAnswer)
	err := s.run("set --"+quoted(args)+"\n"+script, textInput(""), &out, &room)
	return out.String(), err
}

// quoted returns args as words of a command, each after a space.
func quoted(args []string) string {
	var words strings.Builder
	for _, arg := range args {
		words.WriteString(" " + ui.Quote(strings.ReplaceAll(arg, "\x00", "")))
	}
	return words.String()
}

// MaxPaths is how many paths fit on any command line in a guest.
const MaxPaths = 400

// errTooMuch is the failure of a guest that answers without end.
var errTooMuch = errors.New("it sent more than limabean takes")

// stream is Call for large inputs and outputs. The output's size is taken from room.
func (s *Session) stream(in *io.SectionReader, out io.Writer, room *int64, function string, args ...string) error {
	return s.run(strict(function, args), in, out, room)
}

func (s *Session) run(command string, in *io.SectionReader, out io.Writer, room *int64) error {
	if s.broken != nil {
		return s.broken
	}
	var status head
	err := s.exchange(command, in, out, &status, room)
	if err != nil {
		if why := s.end(); errors.Is(err, syscall.EPIPE) || errors.Is(err, os.ErrClosed) || errors.Is(err, why) {
			err = why
		} else if errors.Is(err, errTooMuch) {
			err = errTooMuch
		}
		s.broken = fmt.Errorf("talking to %s: %w", s.vm, err)
		return s.broken
	}
	if code, said, _ := strings.Cut(string(status), " "); code != "0" {
		return fmt.Errorf("in %s: %w", s.vm, head(cmp.Or(said, "exit code "+code)).asError())
	}
	return nil
}

func (s *Session) exchange(command string, in *io.SectionReader, out, status io.Writer, room *int64) error {
	// The next part begins when the guest is waiting. No input is sent earlier, since head may read ahead.
	part, err := s.answers.NextRawPart()
	if err != nil {
		return err
	}
	request := fmt.Sprintf("%d %d\n%s", len(command), in.Size(), command)
	if s.ahead > 0 {
		s.ahead--
	} else if _, err := io.Copy(s.requests, io.MultiReader(strings.NewReader(request), in)); err != nil {
		return err
	}
	s.output.left = *room
	_, err = io.Copy(out, part)
	*room, s.output.left = s.output.left, maxGreeting
	if err == nil {
		part, err = s.answers.NextRawPart()
	}
	if err == nil {
		_, err = io.Copy(status, part)
	}
	return err
}

// An allowance is a reader that fails once it has given its bytes.
type allowance struct {
	r    io.Reader
	left int64
}

func (a *allowance) Read(p []byte) (int, error) {
	if a.left <= 0 {
		return 0, errTooMuch
	}
	n, err := a.r.Read(p)
	a.left -= int64(n)
	return n, err
}

func textInput(text string) *io.SectionReader {
	return io.NewSectionReader(strings.NewReader(text), 0, int64(len(text)))
}
