package containers

import "log/slog"

// Options are a Host's settings.
type Options struct {
	// Image is the directory that `make guest-image` has filled.
	Image  string
	Logger *slog.Logger
}
