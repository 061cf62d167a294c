package protofile

import (
	"fmt"
	"strconv"

	"go.yaml.in/yaml/v3"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/descriptorpb"
)

// decoder walks YAML nodes and protobuf descriptors together. It collects every problem, and does not stop at the first.
type decoder struct {
	lines map[string]int
	// spellings has the path as written of each key that is a proto name and not a JSON name, by its path of proto names.
	spellings map[string]string
	problems  []problem
}

// location is the path of a field in the message.
type location struct {
	// path has the proto's names, and written has the file's keys.
	path, written string
	// secret is set in and under a debug_redact field, where even keys are not shown.
	secret bool
}

func (p location) field(field protoreflect.FieldDescriptor, key string) location {
	if p.path != "" {
		p.path += "."
		p.written += "."
	}
	return location{path: p.path + string(field.Name()), written: p.written + key, secret: p.secret || isSecret(field)}
}

func (p location) item(subscript string) location {
	if !p.secret {
		p.path += "[" + subscript + "]"
		p.written += "[" + subscript + "]"
	}
	return p
}

func isSecret(field protoreflect.FieldDescriptor) bool {
	options, ok := field.Options().(*descriptorpb.FieldOptions)
	return ok && options.GetDebugRedact()
}

func (d *decoder) fail(node *yaml.Node, at location, format string, args ...any) {
	d.problems = append(d.problems, problem{line: node.Line, path: at.written, text: fmt.Sprintf(format, args...)})
}

var kindNames = map[yaml.Kind]string{
	yaml.ScalarNode:   "a single value",
	yaml.SequenceNode: "a list",
	yaml.MappingNode:  "keys with values",
}

// expect reports whether a node is of the given kind, and notes a problem if it is not.
func (d *decoder) expect(node *yaml.Node, at location, kind yaml.Kind) bool {
	switch {
	case hasForeignTag(node):
		d.fail(node, at, "a value that starts with ! is a YAML tag, and this one is not supported; %s", quoteHint)
	case isNull(node):
		d.fail(node, at, "needs %s, but is empty", kindNames[kind])
	case node.Kind != kind && kind == yaml.ScalarNode:
		d.fail(node, at, "needs a single value, not %s; %s", kindNames[node.Kind], quoteHint)
	case node.Kind != kind:
		d.fail(node, at, "needs %s, not %s", kindNames[kind], kindNames[node.Kind])
	default:
		return true
	}
	return false
}

func hasForeignTag(node *yaml.Node) bool {
	switch node.ShortTag() {
	case "!!str", "!!int", "!!float", "!!bool", "!!null", "!!timestamp", "!!map", "!!seq", "!!merge":
		return false
	}
	return true
}

func (d *decoder) message(node *yaml.Node, at location, into protoreflect.Message) {
	decoded := d.wellKnown(node, at, into)
	if decoded {
		return
	}
	if !d.expect(node, at, yaml.MappingNode) {
		return
	}
	fields := into.Descriptor().Fields()
	identity := func(key string) string {
		if field := lookUp(fields, key); field != nil {
			return string(field.Name())
		}
		return key
	}
	chosen := map[protoreflect.OneofDescriptor]string{}
	afterSecret := false
	for _, entry := range d.entries(node, at, identity) {
		field := lookUp(fields, entry.key.Value)
		if field == nil && len(d.problems) >= maxProblems {
			// This problem is only counted, and guessing what the key should have been is slow.
			d.fail(entry.key, at, "unknown key")
			continue
		}
		if field == nil {
			// YAML reads the b in {password: a,b} as a key. It is probably the rest of the password, so it must not be shown.
			split := afterSecret && node.Style&yaml.FlowStyle != 0 && entry.key.Style == 0
			d.fail(entry.key, at, "%s", unknownKey(entry.key.Value, fields, at.secret || split))
			continue
		}
		afterSecret = isSecret(field)
		inner := at.field(field, entry.key.Value)
		if entry.key.Value != field.JSONName() {
			d.spellings[inner.path] = inner.written
		}
		d.lines[inner.path] = entry.key.Line
		if isNull(entry.value) && !takesNull(field) {
			d.checkUnset(entry, inner)
			continue
		}
		if oneof := field.ContainingOneof(); oneof != nil {
			if other, taken := chosen[oneof]; taken {
				d.fail(entry.key, at, "%q and %q cannot both be set", other, entry.key.Value)
			}
			chosen[oneof] = entry.key.Value
		}
		d.field(entry.value, inner, field, into)
	}
}

// checkUnset refuses a null that was probably meant as text, as in `text: #cloud-config` or `password: &x`.
func (d *decoder) checkUnset(entry entry, at location) {
	deliberate := entry.value.Style&yaml.TaggedStyle != 0
	if !deliberate && (at.secret || entry.value.Anchor != "") {
		d.fail(entry.key, at, "has no value: YAML reads null, ~ and words that start with # or & as nothing; %s", quoteHint)
	}
}

func (d *decoder) field(node *yaml.Node, at location, field protoreflect.FieldDescriptor, into protoreflect.Message) {
	switch {
	case field.IsMap():
		d.mapField(node, at, field, into.Mutable(field).Map())
	case field.IsList():
		d.list(node, at, field, into.Mutable(field).List())
	case field.Message() != nil:
		d.message(node, at, into.Mutable(field).Message())
	default:
		if value, ok := d.scalar(node, at, field); ok {
			into.Set(field, value)
		}
	}
}

func (d *decoder) list(node *yaml.Node, at location, field protoreflect.FieldDescriptor, into protoreflect.List) {
	if !d.expect(node, at, yaml.SequenceNode) {
		return
	}
	for i, item := range node.Content {
		inner := at.item(strconv.Itoa(i))
		d.lines[inner.path] = item.Line
		if field.Message() != nil {
			d.message(resolve(item), inner, into.AppendMutable().Message())
		} else if value, ok := d.scalar(resolve(item), inner, field); ok {
			into.Append(value)
		}
	}
}

func (d *decoder) mapField(node *yaml.Node, at location, field protoreflect.FieldDescriptor, into protoreflect.Map) {
	if !d.expect(node, at, yaml.MappingNode) {
		return
	}
	identity := func(text string) string {
		if key, err := parseScalar(text, field.MapKey()); err == nil {
			return key.String()
		}
		return text
	}
	for _, entry := range d.entries(node, at, identity) {
		key, err := parseScalar(entry.key.Value, field.MapKey())
		if err != nil {
			d.fail(entry.key, at, "bad key: %v", err)
			continue
		}
		subscript := key.String()
		if field.MapKey().Kind() == protoreflect.StringKind {
			subscript = strconv.Quote(subscript)
		}
		inner := at.item(subscript)
		d.lines[inner.path] = entry.key.Line
		if field.MapValue().Message() != nil {
			d.message(entry.value, inner, into.Mutable(key.MapKey()).Message())
		} else if value, ok := d.scalar(entry.value, inner, field.MapValue()); ok {
			into.Set(key.MapKey(), value)
		}
	}
}

func (d *decoder) scalar(node *yaml.Node, at location, field protoreflect.FieldDescriptor) (protoreflect.Value, bool) {
	if !d.expect(node, at, yaml.ScalarNode) {
		return protoreflect.Value{}, false
	}
	value, err := parseScalar(node.Value, field)
	if err != nil {
		d.fail(node, at, "%v", err)
	}
	return value, err == nil
}
