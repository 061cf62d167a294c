//go:build race

package capi

func init() { underRace = true }
