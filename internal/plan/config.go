package plan

import (
	"encoding/json"
	"errors"
	"reflect"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	kubejson "k8s.io/apimachinery/pkg/util/json"
	strict "sigs.k8s.io/json"
)

// decodeStrictly reads a block that the CRD leaves unchecked. It reports each mistake, and whether there was none.
func (r renderer) decodeStrictly(field string, given *runtime.RawExtension, into any) bool {
	if given == nil {
		return true
	}
	problems, err := strict.UnmarshalStrict(given.Raw, into)
	mismatch, isMismatch := errors.AsType[*json.UnmarshalTypeError](err)
	if isMismatch && mismatch.Type.Kind() == reflect.String {
		r.addFinding(field+"."+mismatch.Field, "takes text, so put the value in quotes")
		return false
	}
	if err != nil {
		problems = append(problems, err)
	}
	for _, problem := range problems {
		r.addFinding(field, "%v", problem)
	}
	return len(problems) == 0
}

// readConfig checks a block that holds a Kubernetes config file of a kind, by decoding it into typed. It returns the
// fields as the user wrote them, without apiVersion and kind, or none if they have a mistake. Printing typed would add
// fields, and others after a library update, which would roll machines.
func (r renderer) readConfig(field string, given *runtime.RawExtension, kind schema.GroupVersionKind, typed any) map[string]any {
	isValid := r.decodeStrictly(field, given, typed)
	var fields map[string]any
	if given != nil && isValid {
		_ = kubejson.Unmarshal(given.Raw, &fields) // It has just been decoded.
	}
	if fields == nil {
		return map[string]any{}
	}
	for _, header := range [][2]string{{"apiVersion", kind.GroupVersion().String()}, {"kind", kind.Kind}} {
		name, wanted := header[0], header[1]
		if value, isSet := fields[name]; isSet && value != wanted {
			r.addFinding(field+"."+name, "must be %s, or be left out", wanted)
		}
		delete(fields, name)
	}
	text, _ := json.Marshal(fields) // It was read from JSON.
	if len(text) > maxJSONSize {
		r.addFinding(field, "takes %d bytes as JSON, and can take at most %d", len(text), maxJSONSize)
		return map[string]any{}
	}
	return fields
}
