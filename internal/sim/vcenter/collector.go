package vcenter

import (
	"maps"
	"reflect"
	"slices"
	"strconv"
	"time"

	"github.com/google/uuid"
	"github.com/vmware/govmomi/simulator"
	"github.com/vmware/govmomi/vim25/methods"
	"github.com/vmware/govmomi/vim25/soap"
	"github.com/vmware/govmomi/vim25/types"
)

// govmomi's collector never reports that an object has left a filter, ignores versions, and outlives its session.

// maxUpdates is how many objects vCenter puts in one answer.
const maxUpdates = 100

type collector struct {
	session   string
	filters   []*filter
	version   int
	seen      int64
	pending   []update
	destroyed chan struct{}
}

type filter struct {
	ref  moref
	spec types.PropertyFilterSpec
	// told has the values that the client has been sent.
	told map[moref]map[string]types.AnyType
}

type update struct {
	filter moref
	types.ObjectUpdate
}

func (a *api) CreatePropertyCollector(ctx *simulator.Context, _ *types.CreatePropertyCollector) soap.HasFault {
	ref := moref{Type: "PropertyCollector", Value: uuid.NewString()}
	a.v.collectors[ref] = &collector{session: ctx.Session.Key, destroyed: make(chan struct{})}
	return &methods.CreatePropertyCollectorBody{Res: &types.CreatePropertyCollectorResponse{Returnval: ref}}
}

func (a *api) DestroyPropertyCollector(_ *simulator.Context, req *types.DestroyPropertyCollector) soap.HasFault {
	a.v.destroyCollector(req.This)
	return &methods.DestroyPropertyCollectorBody{Res: &types.DestroyPropertyCollectorResponse{}}
}

func (v *VCenter) destroyCollector(ref moref) {
	if c := v.collectors[ref]; c != nil {
		close(c.destroyed)
		delete(v.collectors, ref)
	}
}

func (a *api) CreateFilter(ctx *simulator.Context, req *types.CreateFilter) soap.HasFault {
	c := a.v.collectors[req.This]
	if c == nil {
		return refuse("this simulator has filters only on collectors that a session has made", &types.NotSupported{})
	}
	if _, fault := a.v.read(ctx, withoutPaths(req.Spec)); fault != nil {
		return refuse("", fault)
	}
	ref := moref{Type: "PropertyFilter", Value: uuid.NewString()}
	c.filters = append(c.filters, &filter{ref: ref, spec: req.Spec, told: map[moref]map[string]types.AnyType{}})
	a.v.changes.regroup()
	return &methods.CreateFilterBody{Res: &types.CreateFilterResponse{Returnval: ref}}
}

func (a *api) DestroyPropertyFilter(_ *simulator.Context, req *types.DestroyPropertyFilter) soap.HasFault {
	if c := a.v.collectorWithFilter(req.This); c != nil {
		c.filters = slices.DeleteFunc(c.filters, func(f *filter) bool { return f.ref == req.This })
		c.pending = slices.DeleteFunc(c.pending, func(u update) bool { return u.filter == req.This })
	}
	return &methods.DestroyPropertyFilterBody{Res: &types.DestroyPropertyFilterResponse{}}
}

// collectorWithFilter returns the collector that has a filter, or nil.
func (v *VCenter) collectorWithFilter(ref moref) *collector {
	if ref.Type != "PropertyFilter" {
		return nil
	}
	for _, c := range v.collectors {
		if slices.ContainsFunc(c.filters, func(f *filter) bool { return f.ref == ref }) {
			return c
		}
	}
	return nil
}

