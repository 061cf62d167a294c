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

// wellKnown decodes protobuf's well-known types, which have their own JSON forms. It reports whether into is one of them.
func (d *decoder) wellKnown(node *yaml.Node, at location, into protoreflect.Message) bool {
	var decoded proto.Message
	switch into.Descriptor().FullName() {
	case "google.protobuf.Duration":
		decoded = d.duration(node, at)
	case "google.protobuf.Timestamp":
		decoded = d.timestamp(node, at)
	case "google.protobuf.Struct":
		decoded = d.structValue(node, at)
	case "google.protobuf.ListValue":
		decoded = d.listValue(node, at)
	case "google.protobuf.Value":
		decoded = d.anyValue(node, at)
	default:
		return false
	}
	proto.Merge(into.Interface(), decoded)
	return true
}

// takesNull reports whether the field can hold null as a value. For any other field, null means unset.
func takesNull(field protoreflect.FieldDescriptor) bool {
	return !field.IsList() && field.Message() != nil && field.Message().FullName() == "google.protobuf.Value"
}

func (d *decoder) duration(node *yaml.Node, at location) *durationpb.Duration {
	duration, err := time.ParseDuration(node.Value)
	isScalar := d.expect(node, at, yaml.ScalarNode)
	if isScalar && err != nil {
		d.fail(node, at, "needs a duration with its unit, such as 90s or 2m")
	}
	return durationpb.New(duration)
}

func (d *decoder) timestamp(node *yaml.Node, at location) *timestamppb.Timestamp {
	text := []byte(node.Value)
	if date := len(time.DateOnly); len(text) > date && text[date] == ' ' {
		text[date] = 'T'
	}
	moment, err := time.Parse(time.RFC3339Nano, string(text))
	stamp := timestamppb.New(moment)
	isScalar := d.expect(node, at, yaml.ScalarNode)
	if isScalar && (err != nil || !stamp.IsValid()) {
		d.fail(node, at, "needs a time with its zone, such as 2030-01-31T12:00:00Z")
	}
	return stamp
}

func (d *decoder) structValue(node *yaml.Node, at location) *structpb.Struct {
	fields := map[string]*structpb.Value{}
	if d.expect(node, at, yaml.MappingNode) {
		for _, entry := range d.entries(node, at, func(key string) string { return key }) {
			fields[entry.key.Value] = d.anyValue(entry.value, at)
		}
	}
	return &structpb.Struct{Fields: fields}
}

func (d *decoder) listValue(node *yaml.Node, at location) *structpb.ListValue {
	list := &structpb.ListValue{}
	if d.expect(node, at, yaml.SequenceNode) {
		for _, item := range node.Content {
			list.Values = append(list.Values, d.anyValue(resolve(item), at))
		}
	}
	return list
}

var leadingZero = regexp.MustCompile(`^[-+]?0[0-9]`)

// anyValue decodes a google.protobuf.Value. That has no schema, so its type is the one that YAML infers.
func (d *decoder) anyValue(node *yaml.Node, at location) *structpb.Value {
	switch {
	case node.Kind == yaml.MappingNode:
		return structpb.NewStructValue(d.structValue(node, at))
	case node.Kind == yaml.SequenceNode:
		return structpb.NewListValue(d.listValue(node, at))
	case isNull(node) || !d.expect(node, at, yaml.ScalarNode):
		return structpb.NewNullValue()
	}
	switch node.ShortTag() {
	case "!!bool":
		var value bool
		if err := node.Decode(&value); err != nil {
			d.fail(node, at, "needs true or false")
		}
		return structpb.NewBoolValue(value)
	case "!!int", "!!float":
		var value float64
		if leadingZero.MatchString(node.Value) {
			d.fail(node, at, "a number with a leading zero could be octal or decimal: drop the zero or, %s", quoteHint)
		} else if err := node.Decode(&value); err != nil || math.IsNaN(value) || math.Abs(value) >= 1<<53 {
			d.fail(node, at, "the number cannot be kept exactly; %s", quoteHint)
		}
		return structpb.NewNumberValue(value)
	default:
		return structpb.NewStringValue(node.Value)
	}
}
