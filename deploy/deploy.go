// Package deploy holds the manifests that install Lathe.
package deploy

import "embed"

// Files has the folders crds and base.
//
//go:embed crds base
var Files embed.FS
