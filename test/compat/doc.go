// Package compat compares today's CRDs with those of the last release, which it reads from git history. Whatever the
// release accepted and stored must still be accepted, and mean the same.
package compat
