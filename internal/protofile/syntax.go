package protofile

import (
	"bytes"
	"cmp"
	"io"
	"regexp"
	"sort"
	"strconv"
	"strings"
)

// maxSearched is the most text in which failingLine searches, since it parses the text about a dozen times.
const maxSearched = 64 << 10

// lineReader gives the parser at most one line at a time, so that offset shows how far the parser has come.
type lineReader struct {
	text   []byte
	offset int
}

func (r *lineReader) Read(into []byte) (int, error) {
	if r.offset == len(r.text) {
		return 0, io.EOF
	}
	next := r.text[r.offset:min(r.offset+len(into), len(r.text))]
	if end := bytes.IndexByte(next, '\n'); end >= 0 {
		next = next[:end+1]
	}
	r.offset += len(next)
	return copy(into, next), nil
}

var yamlErrorPrefix = regexp.MustCompile(`^yaml: (?:line (\d+): )?`)

// syntaxProblem describes a parser's error, given the text that the parser had read by then. The parser's own line number
// is often absent, or is that of the enclosing block.
func syntaxProblem(read []byte, failure error) *problem {
	if len(read) <= maxSearched {
		return &problem{line: failingLine(read, failure), text: explain(failure)}
	}
	bad := &problem{line: 1 + bytes.Count(read[:len(read)-1], []byte("\n")), text: explain(failure)}
	first := "1"
	if match := yamlErrorPrefix.FindStringSubmatch(failure.Error()); match != nil {
		first = cmp.Or(match[1], first)
	}
	if first != strconv.Itoa(bad.line) {
		bad.text += "; reading stopped at this line, so look from here back to line " + first
	}
	return bad
}

// failingLine returns the line of a syntax error, by searching for the shortest prefix of the text that fails with the
// same error.
func failingLine(text []byte, failure error) int {
	var ends []int
	end := 0
	for line := range bytes.Lines(text) {
		end += len(line)
		ends = append(ends, end)
	}
	return 1 + sort.Search(len(ends)-1, func(i int) bool {
		_, err := yamlDocuments(&lineReader{text: text[:ends[i]]})
		return err != nil && err.Error() == failure.Error()
	})
}

// explain rewords a YAML parser's error. It replaces the one about an unknown anchor, which would quote the file's text.
func explain(err error) string {
	text := yamlErrorPrefix.ReplaceAllString(err.Error(), "")
	switch {
	case strings.HasPrefix(text, "unknown anchor"):
		return "a value that starts with * names an anchor, and there is no such anchor; " + quoteHint
	case strings.Contains(text, "cannot start any token"):
		text += "; indent with spaces, not tabs, and quote text that starts with @, ` or %"
	}
	return "not valid YAML or JSON: " + text
}
