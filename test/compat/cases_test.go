package compat

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const sample = `
metadata: {name: things.example.com}
spec:
  scope: Namespaced
  names: {kind: Thing, shortNames: [th], categories: [all]}
  versions:
  - name: v1
    served: true
    subresources: {status: {}}
    schema:
      openAPIV3Schema:
        type: object
        required: [size]
        x-kubernetes-validations: [{rule: self.size > 1, message: too small}]
        properties:
          size: {type: integer, minimum: 1, maximum: 8}
          mode: {type: string, enum: [Fast, Slow], default: Fast}
          note: {type: string}
          tags: {type: array, maxItems: 4, x-kubernetes-list-type: set, items: {type: string, pattern: ^a}}
          labels: {type: object, additionalProperties: {type: string, maxLength: 63}}
          raw: {type: object, x-kubernetes-preserve-unknown-fields: true}
`

// TestTheComparison edits the sample in one place. An edit that wants "" is harmless.
func TestTheComparison(t *testing.T) {
	const note = "note: {type: string}"
	for _, edit := range []struct{ from, to, want string }{
		{from: "things.example", to: "others.example", want: "Thing: kind removed"},
		{from: "Namespaced", to: "Cluster", want: "Thing: scope changed"},
		{from: "[th]", to: "[t]", want: "Thing: short name th removed"},
		{from: "[all]", to: "[]", want: "Thing: category all removed"},
		{from: "name: v1", to: "name: v2", want: "Thing/v1: version removed"},
		{from: "served: true", to: "served: false", want: "Thing/v1: version removed"},
		{from: "{status: {}}", to: "{}", want: "Thing/v1: subresources changed"},
		{from: note, to: "", want: "Thing/v1.note: field removed"},
		{from: note, to: "note: {type: integer}", want: "Thing/v1.note: type changed"},
		{from: note, to: "note: {type: string, enum: [a]}", want: "Thing/v1.note: new enum"},
		{from: note, to: "note: {type: string, format: date-time}", want: "Thing/v1.note: new format date-time"},
		{from: note, to: "note: {type: string, minLength: 1}", want: "Thing/v1.note: minLength tightened to 1"},
		{from: note, to: "note: {type: string, maxLength: 9}", want: "Thing/v1.note: maxLength tightened to 9"},
		{from: note, to: "note: {type: string, not: {pattern: a}}", want: "Thing/v1.note: not changed"},
		{from: note, to: note + "\n          more: {type: string, default: a}", want: "Thing/v1.more: new field with a default"},
		{from: "[size]", to: "[size, note]", want: "Thing/v1.note: newly required"},
		{from: "[Fast, Slow]", to: "[Fast]", want: `Thing/v1.mode: enum value "Slow" removed`},
		{from: "default: Fast", to: "default: Slow", want: "Thing/v1.mode: default changed"},
		{from: "minimum: 1", to: "minimum: 2", want: "Thing/v1.size: minimum tightened to 2"},
		{from: "maximum: 8", to: "maximum: 7", want: "Thing/v1.size: maximum tightened to 7"},
		{from: "maximum: 8", to: "maximum: 8, exclusiveMaximum: true", want: "Thing/v1.size: maximum made exclusive"},
		{from: "maxItems: 4", to: "maxItems: 3", want: "Thing/v1.tags: maxItems tightened to 3"},
		{from: "list-type: set", to: "list-type: atomic", want: "Thing/v1.tags: list type changed"},
		{from: "^a", to: "^ab", want: "Thing/v1.tags[]: new pattern ^ab"},
		{from: "maxLength: 63", to: "maxLength: 62", want: "Thing/v1.labels{}: maxLength tightened to 62"},
		{from: "size > 1", to: "size > 2", want: "Thing/v1: new CEL rule self.size > 2"},
		{from: "fields: true", to: "fields: false", want: "Thing/v1.raw: preserve-unknown-fields changed"},
		{from: "fields: true", to: "fields: true, properties: {a: {type: string}}", want: "Thing/v1.raw.a: new schema for a field that took any value"},

		{from: "[th]", to: "[th, t]"},
		{from: note, to: "note: {type: string, description: Words.}"},
		{from: note, to: note + "\n          more: {type: object, required: [a], properties: {a: {type: string}}}"},
		{from: "[size]", to: "[]"},
		{from: "[Fast, Slow]", to: "[Slow, Fast, Idle]"},
		{from: "enum: [Fast, Slow], ", to: ""},
		{from: "minimum: 1, maximum: 8", to: "minimum: 0, maximum: 9"},
		{from: "maxItems: 4, ", to: ""},
		{from: ", pattern: ^a", to: ""},
		{from: "too small", to: "must exceed 1"},
	} {
		require.Contains(t, sample, edit.from)
		old := parse(t, []byte(sample))
		current := parse(t, []byte(strings.Replace(sample, edit.from, edit.to, 1)))
		changes := breakingChanges(map[string]*crd{old.Name: old}, map[string]*crd{current.Name: current})
		assert.Equal(t, edit.want, strings.Join(changes, "\n"), "from %q to %q", edit.from, edit.to)
	}
}
