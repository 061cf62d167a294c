package workertest

import (
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/cluster-api-lathe/lathe/clients"
	"github.com/cluster-api-lathe/lathe/internal/protofile"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
	"github.com/cluster-api-lathe/lathe/server/internal/fault"
)

// Spec reads a spec from YAML.
func Spec(t testing.TB, text string) *lathev1.MachineSpec {
	t.Helper()
	return Read(t, text, &lathev1.MachineSpec{})
}

// Refused requires an error with a reason, and returns what it says of each field.
func Refused(t testing.TB, err error, reason fault.Reason) map[string]string {
	t.Helper()
	require.Equal(t, reason, clients.Reason(err), "%v", err)
	problems := map[string]string{}
	for _, field := range clients.BadFields(err) {
		problems[field.Path] = field.Problem
	}
	return problems
}

// Unused returns the fields of a message type, and of Lathe's types within it, that none of the examples sets.
func Unused[M proto.Message](examples ...M) []string {
	used := map[protoreflect.FullName]bool{}
	var mark func(protoreflect.Message)
	mark = func(message protoreflect.Message) {
		for field, value := range message.Range {
			used[field.FullName()] = true
			switch {
			case field.Message() == nil || field.IsMap():
			case field.IsList():
				for i := range value.List().Len() {
					mark(value.List().Get(i).Message())
				}
			default:
				mark(value.Message())
			}
		}
	}
	for _, example := range examples {
		mark(example.ProtoReflect())
	}
	var unused []string
	var check func(protoreflect.MessageDescriptor)
	check = func(message protoreflect.MessageDescriptor) {
		for i := range message.Fields().Len() {
			field := message.Fields().Get(i)
			if !used[field.FullName()] {
				unused = append(unused, string(field.FullName()))
			} else if inner := field.Message(); inner != nil && !field.IsMap() && inner.ParentFile().Package() == "lathe.v1" {
				check(inner)
			}
		}
	}
	check(examples[0].ProtoReflect().Descriptor())
	return unused
}

// Read reads any message from YAML.
func Read[M proto.Message](t testing.TB, text string, into M) M {
	t.Helper()
	_, err := protofile.Decode("text", []byte(text), into)
	require.NoError(t, err)
	return into
}
