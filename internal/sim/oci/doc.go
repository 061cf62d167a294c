package oci

import (
	"encoding/json"
	"fmt"
)

// Doc is a JSON object. The simulator shares no type with the SDK, so it sees exactly what was sent.
type Doc map[string]any

// Text returns a string or a number, or "" if the key is absent.
func (d Doc) Text(key string) string {
	switch value := d[key].(type) {
	case nil:
		return ""
	case string:
		return value
	default:
		return fmt.Sprint(value)
	}
}

func asDoc(value any) Doc {
	if doc, ok := value.(Doc); ok {
		return doc
	}
	doc, _ := value.(map[string]any)
	return doc
}

// At returns an inner object, or nil.
func (d Doc) At(key string) Doc { return asDoc(d[key]) }

func (d Doc) list(key string) []any {
	list, _ := d[key].([]any)
	return list
}

// Items returns the objects in a list.
func (d Doc) Items(key string) (items []Doc) {
	for _, item := range d.list(key) {
		if doc := asDoc(item); doc != nil {
			items = append(items, doc)
		}
	}
	return items
}

// Texts returns the strings in a list.
func (d Doc) Texts(key string) (texts []string) {
	for _, item := range d.list(key) {
		texts = append(texts, fmt.Sprint(item))
	}
	return texts
}

// pick returns a copy with only some keys.
func (d Doc) pick(keys ...string) Doc {
	picked := Doc{}
	for _, key := range keys {
		if d[key] != nil {
			picked[key] = d[key]
		}
	}
	return picked.clone()
}

func (d Doc) encode() []byte {
	encoded, _ := json.Marshal(d) // It came from JSON, or from this package.
	return encoded
}

func (d Doc) clone() (copied Doc) {
	_ = json.Unmarshal(d.encode(), &copied) // It has just been encoded.
	return copied
}

// size is what a map counts for against a limit.
func (d Doc) size() int {
	if len(d) == 0 {
		return 0
	}
	return len(d.encode())
}
