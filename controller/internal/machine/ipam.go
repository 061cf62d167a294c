package machine

import (
	"context"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	ipamv1 "sigs.k8s.io/cluster-api/api/ipam/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/controller/internal/objects"
	"github.com/cluster-api-lathe/lathe/internal/target"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

// poolAddress is one entry of spec.addressesFromPools, with its claim and then its address once they exist.
type poolAddress struct {
	infrav1.PoolAddress
	claimName string
	claim     *ipamv1.IPAddressClaim
	address   *ipamv1.IPAddress
}

func claimName(object *infrav1.LatheMachine, index int) string {
	return fmt.Sprintf("%s-lathe-%d", target.Name(object.Name), index)
}

// claimNames returns the names of all the claims that a machine may have.
func claimNames(object *infrav1.LatheMachine) []string {
	if len(object.Spec.AdoptedAddressClaims) > 0 {
		return object.Spec.AdoptedAddressClaims
	}
	var names []string
	for i := range object.Spec.AddressesFromPools {
		names = append(names, claimName(object, i))
	}
	return names
}

func (r *reconciler) observePoolAddresses(ctx context.Context, object *infrav1.LatheMachine) ([]poolAddress, error) {
	var all []poolAddress
	for i, wanted := range object.Spec.AddressesFromPools {
		name := claimName(object, i)
		claim, err := objects.Find[ipamv1.IPAddressClaim](ctx, r.APIReader, object.Namespace, name)
		if err != nil {
			return nil, fmt.Errorf("reading IPAddressClaim %s: %w", name, err)
		}
		if claim != nil && !metav1.IsControlledBy(claim, object) {
			return nil, fmt.Errorf("IPAddressClaim %s belongs to something else", name)
		}
		entry := poolAddress{PoolAddress: wanted, claimName: name, claim: claim}
		// The address of a claim that is being deleted is about to be freed. A new claim follows once it has gone.
		if claim != nil && claim.DeletionTimestamp == nil && claim.Status.AddressRef.Name != "" {
			entry.address = &ipamv1.IPAddress{}
			key := client.ObjectKey{Namespace: object.Namespace, Name: claim.Status.AddressRef.Name}
			if err := r.APIReader.Get(ctx, key, entry.address); err != nil {
				return nil, fmt.Errorf("reading the address of IPAddressClaim %s: %w", name, err)
			}
		}
		all = append(all, entry)
	}
	return all, nil
}

// unclaimed returns the entries that have no claim yet.
func unclaimed(all []poolAddress) []poolAddress {
	return slices.DeleteFunc(slices.Clone(all), func(entry poolAddress) bool { return entry.claim != nil })
}

// describePending has a phrase for each claim that its pool has not served yet.
func describePending(all []poolAddress) (phrases []string) {
	for _, entry := range all {
		if entry.claim == nil || entry.address != nil {
			continue
		}
		phrase := fmt.Sprintf("%s %s to serve IPAddressClaim %s", entry.PoolRef.Kind, entry.PoolRef.Name, entry.claimName)
		ready := meta.FindStatusCondition(entry.claim.Status.Conditions, clusterv1.ReadyCondition)
		if ready != nil && ready.Message != "" {
			phrase += ": " + ready.Message
		}
		phrases = append(phrases, phrase)
	}
	return phrases
}

// isRefused is true if the IPAM provider says that it cannot serve the claim, as when its pool is exhausted.
func (p poolAddress) isRefused() bool {
	return p.claim != nil && p.address == nil && meta.IsStatusConditionFalse(p.claim.Status.Conditions, clusterv1.ReadyCondition)
}

// staticAddresses is for entries that all have their address.
func staticAddresses(all []poolAddress) (addresses []*lathev1.StaticAddress) {
	for _, entry := range all {
		served := entry.address.Spec
		addresses = append(addresses, &lathev1.StaticAddress{
			Interface: ptr.Deref(entry.Interface, 0),
			Address:   fmt.Sprintf("%s/%d", served.Address, ptr.Deref(served.Prefix, 0)),
			Gateway:   served.Gateway,
		})
	}
	return addresses
}

// claimAddresses makes the missing claims. Their finalizer keeps each address until the VM is gone.
func (r *reconciler) claimAddresses(ctx context.Context, o *observed) error {
	for _, entry := range unclaimed(o.poolAddresses) {
		claim := &ipamv1.IPAddressClaim{
			ObjectMeta: metav1.ObjectMeta{
				Namespace:  o.object.Namespace,
				Name:       entry.claimName,
				Finalizers: []string{infrav1.Finalizer},
				Labels:     map[string]string{objects.CacheLabel: "address", clusterv1.ClusterNameLabel: o.cluster.Name},
			},
			Spec: ipamv1.IPAddressClaimSpec{ClusterName: o.cluster.Name, PoolRef: entry.PoolRef},
		}
		if r.WatchFilter != "" {
			claim.Labels[clusterv1.WatchLabel] = r.WatchFilter
		}
		if err := controllerutil.SetControllerReference(o.object, claim, r.Client.Scheme()); err != nil {
			return err
		}
		if err := r.Client.Create(ctx, claim); err != nil {
			return fmt.Errorf("creating IPAddressClaim %s: %w", claim.Name, err)
		}
	}
	return nil
}

// releaseClaims takes the finalizer off a machine's claims and deletes them. With keep, they instead lose their owner,
// so that the garbage collector leaves them for the user to delete.
func (r *reconciler) releaseClaims(ctx context.Context, object *infrav1.LatheMachine, keep bool) error {
	for _, name := range claimNames(object) {
		claim, err := objects.Find[ipamv1.IPAddressClaim](ctx, r.APIReader, object.Namespace, name)
		if err != nil {
			return fmt.Errorf("reading IPAddressClaim %s: %w", name, err)
		}
		if claim == nil || !metav1.IsControlledBy(claim, object) {
			continue
		}

		released := claim.DeepCopy()
		controllerutil.RemoveFinalizer(released, infrav1.Finalizer)
		if keep {
			isOwner := func(owner metav1.OwnerReference) bool { return owner.UID == object.UID }
			released.OwnerReferences = slices.DeleteFunc(released.OwnerReferences, isOwner)
		}
		err = r.Client.Patch(ctx, released, client.MergeFromWithOptions(claim, client.MergeFromWithOptimisticLock{}))
		if err == nil && !keep {
			err = r.Client.Delete(ctx, claim, client.Preconditions{UID: &claim.UID})
		}
		if client.IgnoreNotFound(err) != nil {
			return fmt.Errorf("releasing IPAddressClaim %s: %w", name, err)
		}
	}
	return nil
}
