// Package yamllimit refuses YAML that would take far more time or memory to read than its length suggests, such as a
// small file whose aliases expand to gigabytes. docs/limits.md states the limits.
package yamllimit

import (
	"bytes"
	"cmp"
	"fmt"
	"regexp"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// The limits on a file once its aliases and merge keys are expanded.
const (
	// MaxNodes is the number of keys and values, where a mapping or a list is a value too.
	MaxNodes = 250_000
	// MaxText is the number of bytes in keys, values, tags and comments.
	MaxText = 16 << 20
	// MaxDepth is the number of levels of nesting.
	MaxDepth = 100
)

// Error says which limit a file is over. It never quotes the file, which may hold secrets.
type Error struct {
	// Line is where the file nests too deeply. It is 0 for the other limits, which are about the whole file.
	Line int
	text string
}

func (e *Error) Error() string { return e.text }

// TooDeep returns the error for a node that is nested more than MaxDepth levels deep.
func TooDeep(line int) *Error {
	return &Error{Line: line, text: fmt.Sprintf("nested more than %d levels deep", MaxDepth)}
}

// TooManyNodes returns the error for a file that has more keys and values than limit.
func TooManyNodes(limit int) *Error {
	return &Error{text: fmt.Sprintf("too large: more than %d keys and values, aliases included", limit)}
}

// Counter holds the documents of one file to the limits, taken together. Its zero value is ready to use.
type Counter struct {
	// MaxNodes, if set, replaces the package's MaxNodes.
	MaxNodes int

	total size
}

// size is the size of a node and all below it, with aliases expanded.
type size struct{ nodes, text, depth int }

func (c *Counter) maxNodes() int { return cmp.Or(c.MaxNodes, MaxNodes) }

// Check counts the first document of text, for a caller that is about to give the text to another parser. The error is
// an *Error, or else the parser's syntax error, which may quote the text.
func (c *Counter) Check(text []byte) error {
	// The parser reads UTF-16 too, and CheckText needs UTF-8.
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), text)
	if err != nil {
		return err
	}
	if err := c.CheckText(text); err != nil {
		return err
	}
	var document yaml.Node
	if err := yaml.Unmarshal(text, &document); err != nil {
		return err
	}
	return c.Add(&document)
}

// Check is Counter.Check for a file with one document.
func Check(text []byte) error { return new(Counter).Check(text) }

// tagDirective matches a line that starts with %TAG. YAML has five kinds of line break.
var tagDirective = regexp.MustCompile(`(^|[\n\r\x{85}\x{2028}\x{2029}\x{FEFF}])%TAG[ \t]`)

// CheckText refuses UTF-8 text that is too costly even to parse. It must come before the parser, which cannot be stopped
// at a limit. The error is an *Error.
func (c *Counter) CheckText(text []byte) error {
	// The parser copies such a directive's prefix, which can be of any length, into each tag that uses it.
	if bytes.Contains(text, []byte("%TAG")) && tagDirective.Match(text) {
		return &Error{text: "a %TAG directive is not supported"}
	}
	if countSeparators(text) > c.maxNodes() {
		return &Error{text: fmt.Sprintf("too large: more than %d commas, colons, dashes and brackets", c.maxNodes())}
	}
	return nil
}

// countSeparators counts the characters that can start a key or a value, even those inside a string. The parser makes
// only a few nodes for each.
func countSeparators(text []byte) (count int) {
	for i, character := range text {
		switch character {
		case ',', '[', '{':
			count++
		case ':', '-', '?':
			// These separate only before white space, of which some kinds are outside ASCII.
			if i+1 == len(text) || text[i+1] <= ' ' || text[i+1] >= utf8.RuneSelf {
				count++
			}
		}
	}
	return count
}

// Add counts a parsed document. It expands nothing, so its time depends only on the document as it was written. The
// error is an *Error.
func (c *Counter) Add(document *yaml.Node) error {
	roots := []*yaml.Node{document}
	if document.Kind == yaml.DocumentNode {
		roots = document.Content
	}
	for _, root := range roots {
		measured, err := c.measure(root, 0, map[*yaml.Node]size{})
		if err != nil {
			return err
		}
		c.total.nodes += measured.nodes
		c.total.text += measured.text
	}
	return c.checkSize(size{})
}

// measure returns the size of a node at the given depth. anchors has the sizes of the anchored nodes measured so far.
// An anchor that contains an alias of itself is never finished, and so ends up too deep.
func (c *Counter) measure(node *yaml.Node, depth int, anchors map[*yaml.Node]size) (size, error) {
	measured, known := anchors[node]
	if depth+measured.depth > MaxDepth {
		return size{}, TooDeep(node.Line)
	}
	if known {
		return measured, nil
	}
	measured.nodes = 1
	measured.text = len(node.Value) + len(node.Tag) + len(node.HeadComment) + len(node.LineComment) + len(node.FootComment)
	children := node.Content
	if node.Kind == yaml.AliasNode {
		children = []*yaml.Node{node.Alias}
	}
	for _, child := range children {
		inner, err := c.measure(child, depth+1, anchors)
		if err != nil {
			return size{}, err
		}
		measured.nodes += inner.nodes
		measured.text += inner.text
		measured.depth = max(measured.depth, inner.depth+1)
		if err := c.checkSize(measured); err != nil {
			return size{}, err
		}
	}
	if node.Anchor != "" {
		anchors[node] = measured
	}
	return measured, nil
}

// checkSize returns an error if the documents so far and more are together over a limit.
func (c *Counter) checkSize(more size) error {
	switch {
	case c.total.nodes+more.nodes > c.maxNodes():
		return TooManyNodes(c.maxNodes())
	case c.total.text+more.text > MaxText:
		return &Error{text: fmt.Sprintf("too large: more than %d MiB of text, aliases included", MaxText>>20)}
	}
	return nil
}
