// Package lathev1 is the gRPC API of Lathe's workers, generated from the .proto files beside it.
package lathev1
