package feed

import (
	"maps"
	"slices"
)

// Reader follows a feed. It notes only which names changed, so a slow one costs at most a name per
// machine and holds nobody up.
type Reader struct {
	feed   *Feed
	name   string
	signal chan struct{}
	// changed is guarded by feed.mu.
	changed map[string]struct{}
}

// Follow returns a reader of one machine, or of all if name is empty. What the feed holds now counts as
// the first change.
func (f *Feed) Follow(name string) *Reader {
	reader := &Reader{feed: f, name: name, signal: make(chan struct{}, 1), changed: map[string]struct{}{}}
	reader.wake()

	f.mu.Lock()
	defer f.mu.Unlock()
	if name != "" {
		reader.changed[name] = struct{}{}
	} else {
		for known := range f.entries {
			reader.changed[known] = struct{}{}
		}
	}
	if f.readers[name] == nil {
		f.readers[name] = map[*Reader]struct{}{}
	}
	f.readers[name][reader] = struct{}{}
	return reader
}

// Changed delivers a value when a machine or the feed's health has changed.
func (r *Reader) Changed() <-chan struct{} { return r.signal }

// Take returns, in order, the names that changed since it was last called.
func (r *Reader) Take() []string {
	r.feed.mu.Lock()
	changed := r.changed
	r.changed = map[string]struct{}{}
	r.feed.mu.Unlock()
	return slices.Sorted(maps.Keys(changed))
}

// Close stops following.
func (r *Reader) Close() {
	r.feed.mu.Lock()
	defer r.feed.mu.Unlock()
	delete(r.feed.readers[r.name], r)
	if len(r.feed.readers[r.name]) == 0 {
		delete(r.feed.readers, r.name)
	}
}

func (r *Reader) wake() {
	select {
	case r.signal <- struct{}{}:
	default:
	}
}
