package manifestcheck

import (
	"cmp"
	"context"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// checkPools checks that each IPAM pool's kind is installed and that the pool exists. Without either, a machine waits
// for its address for ever.
func (c *checker) checkPools(ctx context.Context) {
	kinds := map[schema.GroupKind]kindLookup{}
	for _, o := range c.objects {
		if o.key.kind == "CustomResourceDefinition" {
			spec := o.root().at("spec")
			kinds[schema.GroupKind{Group: spec.at("group").text(), Kind: spec.at("names.kind").text()}] = kindLookup{}
		}
	}
	for _, g := range c.groups {
		for i, wanted := range g.spec.AddressesFromPools {
			path := fmt.Sprintf("addressesFromPools[%d].poolRef", i)
			if !g.knows(path) {
				continue
			}
			c.ran(poolsCheck)
			kind := schema.GroupKind{Group: wanted.PoolRef.APIGroup, Kind: wanted.PoolRef.Kind}
			if _, found := kinds[kind]; !found {
				kinds[kind] = c.lookUpKind(kind)
			}
			switch lookup := kinds[kind]; {
			case meta.IsNoMatchError(lookup.err):
				c.fail(poolsCheck, g.fieldAt(path+".kind"), "Install the IPAM provider, or correct the pool's apiGroup and kind.",
					"the management cluster has no kind %s in %s", kind.Kind, kind.Group)
			case lookup.err != nil:
				c.warn(poolsCheck, g.fieldAt(path+".kind"), "Give the management cluster with --kubeconfig.",
					"whether %s is installed was not checked, since no management cluster could be asked: %v", kind.Kind, lookup.err)
			default:
				c.checkPool(ctx, g, path, key{group: kind.Group, kind: kind.Kind, namespace: g.holder.key.namespace, name: wanted.PoolRef.Name}, lookup.mapping)
			}
		}
	}
}

// kindLookup is what the management cluster says of a kind. It is the zero value for a kind whose CRD is in the file.
type kindLookup struct {
	mapping *meta.RESTMapping
	err     error
}

func (c *checker) lookUpKind(kind schema.GroupKind) kindLookup {
	management, err := c.connect()
	if err != nil {
		return kindLookup{err: err}
	}
	mapping, err := management.RESTMapper().RESTMapping(kind)
	if err != nil && !meta.IsNoMatchError(err) {
		// A cluster that does not answer is not waited for again.
		c.management = nil
		c.managementErr = err
	}
	return kindLookup{mapping: mapping, err: err}
}

func (c *checker) checkPool(ctx context.Context, g *group, path string, pool key, mapping *meta.RESTMapping) {
	const advice = "Create the pool, or correct its name."
	withoutNamespace := pool
	withoutNamespace.namespace = c.namespaceOr("")
	if c.byKey[pool] != nil || c.byKey[withoutNamespace] != nil {
		return
	}
	field := g.fieldAt(path + ".name")
	if mapping == nil || c.management == nil {
		c.warn(poolsCheck, field, advice, "%s %q is not in the file", pool.kind, pool.name)
		return
	}
	found := &metav1.PartialObjectMetadata{}
	found.SetGroupVersionKind(mapping.GroupVersionKind)
	namespace := cmp.Or(c.tenantOf(g.holder), c.management.Namespace)
	err := c.management.Get(ctx, client.ObjectKey{Namespace: namespace, Name: pool.name}, found)
	switch {
	case apierrors.IsNotFound(err):
		c.warn(poolsCheck, field, advice, "%s %q is neither in the file nor in the management cluster", pool.kind, pool.name)
	case err != nil:
		c.warn(poolsCheck, field, "Check that the pool exists.", "whether %s %q exists was not checked: %v", pool.kind, pool.name, err)
	}
}
