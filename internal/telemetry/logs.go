// Package telemetry sets up the logs and traces of Lathe's programs.
package telemetry

import (
	"fmt"
	"io"
	"log/slog"

	"github.com/spf13/pflag"

	"github.com/cluster-api-lathe/lathe/internal/safetext"
)

// LogFlags are the flags that shape a program's log.
type LogFlags struct {
	level, format string
}

// Register adds --log-level and --log-format.
func (f *LogFlags) Register(flags *pflag.FlagSet) {
	flags.StringVar(&f.level, "log-level", "info", "`level`: debug, info, warn or error")
	flags.StringVar(&f.format, "log-format", "text", "`format`: text or json")
}

// Logger returns the logger that the flags ask for.
func (f *LogFlags) Logger(out io.Writer) (*slog.Logger, error) {
	var level slog.Level
	if err := level.UnmarshalText([]byte(f.level)); err != nil {
		return nil, fmt.Errorf("--log-level: %q is none of: debug, info, warn, error", f.level)
	}
	// slog leaves some control characters as they are: DEL in text, and in JSON also C1 and those that reorder a line.
	out = safetext.NewWriter(out)
	options := &slog.HandlerOptions{Level: level}
	switch f.format {
	case "text":
		return slog.New(slog.NewTextHandler(out, options)), nil
	case "json":
		return slog.New(slog.NewJSONHandler(out, options)), nil
	default:
		return nil, fmt.Errorf("--log-format: %q is none of: text, json", f.format)
	}
}
