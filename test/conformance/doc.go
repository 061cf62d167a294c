// Package conformance holds every backend to the same promises, from outside, over gRPC. It has only
// tests. docs/conformance.md says how to aim them at a real site, and how to add a backend.
package conformance
