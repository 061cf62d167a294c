package config

import (
	"context"
	"crypto/sha256"
	"log/slog"
	"path/filepath"
	"time"

	"github.com/fsnotify/fsnotify"
)

const (
	// quietTime lets a writer finish before its file is read.
	quietTime = 100 * time.Millisecond
	// recheckEvery catches what file events miss, as on a network file system.
	recheckEvery = 5 * time.Second
)

// Watcher loads a config file, and again when it or a file that it names has changed.
type Watcher struct {
	path    string
	drivers Drivers
	// seen has a digest of each file that the last load read or tried to.
	seen map[string][sha256.Size]byte
}

// NewWatcher returns a watcher of the config at path.
func NewWatcher(path string, drivers Drivers) *Watcher {
	return &Watcher{path: path, drivers: drivers}
}

// Load reads the config now.
func (w *Watcher) Load() (*Config, error) {
	w.seen = map[string][sha256.Size]byte{}
	return load(w.path, w.drivers, func(path string) ([]byte, error) {
		data, err := readFile(path)
		w.seen[path] = digestOf(data, err)
		return data, err
	})
}

// Run calls changed with the outcome of each load that follows a change, until ctx ends.
func (w *Watcher) Run(ctx context.Context, log *slog.Logger, changed func(*Config, error)) {
	events, err := fsnotify.NewWatcher()
	if err != nil {
		log.Warn("no file events, so the config is only polled", "every", recheckEvery, "error", err)
	} else {
		defer func() { _ = events.Close() }()
	}
	for {
		w.watchDirectories(events)
		if w.stale() {
			changed(w.Load())
		} else {
			running := await(ctx, events)
			if !running {
				return
			}
		}
		if ctx.Err() != nil {
			return
		}
	}
}

// watchDirectories watches directories, because editors and Kubernetes replace a file to change it.
func (w *Watcher) watchDirectories(events *fsnotify.Watcher) {
	if events == nil {
		return
	}
	for path := range w.seen {
		// Ignore the error: polling every recheckEvery covers a directory that cannot be watched.
		_ = events.Add(filepath.Dir(path))
	}
}

func (w *Watcher) stale() bool {
	for path, digest := range w.seen {
		if digestOf(readFile(path)) != digest {
			return true
		}
	}
	return false
}

// await waits until the files may have changed, and returns true. It returns false when ctx ends.
func await(ctx context.Context, events *fsnotify.Watcher) bool {
	var changes <-chan fsnotify.Event
	var failures <-chan error
	if events != nil {
		changes = events.Events
		failures = events.Errors
	}
	recheck := time.After(recheckEvery)
	var quiet <-chan time.Time
	for {
		select {
		case <-ctx.Done():
			return false
		case <-changes:
			quiet = time.After(quietTime)
		case <-failures: //nolint:errcheck // Whatever was missed, reading the files finds it.
			quiet = time.After(quietTime)
		case <-quiet:
			return true
		case <-recheck:
			return true
		}
	}
}

func digestOf(data []byte, err error) [sha256.Size]byte {
	if err != nil {
		return sha256.Sum256([]byte("error: " + err.Error()))
	}
	return sha256.Sum256(data)
}
