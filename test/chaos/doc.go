// Package chaos breaks everything around Lathe while it works, and then compares the platforms with what was wanted.
// docs/scaling.md says how to run it.
package chaos
