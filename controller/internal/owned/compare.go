package owned

import (
	"maps"
	"reflect"
	"slices"
	"strings"
)

// differences returns the paths, below a prefix, of the fields in which live lacks what is wanted. What others add,
// such as defaults, is no difference. A list counts as one field.
func differences(prefix string, live, wanted any) (paths []string) {
	wantedFields, isObject := wanted.(map[string]any)
	if !isObject {
		if contains(live, wanted) {
			return nil
		}
		return []string{strings.TrimPrefix(prefix, ".")}
	}
	liveFields, _ := live.(map[string]any)
	for _, key := range slices.Sorted(maps.Keys(wantedFields)) {
		paths = append(paths, differences(prefix+"."+key, liveFields[key], wantedFields[key])...)
	}
	return paths
}

// contains is true if live has all that is wanted. What others add, such as defaults, is no difference.
func contains(live, wanted any) bool {
	switch wanted := wanted.(type) {
	case map[string]any:
		fields, _ := live.(map[string]any)
		for key, value := range wanted {
			if !contains(fields[key], value) {
				return false
			}
		}
		return true
	case []any:
		items, _ := live.([]any)
		return slices.EqualFunc(items, wanted, contains)
	}
	if live == nil {
		// The API server may leave out a field that has its zero value.
		return wanted == nil || reflect.ValueOf(wanted).IsZero()
	}
	return reflect.DeepEqual(live, wanted)
}
