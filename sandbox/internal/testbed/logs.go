package testbed

import (
	"context"
	"log/slog"
	"os"
	"path/filepath"

	"github.com/cluster-api-lathe/lathe/internal/sim/capi"
	"github.com/cluster-api-lathe/lathe/internal/sim/containers"
)

// levelFilter drops each record below its handler's level, even one that did not come through a slog.Logger.
type levelFilter struct{ slog.Handler }

func (f levelFilter) Handle(ctx context.Context, record slog.Record) error {
	if !f.Enabled(ctx, record.Level) {
		return nil
	}
	return f.Handler.Handle(ctx, record)
}

func (f levelFilter) WithAttrs(attrs []slog.Attr) slog.Handler {
	return levelFilter{f.Handler.WithAttrs(attrs)}
}

func (f levelFilter) WithGroup(name string) slog.Handler {
	return levelFilter{f.Handler.WithGroup(name)}
}

// logFile returns the path to which LogToFile sends the log of an isolated process.
func logFile() string { return filepath.Join(containers.SharedDir(), "lathe.log") }

// LogToFile sends the log of a worker and a controller that start afterwards to logFile, in place of standard error.
func LogToFile() (restore func(), err error) {
	file, err := os.Create(logFile())
	if err != nil {
		return nil, err
	}
	terminal := os.Stderr
	os.Stderr = file
	return func() { os.Stderr = terminal }, nil
}

// SaveLogs copies the logs of Lathe, Cluster API and the guests to a folder below the checkout's bin, because an isolated
// sandbox's own files vanish when it stops. It returns the folder's path.
func (s *Sandbox) SaveLogs(folder string) (string, error) {
	dir := filepath.Join(filepath.Dir(s.Management.Tools), "bin", folder)
	if err := os.RemoveAll(dir); err != nil {
		return "", err
	}
	if err := os.CopyFS(filepath.Join(dir, "boot-logs"), os.DirFS(s.Guests.LogDir())); err != nil {
		return "", err
	}
	// A boot log can hold a join token.
	if err := os.Chmod(dir, 0o700); err != nil { //nolint:gosec // It is a directory.
		return "", err
	}
	for name, file := range map[string]string{
		"lathe.log":              logFile(),
		"capi-core.log":          s.Management.LogFile(capi.Core),
		"capi-bootstrap.log":     s.Management.LogFile(capi.Bootstrap),
		"capi-control-plane.log": s.Management.LogFile(capi.ControlPlane),
	} {
		text, err := os.ReadFile(file)
		if err != nil {
			return "", err
		}
		if err := os.WriteFile(filepath.Join(dir, name), text, 0o600); err != nil {
			return "", err
		}
	}
	return dir, nil
}
