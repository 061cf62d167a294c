package importsource

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/controller/internal/condition"
	"github.com/cluster-api-lathe/lathe/controller/internal/forklift"
	"github.com/cluster-api-lathe/lathe/controller/internal/owned"
	"github.com/cluster-api-lathe/lathe/controller/internal/workers"
	"github.com/cluster-api-lathe/lathe/internal/manifest"
)

const (
	// pageBytes is a quarter of what a ConfigMap can hold.
	pageBytes = 256 << 10
	// maxText and maxListed bound one VM's entry.
	maxText, maxListed = 512, 10
)

var pageKind = corev1.SchemeGroupVersion.WithKind("ConfigMap")

// listing is a source's VMs, as pages of JSON.
type listing struct {
	count int
	pages []string
}

// memory has the last listing, and is about one version of the Provider.
type memory struct {
	listing *listing
	about   string
	next    time.Time
}

// publishVMs keeps the last list when it cannot get another, and gives the InventoryCurrent condition.
func (p *pass) publishVMs(ctx context.Context) (condition.Condition, error) {
	m := p.memory
	if p.provider == nil {
		*m = memory{}
		return condition.InventoryStale.Waiting("the VMs are listed only while Forklift is connected to vCenter"), nil
	}
	about := manifest.Digest([]any{p.provider.GetUID(), p.provider.GetGeneration()})
	if p.session.Track(about); m.about != about {
		*m = memory{}
	}
	if !p.session.Busy() && !p.Wait(max(min(p.session.RetryIn(), time.Until(p.session.Ended.Add(p.settings.Recheck))), time.Until(m.next))) {
		settings, uid := p.settings, p.provider.GetUID()
		workers.Go(p.session, forklift.ReadTimeout, func(ctx context.Context) (*listing, error) {
			return forklift.Read(ctx, settings, uid, list)
		}, func(found *listing, err error) {
			if err == nil {
				*m = memory{found, about, time.Now().Add(settings.Recheck)}
			}
		})
	}
	switch err := p.session.Err; {
	case errors.Is(err, forklift.ErrLoading):
		return condition.InventoryStale.Waiting("%v", err), nil
	case err != nil:
		return condition.InventoryStale.Trouble("%v", err), nil
	case m.listing == nil:
		return condition.Condition{}, nil
	}
	return condition.Ready.Good("the list is Forklift's latest"), p.applyPages(ctx, m.listing)
}

// applyPages names each page after its content, so that the status goes from one whole list to another.
func (p *pass) applyPages(ctx context.Context, vms *listing) error {
	inventory := &infrav1.Inventory{Count: int32(vms.count)}
	for _, text := range vms.pages {
		page := owned.Named(pageKind, p.name("vms-"+manifest.Digest(text)[:8]))
		page.Object["data"] = forklift.Fields{infrav1.InventoryKey: text}
		if _, err := p.keeper.Apply(ctx, p.Object, page); err != nil {
			return err
		}
		inventory.Pages = append(inventory.Pages, page.GetName())
	}
	p.Object.Status.Inventory = inventory
	return nil
}

func (p *pass) prunePages(ctx context.Context) error {
	if p.Object.Status.Inventory == nil {
		return nil
	}
	var keep []*owned.Object
	for _, name := range p.Object.Status.Inventory.Pages {
		keep = append(keep, owned.Named(pageKind, name))
	}
	return p.keeper.Prune(ctx, p.Object, keep, pageKind)
}

func list(inventory forklift.Inventory) (*listing, error) {
	networks, err := inventory.Networks()
	if err != nil {
		return nil, err
	}
	vms, err := inventory.VMs("")
	slices.SortFunc(vms, func(a, b forklift.VM) int { return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.ID, b.ID)) })
	result, page := &listing{count: len(vms)}, []byte{}
	for i, vm := range vms {
		entry, _ := json.Marshal(summarize(vm, networks)) // Text and numbers always encode.
		if page = append(append(page, ",\n"...), entry...); len(page) >= pageBytes || i == len(vms)-1 {
			result.pages, page = append(result.pages, "["+string(page[1:])+"]"), page[:0]
		}
	}
	return result, err
}

func summarize(vm forklift.VM, networks map[string]string) infrav1.SourceVM {
	clip := func(text string) string { return condition.Clip(text, maxText) }
	entry := infrav1.SourceVM{
		ID: clip(vm.ID), Name: clip(vm.Name), Path: clip(vm.Path), PowerState: clip(vm.PowerState), Guest: clip(vm.GuestName), CPUs: vm.CPUCount, MemoryMiB: vm.MemoryMB,
	}
	var bytes int64
	for _, disk := range vm.Disks {
		bytes += disk.Capacity
	}
	entry.DiskGiB = (bytes + 1<<30 - 1) >> 30
	for _, nic := range vm.NICs[:min(len(vm.NICs), maxListed)] {
		entry.Networks = append(entry.Networks, clip(cmp.Or(networks[nic.Network.ID], nic.Network.ID)))
	}
	for _, concern := range vm.Concerns {
		entry.Concerns = append(entry.Concerns, clip(concern.Category+": "+concern.Label))
	}
	// This puts the critical ones first.
	slices.Sort(entry.Concerns)
	entry.Concerns = entry.Concerns[:min(len(entry.Concerns), maxListed)]
	return entry
}
