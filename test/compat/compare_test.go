package compat

import (
	"fmt"
	"reflect"
	"slices"
	"strconv"

	apiextensions "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/utils/ptr"
)

type (
	crd    = apiextensions.CustomResourceDefinition
	schema = apiextensions.JSONSchemaProps
)

// breakingChanges returns a sorted line, "PLACE: CHANGE", for each change that could refuse or alter an object that the
// old CRDs accepted. Both maps are keyed by the CRD's name.
func breakingChanges(old, current map[string]*crd) []string {
	var c comparison
	for name, oldCRD := range old {
		if currentCRD := current[name]; currentCRD != nil {
			c.compareCRDs(oldCRD, currentCRD)
		} else {
			c.report(oldCRD.Spec.Names.Kind, "kind removed")
		}
	}
	slices.Sort(c.changes)
	return c.changes
}

type comparison struct{ changes []string }

func (c *comparison) report(place, format string, args ...any) {
	c.changes = append(c.changes, place+": "+fmt.Sprintf(format, args...))
}

func (c *comparison) mustEqual(place, what string, old, current any) {
	if !reflect.DeepEqual(old, current) {
		c.report(place, "%s changed", what)
	}
}

// mustKeep reports each old value that is gone.
func (c *comparison) mustKeep(place, what string, old, current []string) {
	for _, value := range missingFrom(current, old) {
		c.report(place, "%s %s removed", what, value)
	}
}

// missingFrom returns the values that a list lacks.
func missingFrom(list, values []string) []string {
	return slices.DeleteFunc(slices.Clone(values), func(value string) bool { return slices.Contains(list, value) })
}

func (c *comparison) compareCRDs(old, current *crd) {
	oldNames, names := old.Spec.Names, current.Spec.Names
	kind := oldNames.Kind
	c.mustEqual(kind, "scope", old.Spec.Scope, current.Spec.Scope)
	c.mustEqual(kind, "kind", oldNames.Kind, names.Kind)
	c.mustEqual(kind, "list kind", oldNames.ListKind, names.ListKind)
	c.mustEqual(kind, "singular name", oldNames.Singular, names.Singular)
	c.mustKeep(kind, "short name", oldNames.ShortNames, names.ShortNames)
	c.mustKeep(kind, "category", oldNames.Categories, names.Categories)

	for _, oldVersion := range old.Spec.Versions {
		place := kind + "/" + oldVersion.Name
		i := slices.IndexFunc(current.Spec.Versions, func(version apiextensions.CustomResourceDefinitionVersion) bool {
			return version.Name == oldVersion.Name && version.Served
		})
		if i < 0 {
			c.report(place, "version removed")
			continue
		}
		version := current.Spec.Versions[i]
		c.mustEqual(place, "subresources", oldVersion.Subresources, version.Subresources)
		c.compareSchemas(place, oldVersion.Schema.OpenAPIV3Schema, version.Schema.OpenAPIV3Schema)
	}
}

func (c *comparison) compareSchemas(place string, old, current *schema) {
	if old.Type != current.Type {
		c.report(place, "type changed")
		return
	}
	c.compareMeaning(place, old, current)
	c.compareLimits(place, old, current)
	c.compareRules(place, old, current)
	c.compareFields(place, old, current)
	if old.Items != nil {
		c.compareSchemas(place+"[]", old.Items.Schema, current.Items.Schema)
	}
	oldValues, values := mapValues(old), mapValues(current)
	if oldValues != nil && values != nil {
		c.compareSchemas(place+"{}", oldValues, values)
	} else {
		c.mustEqual(place, "additionalProperties", old.AdditionalProperties, current.AdditionalProperties)
	}
}

// mapValues returns the schema of a map's values, or nil for what is no map.
func mapValues(s *schema) *schema {
	if s.AdditionalProperties == nil {
		return nil
	}
	return s.AdditionalProperties.Schema
}

// compareMeaning covers the keywords that decide how a value is defaulted, pruned and merged.
func (c *comparison) compareMeaning(place string, old, current *schema) {
	c.mustEqual(place, "default", old.Default, current.Default)
	c.mustEqual(place, "nullable", old.Nullable, current.Nullable)
	c.mustEqual(place, "list type", ptr.Deref(old.XListType, "atomic"), ptr.Deref(current.XListType, "atomic"))
	c.mustEqual(place, "list keys", old.XListMapKeys, current.XListMapKeys)
	c.mustEqual(place, "map type", ptr.Deref(old.XMapType, "granular"), ptr.Deref(current.XMapType, "granular"))
	c.mustEqual(place, "int-or-string", old.XIntOrString, current.XIntOrString)
	c.mustEqual(place, "embedded-resource", old.XEmbeddedResource, current.XEmbeddedResource)
	c.mustEqual(place, "preserve-unknown-fields", keepsUnknownFields(old), keepsUnknownFields(current))
}

