//go:build !linux

package containers

import (
	"context"
	"errors"

	"github.com/cluster-api-lathe/lathe/internal/sim/guest"
)

// This file lets lathe-sandbox build for other systems, where it runs no guests.

var errNotLinux = errors.New("guests need Linux")

// Host cannot be started here.
type Host struct{ guest.Host }

func (*Host) Close()         {}
func (*Host) LogDir() string { return "" }

func IsIsolated() bool                                        { return false }
func SharedDir() string                                       { return "" }
func Isolate([]string) (int, error)                           { return 0, errNotLinux }
func Enter() error                                            { return errNotLinux }
func Start(Options) (*Host, error)                            { return nil, errNotLinux }
func Publish(context.Context, string, string) (string, error) { return "", errNotLinux }
