package machines

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// specHash is stored on machines, so its result must never change. Protobuf's wire encoding may differ between library
// versions, so it hashes a canonical form instead: populated fields in number order, maps sorted by key, and strings
// prefixed with their length.
func specHash(spec proto.Message) string {
	sum := sha256.Sum256([]byte(canonicalMessage(spec.ProtoReflect())))
	return hex.EncodeToString(sum[:16])
}

func canonicalMessage(message protoreflect.Message) string {
	var fields []protoreflect.FieldDescriptor
	for field := range message.Range {
		fields = append(fields, field)
	}
	slices.SortFunc(fields, func(a, b protoreflect.FieldDescriptor) int { return cmp.Compare(a.Number(), b.Number()) })
	parts := make([]string, len(fields))
	for i, field := range fields {
		parts[i] = fmt.Sprintf("%d=%s", field.Number(), canonicalField(field, message.Get(field)))
	}
	return "{" + strings.Join(parts, ",") + "}"
}

func canonicalField(field protoreflect.FieldDescriptor, value protoreflect.Value) string {
	var parts []string
	switch {
	case field.IsMap():
		for key, item := range value.Map().Range {
			parts = append(parts, canonicalValue(field.MapKey(), key.Value())+"="+canonicalValue(field.MapValue(), item))
		}
		slices.Sort(parts)
	case field.IsList():
		for i := range value.List().Len() {
			parts = append(parts, canonicalValue(field, value.List().Get(i)))
		}
	default:
		return canonicalValue(field, value)
	}
	return "[" + strings.Join(parts, ",") + "]"
}

func canonicalValue(field protoreflect.FieldDescriptor, value protoreflect.Value) string {
	switch field.Kind() {
	case protoreflect.MessageKind, protoreflect.GroupKind:
		return canonicalMessage(value.Message())
	case protoreflect.StringKind:
		return strconv.Itoa(len(value.String())) + ":" + value.String()
	case protoreflect.BytesKind:
		return hex.EncodeToString(value.Bytes())
	case protoreflect.FloatKind, protoreflect.DoubleKind:
		return strconv.FormatUint(math.Float64bits(value.Float()), 16)
	default:
		return fmt.Sprint(value.Interface())
	}
}
