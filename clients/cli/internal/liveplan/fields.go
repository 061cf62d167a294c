package liveplan

import (
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"regexp"
	"slices"

	kubejson "k8s.io/apimachinery/pkg/util/json"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/internal/plan"
)

// FieldChange is a field that an edit adds, removes or changes. Old and New are JSON, and absent where the field is.
type FieldChange struct {
	// Path is as in the plan's file, with a worker group by its name: spec.workers[general].replicas.
	Path string          `json:"path"`
	Old  json.RawMessage `json:"old,omitempty"`
	New  json.RawMessage `json:"new,omitempty"`
}

// hidden stands for a value that is not shown.
var hidden = json.RawMessage(`"(hidden)"`)

// changedSpecFields hides the values of a plan that has a mistake, since that may be a password or a key in the wrong
// place, and diffs end up in logs.
func changedSpecFields(before, after *infrav1.LatheClusterPlan) ([]FieldChange, error) {
	changes, err := changedFields("spec", before.Spec, after.Spec)
	hideOld := len(plan.Render(before, nil).Findings) > 0
	hideNew := len(plan.Render(after, nil).Findings) > 0
	for i, change := range changes {
		if hideOld && change.Old != nil {
			changes[i].Old = hidden
		}
		if hideNew && change.New != nil {
			changes[i].New = hidden
		}
	}
	return changes, err
}

// changedFields compares two values by their JSON form. path is the name of the values as a whole.
func changedFields[T any](path string, before, after T) ([]FieldChange, error) {
	var trees [2]any
	for i, value := range []T{before, after} {
		text, err := json.Marshal(value)
		if err != nil {
			return nil, err
		}
		if err := kubejson.Unmarshal(text, &trees[i]); err != nil {
			return nil, err
		}
	}
	return compare(path, trees[0], trees[1]), nil
}

// compare returns the smallest parts of two JSON values that differ. nil stands for an absent field.
func compare(path string, before, after any) (changes []FieldChange) {
	if reflect.DeepEqual(before, after) {
		return nil
	}
	if path == "spec.workers" {
		return compareMaps(groupsByName(before), groupsByName(after), func(name string) string { return path + "[" + name + "]" })
	}
	oldFields, wasMap := before.(map[string]any)
	newFields, isMap := after.(map[string]any)
	if wasMap && isMap {
		return compareMaps(oldFields, newFields, func(key string) string { return fieldPath(path, key) })
	}
	oldItems, wasList := before.([]any)
	newItems, isList := after.([]any)
	if wasList && isList && len(oldItems) == len(newItems) {
		for i := range oldItems {
			changes = append(changes, compare(fmt.Sprintf("%s[%d]", path, i), oldItems[i], newItems[i])...)
		}
		return changes
	}
	return []FieldChange{{Path: path, Old: encode(before), New: encode(after)}}
}

func compareMaps(before, after map[string]any, pathOf func(key string) string) (changes []FieldChange) {
	both := maps.Clone(before)
	maps.Copy(both, after)
	for _, key := range slices.Sorted(maps.Keys(both)) {
		changes = append(changes, compare(pathOf(key), before[key], after[key])...)
	}
	return changes
}

// groupsByName lets worker groups be compared by name, since their order means nothing.
func groupsByName(list any) map[string]any {
	groups := map[string]any{}
	items, _ := list.([]any)
	for _, item := range items {
		fields, _ := item.(map[string]any)
		name, _ := fields["name"].(string)
		groups[name] = item
	}
	return groups
}

var plainKey = regexp.MustCompile(`^[-_a-zA-Z0-9]+$`)

// fieldPath quotes a key that could pass for several, such as a version or a label.
func fieldPath(path, key string) string {
	switch {
	case !plainKey.MatchString(key):
		return fmt.Sprintf("%s[%q]", path, key)
	case path == "":
		return key
	default:
		return path + "." + key
	}
}

func encode(value any) json.RawMessage {
	if value == nil {
		return nil
	}
	text, _ := json.Marshal(value) // It was read from JSON.
	return text
}
