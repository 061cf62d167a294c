package vsphere

import (
	"slices"
	"sync"
)

const maxLastSeen = 50_000

// lastSeen remembers the VM and folder IDs at which each machine was last seen. If the site's user loses permission
// to read a VM, the VM vanishes from searches and from the watch as if it were deleted. Only reading it by its ID
// tells the two cases apart.
type lastSeen struct {
	mu    sync.Mutex
	hints map[string][]lookupHint
}

func (s *lastSeen) of(name string) []lookupHint {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.hints[name])
}

func (s *lastSeen) add(name string, seen lookupHint) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.hints == nil {
		s.hints = map[string][]lookupHint{}
	}
	for other := range s.hints {
		if len(s.hints) < maxLastSeen {
			break
		}
		delete(s.hints, other)
	}
	s.hints[name] = append(slices.DeleteFunc(s.hints[name], func(t lookupHint) bool { return t.VM == seen.VM }), seen)
}

// forgetVM forgets one VM, which has been destroyed or released.
func (s *lastSeen) forgetVM(name string, vm moref) {
	s.mu.Lock()
	defer s.mu.Unlock()
	left := slices.DeleteFunc(s.hints[name], func(t lookupHint) bool { return t.VM == vm.Value })
	if len(left) > 0 {
		s.hints[name] = left
	} else {
		delete(s.hints, name)
	}
}

func (s *lastSeen) forget(name string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.hints, name)
}
