// Package deploy holds the manifests that install Lathe.
package deploy

import "embed"

// Files has the folders crds and managed.
//
//go:embed crds managed
var Files embed.FS
