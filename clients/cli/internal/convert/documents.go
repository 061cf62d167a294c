package convert

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"

	"github.com/cluster-api-lathe/lathe/internal/safetext"
	"github.com/cluster-api-lathe/lathe/internal/yamllimit"
)

// document is the text between two separators. It is printed as it came unless something in it has changed.
type document struct {
	separator, text string
	// objects has the document's one object, or the items of its List.
	objects []*object
	isList  bool
	// isUnreadable is true of a document that is passed on although it cannot be parsed.
	isUnreadable bool
	// head and foot are the comments before and after the whole document.
	head, foot string
}

// separator matches the start of a line that begins a document.
var separator = regexp.MustCompile(`^---(?:[ \t]+(?:#.*)?\n|\n|[ \t]+|\z)`)

// split cuts text into documents. The first has no separator.
func split(text string) iter.Seq[*document] {
	return func(yield func(*document) bool) {
		current := &document{}
		var start, offset int
		for line := range strings.Lines(text) {
			if found := separator.FindString(line); found != "" {
				current.text = text[start:offset]
				if !yield(current) {
					return
				}
				current = &document{separator: found}
				start = offset + len(found)
			}
			offset += len(line)
		}
		current.text = text[start:]
		yield(current)
	}
}

// read splits the input into documents, and adds their objects to cv.objects.
func (cv *converter) read(input []byte) (documents []*document, _ error) {
	if !utf8.Valid(input) || bytes.ContainsRune(input, 0) {
		return nil, errors.New("it is not UTF-8 text")
	}
	text := strings.TrimPrefix(string(input), "\ufeff")
	text = strings.ReplaceAll(text, "\r\n", "\n")
	text = cv.variables.mask(text)
	if slices.ContainsFunc(cv.variables.texts, safetext.NeedsEscaping) {
		return nil, errors.New("a ${variable} has a control character")
	}
	counter := &yamllimit.Counter{MaxNodes: maxNodes}
	line := 0
	for d := range split(text) {
		line += strings.Count(d.separator, "\n")
		if err := cv.readDocument(d, counter); err != nil {
			return nil, fmt.Errorf("the document that starts at line %d: %s", line+1, cv.variables.unmask(err.Error()))
		}
		if d.isUnreadable && !cv.Live {
			where := fmt.Sprintf("the document that starts at line %d", line+1)
			cv.Notes = append(cv.Notes, Message{Object: where, Text: "is not valid YAML, and is passed on as it is"})
		}
		line += strings.Count(d.text, "\n")
		documents = append(documents, d)
	}
	if len(cv.objects) == 0 {
		return nil, errors.New("it has no Kubernetes object")
	}
	return documents, nil
}

func mentionsProvider(text string) bool {
	isMentioned := func(word string) bool { return strings.Contains(text, word) }
	return slices.ContainsFunc([]string{group, "Kubevirt", "OCIC", "OCIM", "VSphere"}, isMentioned)
}

// maxNodes replaces yamllimit.MaxNodes, because the input may be four times as long as Lathe's other files.
const maxNodes = 4 * yamllimit.MaxNodes

// readDocument parses a document. One that cannot be parsed is passed on as it is, unless it is over a limit, seems to need
// converting, or is not safe to print.
func (cv *converter) readDocument(d *document, counter *yamllimit.Counter) error {
	err := cv.parse(d, counter)
	_, isOverLimit := errors.AsType[*yamllimit.Error](err)
	if isOverLimit || (err != nil && mentionsProvider(d.text)) {
		return err
	}
	d.isUnreadable = err != nil
	if !safetext.NeedsEscaping(d.text) {
		return nil
	}
	if err != nil && !cv.Live {
		return fmt.Errorf("it has a control character, and cannot be read: %w", err)
	}
	// Control characters are escaped in the output, which keeps a value only inside the quotes that encode adds.
	for _, o := range d.objects {
		o.needsEncoding = true
	}
	if len(d.objects) == 0 {
		lines := strings.Split(d.text, "\n")
		for i, line := range lines {
			lines[i] = safetext.Line(line)
		}
		d.text = strings.Join(lines, "\n")
	}
	return nil
}

