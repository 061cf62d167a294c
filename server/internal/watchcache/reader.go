package watchcache

import (
	"maps"
	"slices"
)

// Reader is a subscription to a watch cache. It records only which names changed, so a slow reader costs at most one
// name per machine, and blocks nobody.
type Reader struct {
	cache  *Cache
	name   string
	signal chan struct{}
	// changed is guarded by cache.mu.
	changed map[string]struct{}
}

// Follow returns a reader of one machine, or of all if name is empty. What the watch cache holds now counts as
// the first change.
func (c *Cache) Follow(name string) *Reader {
	reader := &Reader{cache: c, name: name, signal: make(chan struct{}, 1), changed: map[string]struct{}{}}
	reader.wake()

	c.mu.Lock()
	defer c.mu.Unlock()
	if name != "" {
		reader.changed[name] = struct{}{}
	} else {
		for known := range c.entries {
			reader.changed[known] = struct{}{}
		}
	}
	if c.readers[name] == nil {
		c.readers[name] = map[*Reader]struct{}{}
	}
	c.readers[name][reader] = struct{}{}
	return reader
}

// Changed delivers a value when a machine or the watch cache's health has changed.
func (r *Reader) Changed() <-chan struct{} { return r.signal }

// Take returns, in order, the names that changed since it was last called.
func (r *Reader) Take() []string {
	r.cache.mu.Lock()
	changed := r.changed
	r.changed = map[string]struct{}{}
	r.cache.mu.Unlock()
	return slices.Sorted(maps.Keys(changed))
}

// Close stops following.
func (r *Reader) Close() {
	r.cache.mu.Lock()
	defer r.cache.mu.Unlock()
	delete(r.cache.readers[r.name], r)
	if len(r.cache.readers[r.name]) == 0 {
		delete(r.cache.readers, r.name)
	}
}

func (r *Reader) wake() {
	select {
	case r.signal <- struct{}{}:
	default:
	}
}
