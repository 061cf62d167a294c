package kubevirt

import (
	"fmt"

	"github.com/cluster-api-lathe/lathe/server/internal/fault"
)

// tree is an object in a user's template, which may have fields that no Go type here knows. A value of the wrong
// type reads as absent, and is left for the cluster to refuse.
type tree struct {
	fields map[string]any
	path   string
	bad    *fault.Fields
}

func (t tree) pathTo(key string) string {
	if t.path == "" {
		return key
	}
	return t.path + "." + key
}

func (t tree) refuse(key, format string, args ...any) { t.bad.Add(t.pathTo(key), format, args...) }

func (t tree) has(key string) bool { return t.fields[key] != nil }

func (t tree) text(key string) string {
	text, _ := t.fields[key].(string)
	return text
}

// at returns the object along a path of keys. It has no fields if there is none.
func (t tree) at(keys ...string) tree {
	for _, key := range keys {
		fields, _ := t.fields[key].(map[string]any)
		t = tree{fields: fields, path: t.pathTo(key), bad: t.bad}
	}
	return t
}

// ensure is like at, but creates the objects that are missing, so that the result can be written to.
func (t tree) ensure(keys ...string) tree {
	for _, key := range keys {
		if t.at(key).fields == nil {
			if t.has(key) {
				t.refuse(key, "must be an object")
			}
			t.fields[key] = map[string]any{}
		}
		t = t.at(key)
	}
	return t
}

// items returns the objects in a list.
func (t tree) items(key string) []tree {
	list, _ := t.fields[key].([]any)
	var items []tree
	for i, item := range list {
		if fields, ok := item.(map[string]any); ok {
			items = append(items, tree{fields: fields, path: fmt.Sprintf("%s[%d]", t.pathTo(key), i), bad: t.bad})
		}
	}
	return items
}

// objects returns the object that a field holds, or the objects in its list.
func (t tree) objects(key string) []tree {
	if object := t.at(key); object.fields != nil {
		return []tree{object}
	}
	return t.items(key)
}

// text is a string in a template.
type text struct{ value, path string }

// texts returns the string that a field holds, or the strings in its list. It leaves out empty ones.
func (t tree) texts(key string) []text {
	if value := t.text(key); value != "" {
		return []text{{value: value, path: t.pathTo(key)}}
	}
	list, _ := t.fields[key].([]any)
	var texts []text
	for i, item := range list {
		if value, _ := item.(string); value != "" {
			texts = append(texts, text{value: value, path: fmt.Sprintf("%s[%d]", t.pathTo(key), i)})
		}
	}
	return texts
}

// isOn reports whether a field asks for anything. An empty object does, as in `downwardMetrics: {}`.
func (t tree) isOn(key string) bool {
	switch value := t.fields[key].(type) {
	case bool:
		return value
	case string:
		return value != ""
	case []any:
		return len(value) > 0
	default:
		return value != nil
	}
}

func (t tree) add(key string, item map[string]any) {
	list, ok := t.fields[key].([]any)
	if !ok && t.has(key) {
		t.refuse(key, "must be a list")
	}
	t.fields[key] = append(list, item)
}
