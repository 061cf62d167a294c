package protofile

import (
	"encoding/base64"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"

	"google.golang.org/protobuf/reflect/protoreflect"
)

// parseScalar reads text as the field's type, whatever type YAML would have guessed. Its errors do not
// quote the text.
func parseScalar(text string, field protoreflect.FieldDescriptor) (protoreflect.Value, error) {
	switch field.Kind() {
	case protoreflect.StringKind:
		return protoreflect.ValueOfString(text), nil
	case protoreflect.BytesKind:
		return parseBytes(text)
	case protoreflect.BoolKind:
		return parseBool(text)
	case protoreflect.EnumKind:
		return parseEnum(text, field.Enum().Values())
	case protoreflect.Int32Kind, protoreflect.Sint32Kind, protoreflect.Sfixed32Kind:
		n, err := parseInteger(text, strconv.ParseInt, 32)
		return protoreflect.ValueOfInt32(int32(n)), err
	case protoreflect.Int64Kind, protoreflect.Sint64Kind, protoreflect.Sfixed64Kind:
		n, err := parseInteger(text, strconv.ParseInt, 64)
		return protoreflect.ValueOfInt64(n), err
	case protoreflect.Uint32Kind, protoreflect.Fixed32Kind:
		n, err := parseInteger(text, strconv.ParseUint, 32)
		return protoreflect.ValueOfUint32(uint32(n)), err
	case protoreflect.Uint64Kind, protoreflect.Fixed64Kind:
		n, err := parseInteger(text, strconv.ParseUint, 64)
		return protoreflect.ValueOfUint64(n), err
	case protoreflect.FloatKind:
		f, err := parseFloat(text, 32)
		return protoreflect.ValueOfFloat32(float32(f)), err
	default:
		f, err := parseFloat(text, 64)
		return protoreflect.ValueOfFloat64(f), err
	}
}

// parseInteger reads decimal, in which leading zeros mean nothing, or hexadecimal after 0x.
func parseInteger[T int64 | uint64](text string, parse func(string, int, int) (T, error), bits int) (T, error) {
	base := 10
	if digits, ok := strings.CutPrefix(strings.ToLower(text), "0x"); ok && !strings.ContainsAny(digits, "+-") {
		text = digits
		base = 16
	}
	n, err := parse(text, base, bits)
	switch {
	case errors.Is(err, strconv.ErrRange):
		return 0, fmt.Errorf("the number does not fit in %d bits", bits)
	case err != nil:
		return 0, errors.New("needs a whole number such as 4096 or 0x10de, without units or separators")
	}
	return n, nil
}

func parseFloat(text string, bits int) (float64, error) {
	f, err := strconv.ParseFloat(text, bits)
	if err != nil || math.IsNaN(f) || math.IsInf(f, 0) {
		return 0, errors.New("needs a number such as 50 or 0.5")
	}
	return f, nil
}

func parseBool(text string) (protoreflect.Value, error) {
	switch strings.ToLower(text) {
	case "true", "yes", "on":
		return protoreflect.ValueOfBool(true), nil
	case "false", "no", "off":
		return protoreflect.ValueOfBool(false), nil
	}
	return protoreflect.Value{}, errors.New("needs true or false")
}

// parseBytes reads base64 of either alphabet, padded or not, on any number of lines.
func parseBytes(text string) (protoreflect.Value, error) {
	encoding := base64.RawStdEncoding
	if strings.ContainsAny(text, "-_") {
		encoding = base64.RawURLEncoding
	}
	data, err := encoding.DecodeString(strings.TrimRight(text, "=\r\n"))
	if err != nil {
		return protoreflect.Value{}, errors.New("needs base64")
	}
	return protoreflect.ValueOfBytes(data), nil
}

func parseEnum(text string, values protoreflect.EnumValueDescriptors) (protoreflect.Value, error) {
	names := make([]string, values.Len())
	for i := range names {
		value := values.Get(i)
		names[i] = string(value.Name())
		if text == names[i] || text == strconv.Itoa(int(value.Number())) {
			return protoreflect.ValueOfEnum(value.Number()), nil
		}
	}
	return protoreflect.Value{}, fmt.Errorf("needs one of: %s", strings.Join(names, ", "))
}
