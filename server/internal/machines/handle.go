package machines

import (
	"encoding/base64"
	"encoding/json"

	"github.com/cluster-api-lathe/lathe/server/internal/backend"
	"github.com/cluster-api-lathe/lathe/server/internal/fault"
)

// handle is the token that a caller passes back in later calls, to say where its machine or cluster is. Callers store
// it, so every later release must read it. Anyone can forge one, so it grants no access.
type handle struct {
	Version int    `json:"v"`
	Backend string `json:"b"`
	backend.PlatformID
	Scope string `json:"s,omitempty"`
	Name  string `json:"n"`
	// Created tells a machine from an earlier one of its name, in Unix milliseconds. Zero if unknown.
	Created    int64  `json:"c,omitempty"`
	LookupHint string `json:"t,omitempty"`
}

const handleVersion = 1

func (h handle) String() string {
	h.Version = handleVersion
	// Strings and numbers always encode.
	data, _ := json.Marshal(h)
	return base64.RawURLEncoding.EncodeToString(data)
}

func (h handle) given() bool { return h.Version != 0 }

// parseHandle returns the zero handle for empty text.
func parseHandle(text, name string) (handle, error) {
	var h handle
	if text == "" {
		return h, nil
	}
	data, err := base64.RawURLEncoding.DecodeString(text)
	if err == nil {
		err = json.Unmarshal(data, &h)
	}
	if err != nil || h.Version < 1 || h.Backend == "" || !h.Known() {
		return h, fault.Invalid(fault.InvalidHandle, "handle", "is not one that a worker gave out")
	}
	if h.Version > handleVersion {
		return h, fault.Invalid(fault.InvalidHandle, "handle", "comes from a later release than this worker's")
	}
	if h.Name != name {
		return h, fault.Invalid(fault.InvalidHandle, "handle", "belongs to %q, not %q", h.Name, name)
	}
	return h, nil
}
