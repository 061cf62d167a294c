package rpc

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"buf.build/gen/go/bufbuild/protovalidate/protocolbuffers/go/buf/validate"
	"buf.build/go/protovalidate"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/cluster-api-lathe/lathe/internal/version"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

// strictValidator applies the proto's rules, and refuses the fields of a later release, which would
// otherwise be accepted and ignored.
type strictValidator struct{}

func (strictValidator) Validate(message proto.Message, options ...protovalidate.ValidationOption) error {
	if message.ProtoReflect().Descriptor().ParentFile().Package() != lathev1.File_lathe_v1_machine_proto.Package() {
		return nil
	}
	err := protovalidate.Validate(message, options...)
	violations := unknownFields(message.ProtoReflect(), "")
	if invalid, ok := errors.AsType[*protovalidate.ValidationError](err); ok {
		violations = append(violations, invalid.Violations...)
	} else if err != nil {
		return err
	}
	if len(violations) == 0 {
		return nil
	}
	return &protovalidate.ValidationError{Violations: violations}
}

// unknownFields returns violations for the unknown fields in a message, at any depth. Each is named by its field
// number, as in "spec.vsphere.99". prefix is empty or ends in a dot.
func unknownFields(message protoreflect.Message, prefix string) []*protovalidate.Violation {
	var found []*protovalidate.Violation
	var numbers []protowire.Number
	// The first few say enough, and a request could hold a million.
	for rest := message.GetUnknown(); len(rest) > 0 && len(numbers) < 8; {
		number, _, size := protowire.ConsumeField(rest)
		if size < 0 {
			break
		}
		rest = rest[size:]
		if !slices.Contains(numbers, number) {
			numbers = append(numbers, number)
			found = append(found, unknownField(fmt.Sprint(prefix, number)))
		}
	}
	for field, value := range message.Range {
		path := prefix + string(field.Name())
		switch {
		case field.IsMap() && field.MapValue().Message() != nil:
			for key, item := range value.Map().Range {
				found = append(found, unknownFields(item.Message(), fmt.Sprintf("%s[%q].", path, key.String()))...)
			}
		case field.IsMap() || field.Message() == nil:
		case field.IsList():
			for i := range value.List().Len() {
				found = append(found, unknownFields(value.List().Get(i).Message(), fmt.Sprintf("%s[%d].", path, i))...)
			}
		default:
			found = append(found, unknownFields(value.Message(), path+".")...)
		}
	}
	return found
}

func unknownField(path string) *protovalidate.Violation {
	return &protovalidate.Violation{Proto: &validate.Violation{
		Field:   &validate.FieldPath{Elements: []*validate.FieldPathElement{{FieldName: &path}}},
		Message: new("this worker, version " + version.String() + ", knows no field of that number; upgrade it"),
	}}
}

// oneofChoices has the members of each required oneof, by its path in a request.
var oneofChoices = map[string]string{
	"spec.backend":        members(&lathev1.MachineSpec{}),
	"inline_site.backend": members(&lathev1.InlineSite{}),
}

func members(message proto.Message) string {
	fields := message.ProtoReflect().Descriptor().Oneofs().Get(0).Fields()
	names := make([]string, fields.Len())
	for i := range names {
		names[i] = string(fields.Get(i).Name())
	}
	return strings.Join(names, ", ")
}
