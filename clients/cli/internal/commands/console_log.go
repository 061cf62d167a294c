package commands

import (
	"regexp"
	"strings"
)

const (
	// minOverlap is how many bytes two reads of a log must share to count as one log. Fewer may match by chance.
	minOverlap = 32
	// maxPendingEscape is the longest start of an escape sequence that is held back until its end arrives.
	maxPendingEscape = 256
)

// logTail finds what each read of a log's end adds to the read before it. Console has no offsets, because a platform may
// keep only the end of a log.
type logTail struct{ last string }

// advance returns the new part of a read. If the read does not continue the last one, all of it is new.
func (t *logTail) advance(read string) (added string, continues bool) {
	// A character that is cut in two at either end of a read arrives as U+FFFD, and is whole in another read.
	read = strings.Trim(read, "\ufffd")
	last := t.last
	t.last = read
	shared := overlap(last, read)
	if shared < min(len(last), minOverlap) {
		return read, false
	}
	return read[shared:], true
}

// overlap returns the length of the longest end of before that after starts with. It is the Knuth-Morris-Pratt search,
// which takes linear time even for a log that repeats itself.
func overlap(before, after string) int {
	if after == "" {
		return 0
	}
	// fallback[i] is the length of the longest proper prefix of after[:i+1] that is also its suffix.
	fallback := make([]int, len(after))
	extend := func(matched int, next byte) int {
		for matched == len(after) || (matched > 0 && after[matched] != next) {
			matched = fallback[matched-1]
		}
		if after[matched] == next {
			matched++
		}
		return matched
	}
	for i := 1; i < len(after); i++ {
		fallback[i] = extend(fallback[i-1], after[i])
	}
	matched := 0
	for i := range len(before) {
		matched = extend(matched, before[i])
	}
	return matched
}

// These match the escape sequences of ECMA-48: control sequences, control strings, and the short ones.
var (
	wholeEscape = regexp.MustCompile(`\x1b(\[[0-?]*[ -/]*[@-~]|[\]PX^_][^\a\x1b\n]*(\a|\x1b\\)|[ -/]*[0-~])`)
	cutEscape   = regexp.MustCompile(`\x1b(\[[0-?]*[ -/]*|[\]PX^_][^\a\x1b\n]*\x1b?|[ -/]*)$`)
)

// consoleText makes a serial console's output readable, piece by piece. It is not what keeps the terminal safe: the
// program's standard output escapes any control character that is left.
type consoleText struct {
	// pending is the start of an escape sequence whose end is in the next piece.
	pending string
	// midLine is true if the current line has text, and returned if a carriage return has just ended a line.
	midLine, returned bool
}

// plain drops colors and cursor movements. A carriage return starts a new line, so that no text can hide another.
func (c *consoleText) plain(piece string) string {
	piece = c.pending + piece
	c.pending = cutEscape.FindString(piece[max(0, len(piece)-maxPendingEscape):])
	piece = strings.TrimSuffix(piece, c.pending)

	var out strings.Builder
	for _, r := range wholeEscape.ReplaceAllString(piece, "") {
		switch r {
		case 0, '\a':
		case '\r':
			if c.midLine {
				out.WriteByte('\n')
				c.midLine, c.returned = false, true
			}
		case '\n':
			if !c.returned {
				out.WriteByte('\n')
			}
			c.midLine, c.returned = false, false
		default:
			out.WriteRune(r)
			c.midLine, c.returned = true, false
		}
	}
	return out.String()
}

// end returns a newline if the current line has text, and starts afresh.
func (c *consoleText) end() string {
	midLine := c.midLine
	*c = consoleText{}
	if midLine {
		return "\n"
	}
	return ""
}
