package chaos

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/stretchr/testify/assert"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/cluster-api-lathe/lathe/internal/testutil/wait"
)

// protection holds a resource that is no caller's to change against what it was.
type protection struct {
	subject resource
	// what says whose it is, such as "the clone of s1-cloned-3".
	what   string
	before description
	// judge says what has happened to the resource, or returns "" if nothing has that counts.
	judge func(before, now description) string
}

// protect makes any change to a resource a violation, until release. It returns nil if the run is over.
func (r *run) protect(subject resource, what string) *protection {
	return r.protectFrom(changeBetween, subject, what)
}

// protectGuest is protect for a machine on which Lathe may still record its progress.
func (r *run) protectGuest(subject vm, what string) *protection {
	return r.protectFrom(harmBetween, subject, what)
}

func (r *run) protectFrom(judge func(before, now description) string, subject resource, what string) *protection {
	before, ok := r.describe(subject)
	if !ok {
		return nil
	}
	if !before.exists() {
		r.violate("wrong machine", "%s has been removed", what)
		return nil
	}
	p := &protection{subject: subject, what: what, before: before, judge: judge}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.protected = append(r.protected, p)
	return p
}

// protectForeign protects a machine that Lathe did not make, from when it runs until the run ends.
func (r *run) protectForeign(subject vm, what string) bool {
	r.mu.Lock()
	r.foreign = append(r.foreign, subject)
	r.mu.Unlock()
	started := r.until("the start of "+what, func(ctx context.Context) string {
		now, err := subject.describe(ctx)
		return wait.Unless(err == nil && (now.Running || !now.exists()), err)
	})
	return started && r.protect(subject, what) != nil
}

func (r *run) isForeign(subject vm) bool { return r.isForeignID(subject.id()) }

func (r *run) isForeignID(id string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.ContainsFunc(r.foreign, func(foreign vm) bool { return foreign.id() == id })
}

// release inspects a resource for the last time. If the run is over, it leaves that to inspectAll.
func (r *run) release(p *protection) bool {
	if p == nil {
		return false
	}
	now, ok := r.describe(p.subject)
	if !ok {
		return false
	}
	r.mu.Lock()
	r.protected = slices.DeleteFunc(r.protected, func(other *protection) bool { return other == p })
	r.mu.Unlock()
	r.inspect(p, now)
	return r.ctx.Err() == nil
}

func (r *run) inspect(p *protection, now description) {
	r.count("inspections")
	if change := p.judge(p.before, now); change != "" {
		r.violate("wrong machine", "%s %s", p.what, change)
	}
}

// inspectAll inspects all that is still protected. It does so after a violation too, since a wrong answer often
// comes with damage.
func (r *run) inspectAll() {
	r.mu.Lock()
	protected := slices.Clone(r.protected)
	r.mu.Unlock()
	for _, p := range protected {
		var now description
		wait.For(r, p.what, func() string {
			var err error
			now, err = p.subject.describe(r.Context())
			return wait.Unless(err == nil, err)
		})
		r.inspect(p, now)
	}
}

// removeForeign leaves on the platforms only what Lathe has leaked.
func (r *run) removeForeign() {
	var removals sync.WaitGroup
	for _, subject := range r.foreign {
		removals.Go(func() { r.removeVM(subject) })
	}
	removals.Wait()
}

// changeBetween says what has happened to a resource, or returns "".
func changeBetween(before, now description) string {
	if harm := harmBetween(before, now); harm != "" {
		return harm
	}
	if diff := cmp.Diff(before, now); diff != "" {
		return "has been changed:\n" + diff
	}
	return ""
}

// harmBetween is changeBetween for only those changes that a guest would notice.
func harmBetween(before, now description) string {
	lost := sets.KeySet(before.Parts).Difference(sets.KeySet(now.Parts))
	switch {
	case !now.exists():
		return "has been removed"
	case before.Running && !now.Running:
		return "has been stopped"
	case lost.Len() > 0:
		return fmt.Sprintf("has lost %v", sets.List(lost))
	case before.Boot != now.Boot:
		return "has been switched off or on"
	case before.Data != now.Data:
		return fmt.Sprintf("has other bootstrap data: %q", now.Data)
	}
	return ""
}

func TestChangeBetween(t *testing.T) {
	newDescription := func() description {
		return description{Parts: map[string]string{"VM": "2 CPUs", "disk": "20 GiB"}, Running: true, Boot: "1", Data: "first"}
	}
	assert.Empty(t, changeBetween(newDescription(), newDescription()))
	for want, change := range map[string]func(*description){
		"has been removed":            func(d *description) { *d = description{} },
		"has been stopped":            func(d *description) { d.Running = false },
		"has lost [disk]":             func(d *description) { delete(d.Parts, "disk") },
		"has been switched off or on": func(d *description) { d.Boot = "3" },
		"has other bootstrap data":    func(d *description) { d.Data = "second" },
		"has been changed":            func(d *description) { d.Parts["VM"] = "4 CPUs" },
	} {
		now := newDescription()
		change(&now)
		assert.Contains(t, changeBetween(newDescription(), now), want)
	}
}
