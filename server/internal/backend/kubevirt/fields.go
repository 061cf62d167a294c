package kubevirt

import (
	_ "embed" // For fields.yaml.
	"encoding/json"
	"sync"

	"sigs.k8s.io/yaml"
)

// class says what a field of a template can reach. fields.yaml explains each.
type class string

const (
	// classObject is the class of a field that has classified fields of its own.
	classObject    class = ""
	classHarmless  class = "ok"
	classClaim     class = "claim"
	classSnapshot  class = "snapshot"
	classSource    class = "source"
	classResources class = "resources"

	// The remaining classes are also the keys of allow-lists.
	classFields      class = "fields"
	classLabels      class = "labels"
	classAnnotations class = "annotations"
	classSecrets     class = "secrets"
	classTemplates   class = "templates"
)

// knownField is an entry of fields.yaml.
type knownField struct {
	class  class
	fields map[string]knownField
}

func (f *knownField) UnmarshalJSON(data []byte) error {
	if data[0] == '{' {
		return json.Unmarshal(data, &f.fields)
	}
	return json.Unmarshal(data, &f.class)
}

//go:embed fields.yaml
var fieldsYAML []byte

// knownTemplate returns the root of fields.yaml.
var knownTemplate = sync.OnceValue(func() (root knownField) {
	if err := yaml.Unmarshal(fieldsYAML, &root); err != nil {
		panic(err) // The file is part of the program, and tests read it.
	}
	return root
})
