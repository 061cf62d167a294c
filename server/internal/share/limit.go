// Package share keeps one client or tenant from using up a limit that others need too.
//
// Anyone may use all of a limit. Beyond it there is a reserve, of half as much again, for those who hold little:
//
//   - A tenant may draw on the reserve while it holds less than its share, which is a 32nd of the limit.
//   - A client may draw on it while it holds less of the reserve than is left. So a client that invents tenants gets at
//     most half.
package share

import (
	"fmt"
	"sync"
)

const (
	sharesInLimit   = 32
	sharesInReserve = 16
)

// Holder is a client that acts for a tenant. Each client has its own share for a tenant, so that it cannot use up
// another client's by naming the same tenant.
type Holder struct {
	// Client is empty for every call in plaintext, and Tenant for an administrator's call.
	Client, Tenant string
}

// Limit counts what each holder has of one resource. It is safe for concurrent use.
type Limit struct {
	description string
	share       int64

	mu sync.Mutex
	// free is what is left of the limit itself, and freeReserve what is left of the reserve.
	free, freeReserve int64
	// held counts both parts, and heldReserve counts only the reserve, by client.
	held        map[Holder]int64
	heldReserve map[string]int64
}

// NewLimit returns an unused limit. description names it in errors, as in "this worker's limit of 256 inline sites".
func NewLimit(size int64, description string) *Limit {
	share := (size + sharesInLimit - 1) / sharesInLimit
	return &Limit{
		description: description, share: share, free: size, freeReserve: share * sharesInReserve,
		held: map[Holder]int64{}, heldReserve: map[string]int64{},
	}
}

// Take gives an amount to a holder, which must call release once. The error says whose share is used up, and names no
// other holder.
func (l *Limit) Take(holder Holder, amount int64) (release func(), err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	fromReserve := amount > l.free
	if fromReserve {
		if err := l.checkReserve(holder, amount); err != nil {
			return nil, err
		}
	}
	l.count(holder, amount, fromReserve)
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.count(holder, -amount, fromReserve)
	}, nil
}

// checkReserve returns why a holder may not take an amount from the reserve, or nil if it may. l.mu is held.
func (l *Limit) checkReserve(holder Holder, amount int64) error {
	client := "this client"
	if holder.Client != "" {
		client = fmt.Sprintf("client %q", holder.Client)
	}
	tenantHasShare := l.held[holder] >= l.share
	switch {
	case amount > l.freeReserve:
		return fmt.Errorf("%s is reached", l.description)
	case tenantHasShare && holder.Tenant != "":
		return fmt.Errorf("%s is reached, and tenant %q has used up its share", l.description, holder.Tenant)
	case tenantHasShare || l.heldReserve[holder.Client] >= l.freeReserve:
		return fmt.Errorf("%s is reached, and %s has used up its share", l.description, client)
	}
	return nil
}

// count adds an amount, which may be negative, to what a holder has. l.mu is held.
func (l *Limit) count(holder Holder, amount int64, fromReserve bool) {
	add(l.held, holder, amount)
	if fromReserve {
		l.freeReserve -= amount
		add(l.heldReserve, holder.Client, amount)
	} else {
		l.free -= amount
	}
}

// add deletes a count that reaches zero, so that invented names leave nothing behind.
func add[Key comparable](counts map[Key]int64, key Key, amount int64) {
	counts[key] += amount
	if counts[key] == 0 {
		delete(counts, key)
	}
}
