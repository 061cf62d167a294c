// Package keylock has a mutex for each key, which exists only while it is in use.
package keylock

import (
	"context"
	"sync"
)

// Locks is a set of mutexes. The zero value is ready for use.
type Locks[Key comparable] struct {
	mu    sync.Mutex
	locks map[Key]*lock
}

type lock struct {
	held  chan struct{}
	users int
}

// Lock waits for the key's mutex until ctx ends. Those who wait get it in the order in which they came.
func (l *Locks[Key]) Lock(ctx context.Context, key Key) (unlock func(), err error) {
	l.mu.Lock()
	if l.locks == nil {
		l.locks = map[Key]*lock{}
	}
	one := l.locks[key]
	if one == nil {
		one = &lock{held: make(chan struct{}, 1)}
		l.locks[key] = one
	}
	one.users++
	l.mu.Unlock()

	leave := func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		one.users--
		if one.users == 0 {
			delete(l.locks, key)
		}
	}
	select {
	case one.held <- struct{}{}:
		return func() {
			<-one.held
			leave()
		}, nil
	case <-ctx.Done():
		leave()
		return nil, ctx.Err()
	}
}
