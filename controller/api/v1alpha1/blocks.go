package v1alpha1

import (
	"encoding/json"
	"maps"
	"reflect"
	"strings"

	kjson "k8s.io/apimachinery/pkg/util/json"
)

// Blocks holds a backend's part of a spec under the backend's name, such as "vsphere", as the JSON form of its
// message in package lathe.v1. In JSON each block is inlined among the spec's other fields. The controller passes
// blocks on without decoding them, so a new backend needs no change here.
type Blocks map[string]json.RawMessage

// Backend returns the backend's name if there is exactly one block, and otherwise "".
func (b Blocks) Backend() string {
	for name := range b {
		if len(b) == 1 {
			return name
		}
	}
	return ""
}

// marshalWith returns one JSON object that has both the fields of a struct and the blocks.
func (b Blocks) marshalWith(fields any) ([]byte, error) {
	text, err := json.Marshal(fields)
	if err != nil || len(b) == 0 {
		return text, err
	}
	all := maps.Clone(b)
	if err := json.Unmarshal(text, &all); err != nil {
		return nil, err
	}
	return json.Marshal(all)
}

// unmarshalWithBlocks decodes a JSON object into a struct, and returns the keys that are not its fields as blocks.
func unmarshalWithBlocks[Fields any](text []byte, fields *Fields) (Blocks, error) {
	var others Blocks
	if err := json.Unmarshal(text, &others); err != nil {
		return nil, err
	}
	for field := range reflect.TypeFor[Fields]().Fields() {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		delete(others, name)
	}
	if len(others) == 0 {
		others = nil
	}
	// Like the API server, and unlike encoding/json, this takes "Name" and "name" for different keys.
	return others, kjson.Unmarshal(text, fields)
}

// These types have the same fields and no methods, so that MarshalJSON and UnmarshalJSON do not call themselves.
type (
	// +kubebuilder:object:generate=false
	siteFields Site
	// +kubebuilder:object:generate=false
	machineFields LatheMachineSpec
	// +kubebuilder:object:generate=false
	clusterFields LatheClusterSpec
	// +kubebuilder:object:generate=false
	planFields LatheClusterPlanSpec
)

// MarshalJSON inlines the blocks among the other fields.
func (s Site) MarshalJSON() ([]byte, error) { return s.Blocks.marshalWith(siteFields(s)) }

// UnmarshalJSON keeps each key that is not a field as a block.
func (s *Site) UnmarshalJSON(text []byte) (err error) {
	s.Blocks, err = unmarshalWithBlocks(text, (*siteFields)(s))
	return err
}

// MarshalJSON inlines the blocks among the other fields.
func (s LatheMachineSpec) MarshalJSON() ([]byte, error) {
	return s.Blocks.marshalWith(machineFields(s))
}

// UnmarshalJSON keeps each key that is not a field as a block.
func (s *LatheMachineSpec) UnmarshalJSON(text []byte) (err error) {
	s.Blocks, err = unmarshalWithBlocks(text, (*machineFields)(s))
	return err
}

// MarshalJSON inlines the blocks among the other fields.
func (s LatheClusterSpec) MarshalJSON() ([]byte, error) {
	return s.Blocks.marshalWith(clusterFields(s))
}

// UnmarshalJSON keeps each key that is not a field as a block.
func (s *LatheClusterSpec) UnmarshalJSON(text []byte) (err error) {
	s.Blocks, err = unmarshalWithBlocks(text, (*clusterFields)(s))
	return err
}

// MarshalJSON inlines the blocks among the other fields.
func (s LatheClusterPlanSpec) MarshalJSON() ([]byte, error) {
	return s.Blocks.marshalWith(planFields(s))
}

// UnmarshalJSON keeps each key that is not a field as a block.
func (s *LatheClusterPlanSpec) UnmarshalJSON(text []byte) (err error) {
	s.Blocks, err = unmarshalWithBlocks(text, (*planFields)(s))
	return err
}
