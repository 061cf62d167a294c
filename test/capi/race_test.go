//go:build race

package capi

func init() { buildFlags = []string{"-race"} }
