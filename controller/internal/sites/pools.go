package sites

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/cluster-api-lathe/lathe/clients"
	"github.com/cluster-api-lathe/lathe/internal/target"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

const listSitesTimeout = 5 * time.Second

// Pools says which lathe-servers serve which sites.
type Pools struct {
	Default           *clients.Client
	BySite, ByBackend map[string]*clients.Client
}

// Close ends every connection.
func (p Pools) Close() error {
	var errs []error
	for _, pool := range slices.AppendSeq(p.shared(), maps.Values(p.BySite)) {
		errs = append(errs, pool.Close())
	}
	return errors.Join(errs...)
}

// shared returns the pools that may serve more than one site.
func (p Pools) shared() []*clients.Client {
	all := []*clients.Client{p.Default}
	for _, backend := range slices.Sorted(maps.Keys(p.ByBackend)) {
		all = append(all, p.ByBackend[backend])
	}
	return all
}

// find returns the pool for a site. A cluster's spec need not say which backend a named site has, so the pools are
// asked. It fails if no pool lists the site and one of them could not be asked.
func (p Pools) find(ctx context.Context, t target.Target) (*clients.Client, error) {
	if own := p.BySite[t.Site]; own != nil {
		return own, nil
	}
	if t.Inline != nil || len(p.ByBackend) == 0 {
		return cmp.Or(p.ByBackend[t.Backend], p.Default), nil
	}
	var lastErr error
	for _, pool := range p.shared() {
		ctx, cancel := context.WithTimeout(ctx, listSitesTimeout)
		list, err := pool.Sites.List(ctx, &lathev1.ListSitesRequest{})
		cancel()
		if err != nil {
			lastErr = err
		}
		for _, site := range list.GetSites() {
			if site.GetName() == t.Site {
				return cmp.Or(p.ByBackend[site.GetBackend()], p.Default), nil
			}
		}
	}
	return p.Default, lastErr
}
