package workertest

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// Leaves returns the fields that hold values, such as "OCIVnic.subnet", of message types and of Lathe's types in them.
func Leaves(roots ...proto.Message) []string {
	var names []string
	var add func(protoreflect.MessageDescriptor)
	add = func(message protoreflect.MessageDescriptor) {
		for i := range message.Fields().Len() {
			field := message.Fields().Get(i)
			if inner := field.Message(); inner != nil && !field.IsMap() && inner.ParentFile().Package() == "lathe.v1" {
				add(inner)
			} else {
				names = append(names, shortName(field))
			}
		}
	}
	for _, root := range roots {
		add(root.ProtoReflect().Descriptor())
	}
	return slices.Compact(slices.Sorted(slices.Values(names)))
}

// FieldsAt returns the fields, named as in Leaves, that an error's paths lead to. Each path starts with "spec.", which
// stands for root.
func FieldsAt(t testing.TB, root proto.Message, problems map[string]string) (names []string) {
	t.Helper()
	for path := range problems {
		// A map's key, which may hold dots, ends a path.
		path, _, _ = strings.Cut(path, `["`)
		message := root.ProtoReflect().Descriptor()
		var field protoreflect.FieldDescriptor
		for step := range strings.SplitSeq(strings.TrimPrefix(path, "spec."), ".") {
			name, _, _ := strings.Cut(step, "[")
			field = message.Fields().ByName(protoreflect.Name(name))
			require.NotNil(t, field, path)
			message = field.Message()
		}
		names = append(names, shortName(field))
	}
	return names
}

// Qualify lists the fields of several messages as in Leaves. It takes each message's field names, separated by spaces.
func Qualify(fields map[string]string) (names []string) {
	for message, list := range fields {
		for _, name := range strings.Fields(list) {
			names = append(names, message+"."+name)
		}
	}
	return names
}

func shortName(field protoreflect.FieldDescriptor) string {
	return strings.TrimPrefix(string(field.FullName()), "lathe.v1.")
}
