package inspect

// A sniffer reads text as the most forgiving web server would, in constant
// space, to find out whether it could be a request. Letter case is ignored,
// control characters count as spaces, and leading blank lines are skipped.
// It says yes as soon as it meets, in the first line:
//
//	any words, then one that starts "HTTP/"
//	a word of letters, then a path or a URL (HTTP/0.9)
//	a PROXY protocol header, after which a server would expect a request
//
// or, if that line has several words, a Host field in the lines that follow.
type sniffer struct {
	result  answer
	lines   int     // lines ended, not counting leading blank ones
	words   int     // words begun in the first line
	start   [5]byte // of the current word, or line after the first; lower case
	length  int     // of the same
	last    byte
	letters bool // the first word could be a method
	scheme  bool // the second word could still be a URL's scheme
	field   bool // the current line has a colon or continues the one before
	nul     bool // a NUL came before the first word
}

// read continues with b. Once the answer is yes or no, it stays so.
func (s *sniffer) read(b []byte) answer {
	for _, c := range b {
		if s.result != maybe {
			break
		}
		if 'A' <= c && c <= 'Z' {
			c += 'a' - 'A'
		}
		switch {
		case s.lines > 0:
			s.result = s.fieldByte(c)
		case isBlank(c):
			s.result = s.blank(c)
		default:
			s.result = s.wordByte(c)
		}
		s.last = c
	}
	return s.result
}

// isBlank includes NEL and NBSP, at which Python's server splits a line.
func isBlank(c byte) bool { return c <= ' ' || c == 0x7f || c == 0x85 || c == 0xa0 }

func isLetter(c byte) bool { return 'a' <= c && c <= 'z' || c == '-' || c == '_' }

func (s *sniffer) add(c byte) {
	if s.length < len(s.start) {
		s.start[s.length] = c
	}
	s.length++
}

func (s *sniffer) is(word string) bool {
	return s.length == len(word) && string(s.start[:s.length]) == word
}

// blank reads a separator in or before the first line.
func (s *sniffer) blank(c byte) answer {
	if s.words == 0 {
		s.nul = s.nul || c == 0
		return maybe
	}
	if s.words == 1 && (s.is("proxy") || s.nul && s.is("quit")) {
		return yes
	}
	if s.words == 1 && (c == 0 || c == '\n') {
		return no
	}
	if c == '\n' {
		s.lines++
	}
	s.length = 0
	return maybe
}

// wordByte reads a byte of a word in the first line.
func (s *sniffer) wordByte(c byte) answer {
	if s.length == 0 {
		s.words++
		s.letters = s.letters || s.words == 1
		s.scheme = s.words == 2
	}
	s.add(c)
	switch {
	case s.words == 1:
		s.letters = s.letters && isLetter(c)
	case s.is("http/"):
		return yes
	case s.letters && s.scheme && c == '/' && (s.length == 1 || s.last == ':'):
		return yes
	case !isLetter(c) && c != ':':
		s.scheme = false
	}
	return maybe
}

// fieldByte reads a byte of the lines after the first, while they look like
// header fields.
func (s *sniffer) fieldByte(c byte) answer {
	switch {
	case c == '\n':
		if !s.field {
			return no
		}
		s.length, s.field = 0, false
	case c == ':' && s.is("host"):
		return yes
	case isBlank(c):
		s.field = s.field || s.last == '\n' && c != '\r'
	default:
		s.field = s.field || c == ':'
		s.add(c)
	}
	return maybe
}