func keepsUnknownFields(s *schema) bool { return ptr.Deref(s.XPreserveUnknownFields, false) }

func (c *comparison) compareLimits(place string, old, current *schema) {
	for keyword, limit := range map[string]string{
		"maximum":       lowered(old.Maximum, current.Maximum),
		"maxLength":     lowered(old.MaxLength, current.MaxLength),
		"maxItems":      lowered(old.MaxItems, current.MaxItems),
		"maxProperties": lowered(old.MaxProperties, current.MaxProperties),
		"minimum":       raised(old.Minimum, current.Minimum),
		"minLength":     raised(old.MinLength, current.MinLength),
		"minItems":      raised(old.MinItems, current.MinItems),
		"minProperties": raised(old.MinProperties, current.MinProperties),
	} {
		if limit != "" {
			c.report(place, "%s tightened to %s", keyword, limit)
		}
	}
	if current.ExclusiveMaximum && !old.ExclusiveMaximum {
		c.report(place, "maximum made exclusive")
	}
	if current.ExclusiveMinimum && !old.ExclusiveMinimum {
		c.report(place, "minimum made exclusive")
	}
}

// lowered returns an upper limit as text if it is new or lower than it was, and otherwise "".
func lowered[T int64 | float64](old, current *T) string {
	if current == nil || (old != nil && *current >= *old) {
		return ""
	}
	return strconv.FormatFloat(float64(*current), 'f', -1, 64)
}

// raised returns a lower limit as text if it is new or higher than it was, and otherwise "".
func raised[T int64 | float64](old, current *T) string {
	if current == nil || (old != nil && *current <= *old) {
		return ""
	}
	return strconv.FormatFloat(float64(*current), 'f', -1, 64)
}

// compareRules covers the keywords that are not simple limits. Whether one pattern or CEL rule accepts all that another
// does cannot be told here, so every new or changed one is reported.
func (c *comparison) compareRules(place string, old, current *schema) {
	for _, rule := range missingFrom(rules(old), rules(current)) {
		c.report(place, "new %s", rule)
	}
	switch {
	case len(current.Enum) == 0:
	case len(old.Enum) == 0:
		c.report(place, "new enum")
	default:
		c.mustKeep(place, "enum value", enumValues(old), enumValues(current))
	}
	c.mustEqual(place, "allOf", old.AllOf, current.AllOf)
	c.mustEqual(place, "anyOf", old.AnyOf, current.AnyOf)
	c.mustEqual(place, "oneOf", old.OneOf, current.OneOf)
	c.mustEqual(place, "not", old.Not, current.Not)
	c.mustEqual(place, "multipleOf", old.MultipleOf, current.MultipleOf)
}

// rules returns a schema's format, pattern and CEL rules, as text.
func rules(s *schema) (all []string) {
	if s.Format != "" {
		all = append(all, "format "+s.Format)
	}
	if s.Pattern != "" {
		all = append(all, "pattern "+s.Pattern)
	}
	for _, validation := range s.XValidations {
		rule := "CEL rule " + validation.Rule
		if ptr.Deref(validation.OptionalOldSelf, false) {
			rule += " (with optionalOldSelf)"
		}
		all = append(all, rule)
	}
	return all
}

func enumValues(s *schema) (values []string) {
	for _, value := range s.Enum {
		values = append(values, string(value.Raw))
	}
	return values
}

func (c *comparison) compareFields(place string, old, current *schema) {
	for _, name := range missingFrom(old.Required, current.Required) {
		c.report(place+"."+name, "newly required")
	}
	for name, oldField := range old.Properties {
		if field, kept := current.Properties[name]; kept {
			c.compareSchemas(place+"."+name, &oldField, &field)
		} else {
			c.report(place+"."+name, "field removed")
		}
	}
	for name, field := range current.Properties {
		_, existed := old.Properties[name]
		switch {
		case existed:
		case keepsUnknownFields(old):
			c.report(place+"."+name, "new schema for a field that took any value")
		case field.Default != nil:
			// The API server would add it to every stored object.
			c.report(place+"."+name, "new field with a default")
		}
	}
}
