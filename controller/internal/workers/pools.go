// Package workers is the controller's side of the wire: pools of workers, shared watches, and calls that no
// reconcile waits for.
package workers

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

const searchTimeout = 5 * time.Second

// Pools says which workers serve which sites.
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

// shared has the pools that are not one site's.
func (p Pools) shared() []*clients.Client {
	all := []*clients.Client{p.Default}
	for _, backend := range slices.Sorted(maps.Keys(p.ByBackend)) {
		all = append(all, p.ByBackend[backend])
	}
	return all
}

// find asks the pools about a named site, since a cluster's spec need not tell its backend. It fails if the pool
// that it could not ask may be the one.
func (p Pools) find(ctx context.Context, t target.Target) (*clients.Client, error) {
	if own := p.BySite[t.Site]; own != nil {
		return own, nil
	}
	if t.Inline != nil || len(p.ByBackend) == 0 {
		return cmp.Or(p.ByBackend[t.Backend], p.Default), nil
	}
	var failure error
	for _, pool := range p.shared() {
		ctx, cancel := context.WithTimeout(ctx, searchTimeout)
		list, err := pool.Sites.List(ctx, &lathev1.ListSitesRequest{})
		cancel()
		failure = cmp.Or(err, failure)
		for _, site := range list.GetSites() {
			if site.GetName() == t.Site {
				return cmp.Or(p.ByBackend[site.GetBackend()], p.Default), nil
			}
		}
	}
	return p.Default, failure
}
