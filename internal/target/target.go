// Package target turns Lathe's Kubernetes objects into the parts of a worker's requests. It knows no backend.
package target

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/descriptorpb"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

// Target is a site and scope, as one namespace uses them.
type Target struct {
	// Either Site or Inline is set.
	Site   string
	Inline *lathev1.InlineSite
	// Backend is empty if nothing tells it.
	Backend       string
	Tenant, Scope string
}

// Selector picks the tenant's machines.
func (t Target) Selector() *lathev1.Selector {
	return &lathev1.Selector{Site: t.Site, Scope: t.Scope, Tenant: t.Tenant}
}

// Ref returns the ref by which a worker finds the machine or cluster of a binding.
func (t Target) Ref(binding *infrav1.Binding) *lathev1.Ref {
	return &lathev1.Ref{Site: t.Site, Name: binding.Name, Owner: binding.Owner, Scope: t.Scope, Tenant: t.Tenant}
}

// Fingerprint returns a hash of messages, so that they can be compared without keeping the secrets in them.
func Fingerprint(messages ...proto.Message) string {
	hash := sha256.New()
	for _, message := range messages {
		data, _ := proto.MarshalOptions{Deterministic: true}.Marshal(message) // Only invalid UTF-8 fails, and none gets here.
		_, _ = fmt.Fprintf(hash, "%d:%s", len(data), data)
	}
	return string(hash.Sum(nil))
}

// Inline builds an inline site from a site's block and its Secret's data, and returns the name of its backend too. The
// key "kubeconfig", for example, fills the field kubeconfigData or else kubeconfig, unless the block sets that field.
// If neither the block nor the argument names a backend, the Secret's keys tell which it is.
func Inline(site infrav1.Site, backend string, data map[string][]byte) (*lathev1.InlineSite, string, error) {
	inline := &lathev1.InlineSite{}
	if err := decode(site.Blocks, inline); err != nil {
		return nil, "", fmt.Errorf("site: %w", err)
	}
	choices := inline.ProtoReflect().Descriptor().Fields()
	choice := choices.ByJSONName(cmp.Or(site.Blocks.Backend(), backend, backendOf(choices, data)))
	if choice == nil {
		return nil, "", errors.New("its keys do not tell which backend it is for, so the site needs that backend's block")
	}
	block := inline.ProtoReflect().Mutable(choice).Message()
	for key, value := range data {
		field := fieldFor(choice, key)
		if field == nil || block.Has(field) {
			continue
		}
		if !utf8.Valid(value) {
			return nil, "", fmt.Errorf("its key %q is not text", key)
		}
		// A Secret that was made from a file has the file's last line break.
		text := strings.TrimSuffix(string(value), "\n")
		text = strings.TrimSuffix(text, "\r")
		block.Set(field, protoreflect.ValueOfString(text))
	}
	return inline, choice.JSONName(), nil
}

func fieldFor(choice protoreflect.FieldDescriptor, key string) protoreflect.FieldDescriptor {
	fields := choice.Message().Fields()
	field := cmp.Or(fields.ByJSONName(key+"Data"), fields.ByJSONName(key))
	if field == nil || field.Kind() != protoreflect.StringKind || field.IsList() {
		return nil
	}
	return field
}

// backendOf returns the one backend that the data has credentials for, or "".
func backendOf(choices protoreflect.FieldDescriptors, data map[string][]byte) (found string) {
	for i := range choices.Len() {
		for key := range data {
			field := fieldFor(choices.Get(i), key)
			isCredential := field != nil && field.Options().(*descriptorpb.FieldOptions).GetDebugRedact()
			if !isCredential {
				continue
			}
			if found != "" {
				return ""
			}
			found = choices.Get(i).JSONName()
			break
		}
	}
	return found
}

// decode reads a backend's block into a message. An unknown field is an error, so that none is dropped silently.
func decode(blocks infrav1.Blocks, into proto.Message) error {
	if len(blocks) == 0 {
		return nil
	}
	text, err := json.Marshal(blocks)
	if err != nil {
		return err
	}
	return protojson.Unmarshal(text, into)
}
