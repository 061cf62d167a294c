package kubevirt

import (
	"encoding/json"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	virt "kubevirt.io/api/core/v1"

	"github.com/cluster-api-lathe/lathe/server/internal/config/configpb"
)

// jsonFields returns the fields of a struct by their JSON names, or nil for a type that JSON has as a plain value.
func jsonFields(kind reflect.Type) map[string]reflect.Type {
	for kind.Kind() == reflect.Pointer || kind.Kind() == reflect.Slice {
		kind = kind.Elem()
	}
	if kind.Kind() == reflect.Map {
		return map[string]reflect.Type{"<any key>": kind.Elem()}
	}
	if kind.Kind() != reflect.Struct || kind.Implements(reflect.TypeFor[json.Marshaler]()) {
		return nil
	}
	fields := map[string]reflect.Type{}
	for field := range kind.Fields() {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		if name != "" {
			fields[name] = field.Type
			continue
		}
		for inner, innerKind := range jsonFields(field.Type) {
			fields[inner] = innerKind
		}
	}
	return fields
}

func TestEveryFieldOfKubeVirtIsClassified(t *testing.T) {
	// CDI has this from a later version than the one that KubeVirt's types use.
	const newerThanTheTypes = "spec.dataVolumeTemplates.spec.serviceAccountName"
	allow := (&configpb.Allow{}).ProtoReflect().Descriptor().Fields()

	var compare func(path string, kind reflect.Type, known knownField)
	compare = func(path string, kind reflect.Type, known knownField) {
		switch known.class {
		case classObject, classHarmless:
		case classClaim, classSnapshot, classSource, classResources:
			return
		default:
			list := allow.ByJSONName(string(known.class))
			if assert.NotNil(t, list, "%s has an unknown class", path) {
				assert.Contains(t, Driver.Named, string(list.Name()), path)
			}
			return
		}
		fields := jsonFields(kind)
		for name, inner := range fields {
			field, classified := known.fields[name]
			// The rest of an object's metadata is of no use in a template, and Strict refuses it.
			if !classified && kind == reflect.TypeFor[metav1.ObjectMeta]() {
				continue
			}
			if assert.True(t, classified, "fields.yaml lacks %s.%s", path, name) {
				compare(path+"."+name, inner, field)
			}
		}
		for name := range known.fields {
			if path+"."+name != newerThanTheTypes {
				assert.Contains(t, fields, name, "%s has no such field", path)
			}
		}
	}
	compare("spec", reflect.TypeFor[virt.VirtualMachineSpec](), knownTemplate().fields["spec"])
}

func TestEveryPartsNameIsRecognized(t *testing.T) {
	for length := 1; length <= 63; length++ {
		b := &builder{}
		b.req.Marks.Name = strings.Repeat("n", length)
		for _, part := range []string{b.nameFor("bootstrap", "abcd2345"), b.nameFor("root", "abcd23450"), b.nameFor("a.b", "abcd2345255")} {
			assert.Regexp(t, generatedName, part)
			selector := possibleMachines(part)
			names := strings.FieldsFunc(selector, func(r rune) bool { return strings.ContainsRune("(,)", r) })
			assert.True(t, selector == machineLabel || slices.Contains(names, b.req.Marks.Name), "%s misses the machine of %s", selector, part)
		}
	}
}
