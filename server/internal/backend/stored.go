package backend

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"strings"
)

// Digest hashes parts to 64 hex digits, for names and tokens that must be the same on every worker. Its results are
// stored on platforms, so the algorithm must never change.
func Digest(parts ...string) string {
	sum := sha256.Sum256([]byte(strings.Join(parts, "\x00")))
	return hex.EncodeToString(sum[:])
}

// Encode returns the JSON of a value that a backend stores on a machine. It has no error result, because such values
// hold only types that JSON can encode.
func Encode[T any](stored T) string {
	encoded, _ := json.Marshal(stored)
	return string(encoded)
}
