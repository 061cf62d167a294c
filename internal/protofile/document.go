// Package protofile reads YAML and JSON files, as people save them, into protobuf messages.
//
// Its errors name a file, a line and a field as the file spells it. They never quote a value, because any value might be a
// secret that was put in the wrong field.
package protofile

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"buf.build/go/protovalidate"
	"go.yaml.in/yaml/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/cluster-api-lathe/lathe/internal/fieldname"
)

// MaxSize is the size in bytes of the largest file that Decode takes.
const MaxSize = 4 << 20

// maxProblems is how many problems one error lists.
const maxProblems = 50

// Document remembers which line of a file each field of a message came from, and how it was spelt.
type Document struct {
	name    string
	message proto.Message
	lines   map[string]int
	names   fieldname.Names
}

// File is a parsed file, for a caller that looks at its keys to choose the message to decode it into.
type File struct {
	name  string
	root  *yaml.Node
	words map[string]bool
}

// Parse parses the one YAML or JSON document in data, which errors call name.
func Parse(name string, data []byte) (*File, error) {
	root, bad := parse(data)
	if bad != nil {
		return nil, (&Document{name: name}).join([]problem{*bad})
	}
	return &File{name: name, root: root, words: wordsOf(root)}, nil
}

// wordsOf returns the words of a file for fieldname.Names.Written. Comments do not count.
func wordsOf(root *yaml.Node) map[string]bool {
	var texts [][]byte
	var collect func(*yaml.Node)
	collect = func(node *yaml.Node) {
		if strings.Contains(node.Value, "_") {
			texts = append(texts, []byte(node.Value))
		}
		for _, child := range node.Content {
			collect(child)
		}
	}
	collect(root)
	return fieldname.Words(texts...)
}

// HasKey reports whether the file has one of the keys at its top.
func (f *File) HasKey(keys ...string) bool {
	if f.root.Kind != yaml.MappingNode {
		return false
	}
	for i := 0; i < len(f.root.Content); i += 2 {
		if slices.Contains(keys, f.root.Content[i].Value) {
			return true
		}
	}
	return false
}

// Decode is Parse and then File.Decode.
func Decode(name string, data []byte, into proto.Message) (*Document, error) {
	file, err := Parse(name, data)
	if err != nil {
		return nil, err
	}
	return file.Decode(into)
}

// Decode replaces into with the file's content. The error has a line for each problem. After an error, into is as it was.
func (f *File) Decode(into proto.Message) (*Document, error) {
	doc := &Document{name: f.name, message: into, lines: map[string]int{"": f.root.Line}}
	doc.names = fieldname.Names{Paths: map[string]string{}, Written: f.words}
	d := decoder{lines: doc.lines, spellings: doc.names.Paths}
	decoded := into.ProtoReflect().New()
	d.message(f.root, location{}, decoded)
	if len(d.problems) > 0 {
		return nil, doc.join(d.problems)
	}
	proto.Reset(into)
	proto.Merge(into, decoded.Interface())
	return doc, nil
}

// Validate checks the message, as it is now, against its protovalidate rules. The error has a line for
// each violation.
func (d *Document) Validate() error {
	err := protovalidate.Validate(d.message)
	invalid, ok := errors.AsType[*protovalidate.ValidationError](err)
	if !ok {
		return err
	}
	problems := make([]problem, len(invalid.Violations))
	for i, violation := range invalid.Violations {
		path := protovalidate.FieldPathString(violation.Proto.GetField())
		text := violation.Proto.GetMessage()
		if oneof := d.oneofOf(violation); oneof != nil {
			path = parent(path)
			text = "needs one of: " + strings.Join(keys(oneof.Fields()), ", ")
		} else if violation.Proto.GetForKey() {
			text = "bad key: " + text
		}
		problems[i] = problem{line: d.line(path), path: d.names.Path(path), text: text}
	}
	slices.SortStableFunc(problems, func(a, b problem) int { return a.line - b.line })
	return d.join(problems)
}

// Errorf returns "file:line: path: problem". The path has proto field names in protovalidate's spelling,
// as in `sites["lab"].tenants[1]`. If the file lacks it, the line is that of the nearest field around it. The error
// spells the path as the file does.
func (d *Document) Errorf(path, format string, args ...any) error {
	return fmt.Errorf("%s%w", d.prefix(d.line(path), d.names.Path(path)), fmt.Errorf(format, args...))
}

// Names says where the file has the fields of a request that holds its message at a path. The path is empty if the
// message is the request.
func (d *Document) Names(path string) fieldname.Names {
	names := fieldname.Names{Paths: map[string]string{}, Written: d.names.Written}
	if path != "" {
		names.Paths[path] = ""
		path += "."
	}
	for inner, written := range d.names.Paths {
		names.Paths[path+inner] = written
	}
	return names
}

func (d *Document) line(path string) int {
	for path != "" && d.lines[path] == 0 {
		path = parent(path)
	}
	return d.lines[path]
}

// parent drops a path's last step. If it cuts inside a quoted map key, no field has the resulting path, so a caller that
// looks for the nearest known field just goes on.
func parent(path string) string {
	return path[:max(0, strings.LastIndexAny(path, ".["))]
}

// oneofOf returns the oneof that a violation is about, or nil. A file never has a oneof's name, so Validate lists its
// fields instead.
func (d *Document) oneofOf(violation *protovalidate.Violation) protoreflect.OneofDescriptor {
	message := d.message.ProtoReflect().Descriptor()
	for _, step := range violation.Proto.GetField().GetElements() {
		if message == nil {
			break
		}
		name := protoreflect.Name(step.GetFieldName())
		field := message.Fields().ByName(name)
		if field == nil {
			return message.Oneofs().ByName(name)
		}
		if field.IsMap() {
			field = field.MapValue()
		}
		message = field.Message()
	}
	return nil
}

// problem is one thing wrong with a file. Its line is 0 if it is about the whole file.
type problem struct {
	line       int
	path, text string
}

func (d *Document) prefix(line int, path string) string {
	prefix := d.name + ": "
	if line > 0 {
		prefix = fmt.Sprintf("%s:%d: ", d.name, line)
	}
	if path != "" {
		prefix += path + ": "
	}
	return prefix
}

func (d *Document) join(problems []problem) error {
	var errs []error
	for _, p := range problems[:min(len(problems), maxProblems)] {
		errs = append(errs, errors.New(d.prefix(p.line, p.path)+p.text))
	}
	if more := len(problems) - maxProblems; more > 0 {
		errs = append(errs, fmt.Errorf("%s: and %d more problems", d.name, more))
	}
	return errors.Join(errs...)
}
