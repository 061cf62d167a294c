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

// Ref names what a binding is for.
func (t Target) Ref(binding *infrav1.Binding) *lathev1.Ref {
	return &lathev1.Ref{Site: t.Site, Name: binding.Name, Owner: binding.Owner, Scope: t.Scope, Tenant: t.Tenant}
}

// Fingerprint tells messages apart without keeping the secrets in them.
func Fingerprint(messages ...proto.Message) string {
	hash := sha256.New()
	for _, message := range messages {
		data, _ := proto.MarshalOptions{Deterministic: true}.Marshal(message) // Only invalid UTF-8 fails, and none gets here.
		_, _ = fmt.Fprintf(hash, "%d:%s", len(data), data)
	}
	return string(hash.Sum(nil))
}

// Inline makes a site of a backend's block and a Secret's data. A key fills the field of its name, or of its name
// and "Data", unless the block has that. Without a backend, the Secret's credentials tell which it is.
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
		block.Set(field, protoreflect.ValueOfString(strings.TrimSuffix(strings.TrimSuffix(string(value), "\n"), "\r")))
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
			if field := fieldFor(choices.Get(i), key); field != nil && field.Options().(*descriptorpb.FieldOptions).GetDebugRedact() {
				if found != "" {
					return ""
				}
				found = choices.Get(i).JSONName()
				break
			}
		}
	}
	return found
}

// decode refuses what the message does not know, so that no field is dropped.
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
