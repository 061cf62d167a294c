package backend

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"strings"
)

// Digest is 64 hex digits for names and tokens that every worker must derive alike. Those are stored, so it never changes.
func Digest(parts ...string) string {
	sum := sha256.Sum256([]byte(strings.Join(parts, "\x00")))
	return hex.EncodeToString(sum[:])
}

// Encode is for what a backend stores on a machine, which is made only of what JSON can hold.
func Encode[T any](stored T) string {
	encoded, _ := json.Marshal(stored)
	return string(encoded)
}
