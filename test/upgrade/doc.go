// Package upgrade tests an upgrade from a release, which it builds from git history, to the working tree.
// "Worker" means a lathe-server throughout.
package upgrade