func (a *api) WaitForUpdatesEx(ctx *simulator.Context, req *types.WaitForUpdatesEx) soap.HasFault {
	v, c := a.v, a.v.collectors[req.This]
	switch {
	case c == nil:
		return refuse("", &types.ManagedObjectNotFound{Obj: req.This})
	case req.Version == "":
		c.pending, c.seen = nil, -1
		for _, f := range c.filters {
			clear(f.told)
		}
	case req.Version != strconv.Itoa(c.version):
		return refuse("", &types.InvalidCollectorVersion{})
	}
	var timeout <-chan time.Time
	if req.Options != nil && req.Options.MaxWaitSeconds != nil {
		timeout = time.After(time.Duration(*req.Options.MaxWaitSeconds) * time.Second)
	}
	for caller := v.serving.ctx; len(c.pending) == 0; {
		next, fault := v.gather(ctx, c)
		if fault != nil {
			return refuse("", fault)
		}
		if len(c.pending) > 0 {
			break
		}
		var answer soap.HasFault
		v.unlocked(func() {
			select {
			case <-next:
			case <-timeout:
				answer = &methods.WaitForUpdatesExBody{Res: &types.WaitForUpdatesExResponse{}}
			case <-c.destroyed:
			case <-caller.Done():
			}
		})
		if v.collectors[req.This] == nil || caller.Err() != nil {
			return refuse("The task was canceled.", &types.RequestCanceled{})
		}
		if answer != nil {
			return answer
		}
	}
	return &methods.WaitForUpdatesExBody{Res: &types.WaitForUpdatesExResponse{Returnval: c.nextPage()}}
}

func (c *collector) nextPage() *types.UpdateSet {
	page := c.pending[:min(len(c.pending), maxUpdates)]
	c.pending = c.pending[len(page):]
	c.version++
	set := &types.UpdateSet{Version: strconv.Itoa(c.version), Truncated: new(len(c.pending) > 0)}
	for _, one := range page {
		if len(set.FilterSet) == 0 || set.FilterSet[len(set.FilterSet)-1].Filter != one.filter {
			set.FilterSet = append(set.FilterSet, types.PropertyFilterUpdate{Filter: one.filter})
		}
		last := &set.FilterSet[len(set.FilterSet)-1]
		last.ObjectSet = append(last.ObjectSet, one.ObjectUpdate)
	}
	return set
}

// gather queues what the client has not been told, and returns a channel that tells of the next change.
func (v *VCenter) gather(ctx *simulator.Context, c *collector) (<-chan struct{}, types.BaseMethodFault) {
	touched, regrouped, now, next := v.changes.since(c.seen)
	c.seen = now
	for _, f := range c.filters {
		members := slices.Collect(maps.Keys(f.told))
		if regrouped {
			objects, fault := v.read(ctx, withoutPaths(f.spec))
			if fault != nil {
				return nil, fault
			}
			left := maps.Clone(f.told)
			members = members[:0]
			for _, object := range objects {
				members = append(members, object.Obj)
				delete(left, object.Obj)
			}
			for ref := range left {
				delete(f.told, ref)
				c.pending = append(c.pending, update{f.ref, types.ObjectUpdate{Kind: types.ObjectUpdateKindLeave, Obj: ref}})
			}
		}
		changed := types.PropertyFilterSpec{PropSet: f.spec.PropSet}
		for _, ref := range members {
			if touched[ref] || f.told[ref] == nil {
				changed.ObjectSet = append(changed.ObjectSet, types.ObjectSpec{Obj: ref})
			}
		}
		objects, fault := v.read(ctx, changed)
		if fault != nil {
			return nil, fault
		}
		for _, object := range objects {
			if one, ok := f.compare(object); ok {
				c.pending = append(c.pending, update{f.ref, one})
			}
		}
	}
	return next, nil
}

func (f *filter) compare(object types.ObjectContent) (types.ObjectUpdate, bool) {
	before, now := f.told[object.Obj], map[string]types.AnyType{}
	one := types.ObjectUpdate{Kind: types.ObjectUpdateKindModify, Obj: object.Obj}
	if before == nil {
		one.Kind = types.ObjectUpdateKindEnter
	}
	for _, property := range object.PropSet {
		now[property.Name] = property.Val
		if !reflect.DeepEqual(before[property.Name], property.Val) {
			one.ChangeSet = append(one.ChangeSet, types.PropertyChange{Name: property.Name, Op: types.PropertyChangeOpAssign, Val: property.Val})
		}
	}
	for name := range before {
		if now[name] == nil {
			one.ChangeSet = append(one.ChangeSet, types.PropertyChange{Name: name, Op: types.PropertyChangeOpAssign})
		}
	}
	f.told[object.Obj] = now
	return one, before == nil || len(one.ChangeSet) > 0
}

// withoutPaths selects the same objects, and none of their properties.
func withoutPaths(spec types.PropertyFilterSpec) types.PropertyFilterSpec {
	spec.PropSet = slices.Clone(spec.PropSet)
	for i := range spec.PropSet {
		spec.PropSet[i].PathSet, spec.PropSet[i].All = nil, nil
	}
	return spec
}
