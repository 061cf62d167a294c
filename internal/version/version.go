// Package version tells which build of Lathe is running.
package version

import "runtime/debug"

// release is set by the linker.
var release string

// String returns the release's or the module's version, or "(devel)" for a build without one.
func String() string {
	if release != "" {
		return release
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}
