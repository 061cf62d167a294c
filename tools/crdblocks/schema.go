package main

import (
	"cmp"
	"encoding/json"
	"log"
	"strings"

	"buf.build/gen/go/bufbuild/protovalidate/protocolbuffers/go/buf/validate"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/descriptorpb"
	apiextensions "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
)

func commentOf(field protoreflect.FieldDescriptor) string {
	return strings.Join(strings.Fields(field.ParentFile().SourceLocations().ByDescriptor(field).LeadingComments), " ")
}

func rulesOf(field protoreflect.FieldDescriptor) *validate.FieldRules {
	return proto.GetExtension(field.Options(), validate.E_Field).(*validate.FieldRules)
}

func messageSchema(message protoreflect.MessageDescriptor) schema {
	switch message.FullName() {
	case "google.protobuf.Struct":
		return schema{Type: "object", XPreserveUnknownFields: new(true)}
	case "google.protobuf.Duration":
		return schema{Type: "string", Pattern: `^[0-9]{1,9}(\.[0-9]{1,9})?s$`}
	}
	s := schema{Type: "object", Properties: map[string]schema{}}
	// A site's fields may come from its Secret, so the CRD requires none of them. Secret fields may come only from there.
	site := strings.HasSuffix(string(message.Name()), "Site")
	for i := range message.Fields().Len() {
		field := message.Fields().Get(i)
		isSecret := field.Options().(*descriptorpb.FieldOptions).GetDebugRedact()
		isConfigOnly := strings.Contains(commentOf(field), "refused in an inline site")
		if isSecret || isConfigOnly {
			continue
		}
		s.Properties[field.JSONName()] = fieldSchema(field)
		if rulesOf(field).GetRequired() && !site {
			s.Required = append(s.Required, field.JSONName())
		}
	}
	return s
}

func fieldSchema(field protoreflect.FieldDescriptor) (s schema) {
	rules := rulesOf(field)
	switch {
	case field.IsMap():
		values := valueSchema(field.MapValue(), rules.GetMap().GetValues())
		s = schema{
			Type:                 "object",
			MaxProperties:        limit(rules.GetMap().GetMaxPairs()),
			AdditionalProperties: &apiextensions.JSONSchemaPropsOrBool{Allows: true, Schema: &values},
		}
	case field.IsList():
		items := valueSchema(field, rules.GetRepeated().GetItems())
		s = schema{
			Type:      "array",
			MaxItems:  limit(rules.GetRepeated().GetMaxItems()),
			XListType: new("atomic"),
			Items:     &apiextensions.JSONSchemaPropsOrArray{Schema: &items},
		}
	default:
		s = valueSchema(field, rules)
	}
	s.Description = commentOf(field)
	return s
}

// valueSchema returns the schema of one value, with those protovalidate rules that OpenAPI can express. The worker still
// checks all of the rules.
func valueSchema(field protoreflect.FieldDescriptor, rules *validate.FieldRules) schema {
	switch field.Kind() {
	case protoreflect.MessageKind:
		return messageSchema(field.Message())
	case protoreflect.BoolKind:
		return schema{Type: "boolean"}
	case protoreflect.Int32Kind:
		s := schema{Type: "integer", Format: "int32"}
		if rules.GetInt32().HasGte() {
			s.Minimum = new(float64(rules.GetInt32().GetGte()))
		}
		if rules.GetInt32().HasLte() {
			s.Maximum = new(float64(rules.GetInt32().GetLte()))
		}
		return s
	case protoreflect.StringKind:
		text := rules.GetString()
		s := schema{
			Type:      "string",
			Pattern:   text.GetPattern(),
			MinLength: limit(text.GetMinLen()),
			MaxLength: limit(cmp.Or(text.GetMaxLen(), text.GetMaxBytes())),
		}
		for _, choice := range text.GetIn() {
			s.Enum = append(s.Enum, apiextensions.JSON{Raw: must(json.Marshal(choice))})
		}
		return s
	}
	log.Fatalf("%s: a spec cannot have a field of kind %s", field.FullName(), field.Kind())
	return schema{}
}

func limit(value uint64) *int64 {
	if value == 0 {
		return nil
	}
	return new(int64(value))
}