func (cv *converter) parse(d *document, counter *yamllimit.Counter) error {
	if err := counter.CheckText([]byte(d.text)); err != nil {
		return err
	}
	var parsed yaml.Node
	decoder := yaml.NewDecoder(strings.NewReader(d.text))
	err := decoder.Decode(&parsed)
	if errors.Is(err, io.EOF) {
		return nil
	}
	if err != nil {
		return err
	}
	if err := decoder.Decode(&yaml.Node{}); !errors.Is(err, io.EOF) {
		return errors.New("more follows its object, with no --- between them")
	}
	if err := counter.Add(&parsed); err != nil {
		return err
	}
	if err := checkNode(&parsed); err != nil {
		return err
	}
	isJSON := strings.HasPrefix(strings.TrimSpace(d.text), `{`) && json.Valid([]byte(d.text))
	root := field{node: expand(parsed.Content[0], isJSON)}
	d.head = parsed.HeadComment
	d.foot = parsed.FootComment
	items := []field{root}
	d.isList = strings.HasSuffix(root.at("kind").peek(), "List") && root.at("items").node != nil
	if d.isList {
		items = root.at("items").items()
	}
	for _, item := range items {
		if item.at("kind").peek() == "" || item.at("apiVersion").peek() == "" {
			d.objects = nil
			return errors.New("an object needs apiVersion and kind")
		}
		d.objects = append(d.objects, newObject(cv, item.node))
	}
	for _, o := range d.objects {
		cv.add(o)
	}
	return nil
}

func (cv *converter) print(documents []*document) (string, error) {
	var out strings.Builder
	// add starts on a new line, since the input may have ended without a newline.
	add := func(separator, text string) {
		if out.Len() > 0 && !strings.HasSuffix(out.String(), "\n") {
			out.WriteString("\n")
		}
		out.WriteString(separator + text)
	}
	for _, d := range documents {
		if text, whole := d.edited(); whole && !cv.Live {
			add(d.separator, text)
			continue
		}
		separator := cmp.Or(d.separator, "---\n")
		for _, o := range d.objects {
			if o.output == nil && (cv.Live || o.isFoldedIn()) {
				continue
			}
			text, err := encode(&yaml.Node{
				Kind:        yaml.DocumentNode,
				HeadComment: d.head,
				FootComment: d.foot,
				Content:     []*yaml.Node{cmp.Or(o.output, o.root.node)},
			})
			if err != nil {
				return "", err
			}
			add(strings.TrimRight(separator, " \t\n")+"\n", text)
			separator = "---\n"
			d.head = ""
			d.foot = ""
		}
	}
	advice, err := cv.sitesComment()
	add("", advice)
	return cv.variables.unmask(out.String()), err
}

// edited applies a document's edits to its original text, which keeps its formatting and comments. It returns false if
// the document needs more than that, and so must be encoded again.
func (d *document) edited() (string, bool) {
	lines := strings.SplitAfter(d.text, "\n")
	for _, o := range d.objects {
		if d.isList || o.output != nil || o.needsEncoding || o.isFoldedIn() {
			return "", false
		}
		// Later edits go first, so that the positions of earlier ones stay valid.
		slices.SortFunc(o.edits, func(a, b edit) int { return cmp.Or(b.line-a.line, b.column-a.column) })
		for _, e := range slices.Compact(o.edits) {
			line := []rune(lines[min(e.line, len(lines))-1])
			column := min(e.column-1, len(line))
			before := string(line[:column])
			rest := string(line[column:])
			if !strings.HasPrefix(strings.TrimLeft(rest, `"'`), e.old) {
				return "", false
			}
			lines[e.line-1] = before + strings.Replace(rest, e.old, e.next, 1)
		}
	}
	return strings.Join(lines, ""), true
}
