// Package coalesce lets concurrent callers share their reads of a platform.
package coalesce

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
)

// contextMutex is a lock that may be held across network calls, because waiting for it ends with the caller's context.
type contextMutex chan struct{}

func newContextMutex() contextMutex { return make(contextMutex, 1) }

func (m contextMutex) lock(ctx context.Context) error {
	select {
	case m <- struct{}{}:
		return nil
	case <-ctx.Done():
		return fmt.Errorf("waiting for the platform: %w", ctx.Err())
	}
}

func (m contextMutex) unlock() { <-m }

// Shared lets concurrent callers share a read. Unlike with singleflight, nobody gets the result of a read
// that began before they asked, and one caller's cancellation fails no other.
type Shared[T any] struct {
	mu    contextMutex
	begun atomic.Int64

	finished int64
	result   T
	err      error
}

// NewShared returns a Shared that has read nothing.
func NewShared[T any]() *Shared[T] { return &Shared[T]{mu: newContextMutex()} }

// Fresh returns the result of a read that began after this call did.
func (s *Shared[T]) Fresh(ctx context.Context, read func() (T, error)) (T, error) {
	return s.FreshAfterWait(ctx, func(begin func()) (T, error) {
		begin()
		return read()
	})
}

// FreshAfterWait is Fresh for a read that may wait, as for a rate limit, before it asks the platform. read calls begin
// before each request, and the callers that arrive before the first of those share its result.
func (s *Shared[T]) FreshAfterWait(ctx context.Context, read func(begin func()) (T, error)) (T, error) {
	asked := s.begun.Load()
	if err := s.mu.lock(ctx); err != nil {
		var none T
		return none, err
	}
	defer s.mu.unlock()
	if s.finished > asked {
		return s.result, s.err
	}
	var number int64
	result, err := read(sync.OnceFunc(func() { number = s.begun.Add(1) }))
	wasCancelled := err != nil && ctx.Err() != nil
	if number != 0 && !wasCancelled {
		s.finished = number
		s.result = result
		s.err = err
	}
	return result, err
}

// Memo caches successful lookups by key. Errors are not cached.
type Memo[T any] struct {
	mu      contextMutex
	results map[string]T
}

// NewMemo returns an empty Memo.
func NewMemo[T any]() Memo[T] { return Memo[T]{mu: newContextMutex(), results: map[string]T{}} }

// Get returns what is kept under key, looking it up first if need be.
func (m Memo[T]) Get(ctx context.Context, key string, lookUp func() (T, error)) (result T, err error) {
	if err := m.mu.lock(ctx); err != nil {
		return result, err
	}
	defer m.mu.unlock()
	result, known := m.results[key]
	if !known {
		result, err = lookUp()
		if err == nil {
			m.results[key] = result
		}
	}
	return result, err
}
