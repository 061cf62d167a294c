// Package safetext keeps a terminal from acting on text that came from elsewhere, such as a guest's host name or a
// platform's error message.
package safetext

import (
	"fmt"
	"io"
	"strings"
	"unicode"
	"unicode/utf8"
)

// isControl reports whether a character can move a terminal's cursor, start an escape sequence or reorder a line, or
// may not stand in YAML as it is. Newlines and tabs are left to the caller.
func isControl(r rune) bool {
	switch r {
	case '\n', '\t':
		return false
	case '\u2028', '\u2029', '\ufeff', '\ufffe', '\uffff':
		return true
	}
	return unicode.IsControl(r) || (r >= utf8.RuneSelf && unicode.Is(unicode.Bidi_Control, r))
}

// NeedsEscaping reports whether Escape would change the text.
func NeedsEscaping(text string) bool {
	return !utf8.ValidString(text) || strings.ContainsFunc(text, isControl)
}

// Escape writes each control character other than a newline or a tab as \uXXXX, and each byte that is not UTF-8 as
// U+FFFD. The escapes keep the value of a string in JSON, and of a double-quoted one in YAML.
func Escape(text string) string {
	if !NeedsEscaping(text) {
		return text
	}
	var escaped strings.Builder
	for _, r := range text {
		if isControl(r) {
			fmt.Fprintf(&escaped, `\u%04x`, r)
		} else {
			escaped.WriteRune(r)
		}
	}
	return escaped.String()
}

// Line replaces each control character with a space, newlines and tabs included, so that the text cannot add a row or
// a column to what it is printed in.
func Line(text string) string {
	return strings.Map(func(r rune) rune {
		if r == '\n' || r == '\t' || isControl(r) {
			return ' '
		}
		return r
	}, text)
}

// NewWriter returns a writer that applies Escape to each write. A write must not end inside a character.
func NewWriter(out io.Writer) io.Writer { return writer{out: out} }

type writer struct{ out io.Writer }

func (w writer) Write(text []byte) (int, error) {
	if _, err := io.WriteString(w.out, Escape(string(text))); err != nil {
		return 0, err
	}
	return len(text), nil
}
