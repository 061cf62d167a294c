package machines

import (
	"encoding/base64"
	"encoding/json"
	"time"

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
	// UID is that of a machine that is built, or of a cluster's oldest resource. Earlier releases did not set it.
	UID string `json:"u,omitempty"`
	// Created is when a machine was asked for, in Unix milliseconds. Zero if unknown.
	Created int64 `json:"c,omitempty"`
	// Until is when a machine that is not built yet was seen, in Unix milliseconds. Any build that was asked for by
	// then may still win the race to become the machine.
	Until      int64  `json:"until,omitempty"`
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

// names reports whether origin is that of the handle's machine or cluster, and not of another with its name. A handle
// that does not say which it stands for, such as none, stands for any.
//
// settled is when the caller's last unanswered Create or Ensure could take effect, or zero.
func (h handle) names(origin backend.Origin, settled time.Time) bool {
	created := origin.Created.UnixMilli()
	latest := max(h.Created, h.Until)
	switch {
	case created > h.Created && !origin.Created.After(settled):
		// That call may have made it, after the handle was given out.
		return true
	case h.UID != "":
		return h.UID == origin.UID
	default:
		return latest == 0 || created <= latest
	}
}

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
