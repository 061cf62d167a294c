package protofile

import (
	"math"
	"regexp"
	"time"

	"go.yaml.in/yaml/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/structpb"
	"google.golang.org/protobuf/types/known/timestamppb"
)

// wellKnown decodes the messages that have a spelling of their own, and reports whether into is one.
func (d *decoder) wellKnown(node *yaml.Node, at place, into protoreflect.Message) bool {
	var decoded proto.Message
	switch into.Descriptor().FullName() {
	case "google.protobuf.Duration":
		decoded = d.duration(node, at)
	case "google.protobuf.Timestamp":
		decoded = d.timestamp(node, at)
	case "google.protobuf.Struct":
		decoded = d.freeStruct(node, at)
	case "google.protobuf.ListValue":
		decoded = d.freeList(node, at)
	case "google.protobuf.Value":
		decoded = d.freeValue(node, at)
	default:
		return false
	}
	proto.Merge(into.Interface(), decoded)
	return true
}

// takesNull reports whether null is a value of the field, and not the lack of one.
func takesNull(field protoreflect.FieldDescriptor) bool {
	return !field.IsList() && field.Message() != nil && field.Message().FullName() == "google.protobuf.Value"
}

func (d *decoder) duration(node *yaml.Node, at place) *durationpb.Duration {
	duration, err := time.ParseDuration(node.Value)
	if d.expect(node, at, yaml.ScalarNode) && err != nil {
		d.fail(node, at, "needs a duration with its unit, such as 90s or 2m")
	}
	return durationpb.New(duration)
}

func (d *decoder) timestamp(node *yaml.Node, at place) *timestamppb.Timestamp {
	text := []byte(node.Value)
	if date := len(time.DateOnly); len(text) > date && text[date] == ' ' {
		text[date] = 'T'
	}
	moment, err := time.Parse(time.RFC3339Nano, string(text))
	stamp := timestamppb.New(moment)
	if d.expect(node, at, yaml.ScalarNode) && (err != nil || !stamp.IsValid()) {
		d.fail(node, at, "needs a time with its zone, such as 2030-01-31T12:00:00Z")
	}
	return stamp
}

func (d *decoder) freeStruct(node *yaml.Node, at place) *structpb.Struct {
	fields := map[string]*structpb.Value{}
	if d.expect(node, at, yaml.MappingNode) {
		for _, entry := range d.entries(node, at, func(key string) string { return key }) {
			fields[entry.key.Value] = d.freeValue(entry.value, at)
		}
	}
	return &structpb.Struct{Fields: fields}
}

func (d *decoder) freeList(node *yaml.Node, at place) *structpb.ListValue {
	list := &structpb.ListValue{}
	if d.expect(node, at, yaml.SequenceNode) {
		for _, item := range node.Content {
			list.Values = append(list.Values, d.freeValue(resolve(item), at))
		}
	}
	return list
}

var leadingZero = regexp.MustCompile(`^[-+]?0[0-9]`)

// freeValue decodes a value that has no schema, so YAML's own idea of its type is all there is.
func (d *decoder) freeValue(node *yaml.Node, at place) *structpb.Value {
	switch {
	case node.Kind == yaml.MappingNode:
		return structpb.NewStructValue(d.freeStruct(node, at))
	case node.Kind == yaml.SequenceNode:
		return structpb.NewListValue(d.freeList(node, at))
	case isNull(node) || !d.expect(node, at, yaml.ScalarNode):
		return structpb.NewNullValue()
	}
	switch node.ShortTag() {
	case "!!bool":
		var value bool
		if node.Decode(&value) != nil {
			d.fail(node, at, "needs true or false")
		}
		return structpb.NewBoolValue(value)
	case "!!int", "!!float":
		var value float64
		if leadingZero.MatchString(node.Value) {
			d.fail(node, at, "a number with a leading zero could be octal or decimal: drop the zero or, %s", quoteHint)
		} else if node.Decode(&value) != nil || math.IsNaN(value) || math.Abs(value) >= 1<<53 {
			d.fail(node, at, "the number cannot be kept exactly; %s", quoteHint)
		}
		return structpb.NewNumberValue(value)
	default:
		return structpb.NewStringValue(node.Value)
	}
}
