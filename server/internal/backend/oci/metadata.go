package oci

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/cluster-api-lathe/lathe/server/internal/backend"
)

const (
	userDataKey = "user_data"
	// maxMetadata is OCI's limit on metadata and extended metadata together.
	maxMetadata = 32000
	// roomForPower is the most that a powerRecord takes of that.
	roomForPower = 600
	// maxTags is OCI's limit on the size of all tags as JSON. ownTags is how much of that is reserved for Lathe's.
	maxTags = 5000
	ownTags = 800
)

// isOurs reports whether a key or name has Lathe's prefix. It ignores case, as OCI does for tag keys.
func isOurs(key *string) bool { return strings.HasPrefix(strings.ToLower(value(key)), keyPrefix) }

func sizeAsJSON[V any](entries map[string]V) int {
	if len(entries) == 0 {
		return 0
	}
	encoded, _ := json.Marshal(entries) // A request's values always encode.
	return len(encoded)
}

// byNamespace converts defined tags with keys of the form "namespace.key" to the SDK's type. It returns nil for none.
func byNamespace(tags map[string]string) map[string]map[string]any {
	if len(tags) == 0 {
		return nil
	}
	nested := map[string]map[string]any{}
	for name, tag := range tags {
		namespace, key, _ := strings.Cut(name, ".")
		if nested[namespace] == nil {
			nested[namespace] = map[string]any{}
		}
		nested[namespace][key] = tag
	}
	return nested
}

func (b *builder) setTags() {
	b.launch.FreeformTags = map[string]string{machineTag: b.req.Marks.Name}
	if check := b.req.Data.Check; check != (backend.Check{}) {
		b.launch.FreeformTags[checkTag] = backend.Encode(check)
	}
	for _, key := range slices.Sorted(maps.Keys(b.spec.GetFreeformTags())) {
		if isOurs(&key) {
			b.refuse(fmt.Sprintf("freeform_tags[%q]", key), "is Lathe's to set")
		}
		b.launch.FreeformTags[key] = b.spec.GetFreeformTags()[key]
	}
	b.launch.DefinedTags = byNamespace(b.spec.GetDefinedTags())
	if size := sizeAsJSON(b.spec.GetFreeformTags()) + sizeAsJSON(b.launch.DefinedTags); size > maxTags-ownTags {
		b.refuse("defined_tags", "with the free-form tags they take %d bytes, and OCI's limit leaves %d", size, maxTags-ownTags)
	}
}

// tagVnics gives the VNICs the machine's defined tags, since a compartment can require a tag on all that is made in it.
func (b *builder) tagVnics() {
	if b.format == firstFormat {
		return
	}
	b.launch.CreateVnicDetails.DefinedTags = b.launch.DefinedTags
	if len(b.plan.Vnics) > 0 {
		b.plan.VnicTags = b.launch.DefinedTags
	}
}

// setMetadata comes last, since it stores the plan.
func (b *builder) setMetadata() {
	metadata := map[string]string{planKey: backend.Encode(b.plan)}
	maps.Copy(metadata, b.spec.GetMetadata())
	if extended := b.spec.GetExtendedMetadata(); len(extended.GetFields()) > 0 {
		b.launch.ExtendedMetadata = extended.AsMap()
	}
	for field, keys := range map[string][]string{
		"metadata": slices.Sorted(maps.Keys(b.spec.GetMetadata())), "extended_metadata": slices.Sorted(maps.Keys(b.launch.ExtendedMetadata)),
	} {
		for _, key := range keys {
			if key == userDataKey || isOurs(&key) {
				b.refuse(fmt.Sprintf("%s[%q]", field, key), "is Lathe's to set")
			}
		}
	}
	b.launch.Metadata = metadata

	metadata[userDataKey] = ""
	room := maxMetadata - sizeAsJSON(metadata) - sizeAsJSON(b.launch.ExtendedMetadata)
	data := b.req.Data
	encoded := base64.StdEncoding.EncodeToString(data.Content)
	how := "as base64"
	roomUnzipped := room
	if b.format == currentFormat {
		roomUnzipped -= roomForPower
	}
	// Only cloud-init is known to unzip its data.
	if len(encoded) > roomUnzipped && data.Format == backend.CloudConfig && !bytes.HasPrefix(data.Content, []byte{0x1f, 0x8b}) {
		var zipped bytes.Buffer
		writer, _ := gzip.NewWriterLevel(&zipped, gzip.BestCompression) // The level is valid, and a buffer takes everything.
		_, _ = writer.Write(data.Content)
		_ = writer.Close()
		encoded = base64.StdEncoding.EncodeToString(zipped.Bytes())
		how = "gzipped and as base64"
	}
	metadata[userDataKey] = encoded
	if len(encoded) > room && b.plan.Cluster != "" {
		// The cluster's name is only for reports, so it gives way to the data.
		b.plan.Cluster = ""
		before := sizeAsJSON(metadata)
		metadata[planKey] = backend.Encode(b.plan)
		room += before - sizeAsJSON(metadata)
	}
	switch {
	case room <= 0:
		b.refuse("metadata", "takes %d bytes, and OCI's limit, with the bootstrap data, is %d", maxMetadata-room, maxMetadata)
	case len(encoded) > room:
		b.bad.Add("bootstrap", "takes %d bytes %s, and OCI's limit of %d on all metadata leaves %d", len(encoded), how, maxMetadata, room)
	}
}
