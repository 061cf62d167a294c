package v1alpha1

import (
	"encoding/json"
	"maps"
	"reflect"
	"strings"

	kjson "k8s.io/apimachinery/pkg/util/json"
)

// Blocks holds a backend's part of a spec under the backend's name, such as "vsphere", as the JSON form of its
// message in package lathe.v1. In an object it stands beside the other fields.
type Blocks map[string]json.RawMessage

// Backend returns the name of the only block, or "".
func (b Blocks) Backend() string {
	for name := range b {
		if len(b) == 1 {
			return name
		}
	}
	return ""
}

func (b Blocks) beside(fields any) ([]byte, error) {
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

// split reads the keys that fields has into it, and returns the others.
func split[Fields any](text []byte, fields *Fields) (Blocks, error) {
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

// These have the fields of their originals, without the methods below.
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

// MarshalJSON puts the blocks beside the other fields.
func (s Site) MarshalJSON() ([]byte, error) { return s.Blocks.beside(siteFields(s)) }

// UnmarshalJSON keeps every other key as a block.
func (s *Site) UnmarshalJSON(text []byte) (err error) {
	s.Blocks, err = split(text, (*siteFields)(s))
	return err
}

// MarshalJSON puts the blocks beside the other fields.
func (s LatheMachineSpec) MarshalJSON() ([]byte, error) { return s.Blocks.beside(machineFields(s)) }

// UnmarshalJSON keeps every other key as a block.
func (s *LatheMachineSpec) UnmarshalJSON(text []byte) (err error) {
	s.Blocks, err = split(text, (*machineFields)(s))
	return err
}

// MarshalJSON puts the blocks beside the other fields.
func (s LatheClusterSpec) MarshalJSON() ([]byte, error) { return s.Blocks.beside(clusterFields(s)) }

// UnmarshalJSON keeps every other key as a block.
func (s *LatheClusterSpec) UnmarshalJSON(text []byte) (err error) {
	s.Blocks, err = split(text, (*clusterFields)(s))
	return err
}

// MarshalJSON puts the blocks beside the other fields.
func (s LatheClusterPlanSpec) MarshalJSON() ([]byte, error) { return s.Blocks.beside(planFields(s)) }

// UnmarshalJSON keeps every other key as a block.
func (s *LatheClusterPlanSpec) UnmarshalJSON(text []byte) (err error) {
	s.Blocks, err = split(text, (*planFields)(s))
	return err
}
