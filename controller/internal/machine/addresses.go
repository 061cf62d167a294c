package machine

import (
	"context"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	ipamv1 "sigs.k8s.io/cluster-api/api/ipam/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/controller/internal/condition"
	"github.com/cluster-api-lathe/lathe/controller/internal/objects"
	"github.com/cluster-api-lathe/lathe/internal/target"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

func (p *pass) claimName(i int) string {
	return fmt.Sprintf("%s-lathe-%d", target.Name(p.Object.Name), i)
}

// addPoolAddresses claims the machine's addresses, all at once, and adds them to its spec.
func (p *pass) addPoolAddresses(ctx context.Context, spec *lathev1.MachineSpec) error {
	if len(p.Object.Spec.AddressesFromPools) == 0 {
		return nil
	}
	if err := p.bind(ctx); err != nil {
		return err
	}
	var pending []string
	for i, wanted := range p.Object.Spec.AddressesFromPools {
		claim, err := p.claim(ctx, p.claimName(i), wanted.PoolRef)
		if err != nil {
			return err
		}
		if claim.Status.AddressRef.Name == "" {
			pending = append(pending, describePending(claim))
			continue
		}
		var address ipamv1.IPAddress
		if err := p.Live.Get(ctx, client.ObjectKey{Namespace: claim.Namespace, Name: claim.Status.AddressRef.Name}, &address); err != nil {
			return err
		}
		spec.StaticAddresses = append(spec.StaticAddresses, &lathev1.StaticAddress{
			Interface: ptr.Deref(wanted.Interface, 0), Gateway: address.Spec.Gateway,
			Address: fmt.Sprintf("%s/%d", address.Spec.Address, ptr.Deref(address.Spec.Prefix, 0)),
		})
	}
	if len(pending) > 0 {
		return condition.BlockedError{Condition: condition.WaitingForIPAddress.Waiting("waiting for %s", strings.Join(pending, "; "))}
	}
	return nil
}

func describePending(claim *ipamv1.IPAddressClaim) string {
	text := fmt.Sprintf("%s %s to serve IPAddressClaim %s", claim.Spec.PoolRef.Kind, claim.Spec.PoolRef.Name, claim.Name)
	if ready := meta.FindStatusCondition(claim.Status.Conditions, clusterv1.ReadyCondition); ready != nil && ready.Message != "" {
		text += ": " + ready.Message
	}
	return text
}

func (p *pass) claim(ctx context.Context, name string, pool ipamv1.IPPoolReference) (*ipamv1.IPAddressClaim, error) {
	for _, reader := range []client.Reader{p.Client, p.Live} {
		claim, err := objects.Find[ipamv1.IPAddressClaim](ctx, reader, p.Object.Namespace, name)
		if claim != nil && !metav1.IsControlledBy(claim, p.Object) {
			err = fmt.Errorf("IPAddressClaim %s belongs to something else", name)
		}
		if claim != nil || err != nil {
			return claim, err
		}
	}
	claim := &ipamv1.IPAddressClaim{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: p.Object.Namespace, Name: name, Finalizers: []string{infrav1.Finalizer},
			Labels: map[string]string{objects.CacheLabel: "address", clusterv1.ClusterNameLabel: p.cluster.Name},
		},
		Spec: ipamv1.IPAddressClaimSpec{ClusterName: p.cluster.Name, PoolRef: pool},
	}
	if p.WatchFilter != "" {
		claim.Labels[clusterv1.WatchLabel] = p.WatchFilter
	}
	if err := controllerutil.SetControllerReference(p.Object, claim, p.Client.Scheme()); err != nil {
		return nil, err
	}
	return claim, p.Client.Create(ctx, claim)
}

// releaseAddresses comes only once the machine is gone, so that no other gets an address that is in use.
func (p *pass) releaseAddresses(ctx context.Context) error {
	for i := range p.Object.Spec.AddressesFromPools {
		claim, err := objects.Find[ipamv1.IPAddressClaim](ctx, p.Live, p.Object.Namespace, p.claimName(i))
		if err != nil {
			return err
		}
		if claim == nil || !metav1.IsControlledBy(claim, p.Object) {
			continue
		}
		if base := claim.DeepCopy(); controllerutil.RemoveFinalizer(claim, infrav1.Finalizer) {
			err = p.Client.Patch(ctx, claim, client.MergeFromWithOptions(base, client.MergeFromWithOptimisticLock{}))
		}
		if err == nil {
			err = p.Client.Delete(ctx, claim, client.Preconditions{UID: &claim.UID})
		}
		if client.IgnoreNotFound(err) != nil {
			return err
		}
	}
	return nil
}
