package machine

import (
	"cmp"
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/controller/internal/condition"
	"github.com/cluster-api-lathe/lathe/controller/internal/objects"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

var addressTypes = map[lathev1.AddressType]clusterv1.MachineAddressType{
	lathev1.AddressType_ADDRESS_TYPE_INTERNAL_IP:  clusterv1.MachineInternalIP,
	lathev1.AddressType_ADDRESS_TYPE_EXTERNAL_IP:  clusterv1.MachineExternalIP,
	lathev1.AddressType_ADDRESS_TYPE_HOSTNAME:     clusterv1.MachineHostName,
	lathev1.AddressType_ADDRESS_TYPE_INTERNAL_DNS: clusterv1.MachineInternalDNS,
	lathev1.AddressType_ADDRESS_TYPE_EXTERNAL_DNS: clusterv1.MachineExternalDNS,
}

const maxAddressLength = 256

// publish writes what the pass has found, if that is news.
func (p *pass) publish(ctx context.Context) error {
	status := &p.Object.Status
	if p.failure != nil {
		p.provisioned = condition.Reason(p.failure.Reason).Trouble("%s", p.failure.Message)
		status.Failure = p.failure
	}
	ready := p.summary()
	if p.holdsBack(ready) {
		return nil
	}
	if p.hasRun() {
		status.Initialization.Provisioned = new(true)
	}
	status.Addresses, status.FailureDomain = p.addresses(), cmp.Or(p.report.GetFailureDomain(), status.FailureDomain)
	if p.report == nil && p.Object.Spec.ProviderID == "" && p.provisioned.IsSet() {
		p.bootstrapped = p.provisioned
	}
	objects.Set(p.Object, &status.Conditions, infrav1.ProvisionedCondition, p.provisioned)
	objects.Set(p.Object, &status.Conditions, infrav1.BootstrappedCondition, p.bootstrapped)
	if err := p.SaveTurn(ctx, objects.SetReady(p.Object, &status.Progress, ready, false), ready); err != nil {
		return err
	}
	return p.replace(ctx)
}

// summary is the Ready condition: the first thing that stands in the machine's way.
func (p *pass) summary() condition.Condition {
	held := p.report.GetState() == lathev1.MachineState_MACHINE_STATE_HELD && !p.provisioned.Warning
	switch {
	case held, p.provisioned.IsTrue() && !p.bootstrapped.IsTrue():
		return p.bootstrapped
	case p.provisioned.IsTrue():
		return condition.Ready.Good(p.provisioned.Message)
	}
	return p.provisioned
}

// hasRun is also true after a move, which loses the status: the Machine has a provider ID only if the machine ran.
func (p *pass) hasRun() bool {
	id := p.Object.Spec.ProviderID
	return id != "" && (ptr.Deref(p.Object.Status.Initialization.Provisioned, false) ||
		p.report.GetState() == lathev1.MachineState_MACHINE_STATE_RUNNING || p.machine != nil && p.machine.Spec.ProviderID == id)
}

// addresses keeps the last known through a reboot, or a guest agent's silence.
func (p *pass) addresses() (addresses []clusterv1.MachineAddress) {
	for _, address := range p.report.GetAddresses() {
		if kind, text := addressTypes[address.GetType()], address.GetAddress(); kind != "" && text != "" && len(text) <= maxAddressLength {
			addresses = append(addresses, clusterv1.MachineAddress{Type: kind, Address: text})
		}
	}
	return ownAddresses(addresses, p.Object.Status.Addresses, virtualIP(p.cluster, p.Object.Spec))
}

// replace hands a failed machine's Machine to its MachineHealthCheck, or deletes it if the user has asked for that.
func (p *pass) replace(ctx context.Context) error {
	if p.failure == nil || !p.failure.Replace || p.machine == nil || p.machine.DeletionTimestamp != nil {
		return nil
	}
	if objects.IsAnnotated(p.Object, infrav1.DeleteOnFailureAnnotation) || objects.IsAnnotated(p.machine, infrav1.DeleteOnFailureAnnotation) {
		return client.IgnoreNotFound(p.Client.Delete(ctx, p.machine, client.Preconditions{UID: &p.machine.UID}))
	}
	if metav1.HasAnnotation(p.machine.ObjectMeta, clusterv1.RemediateMachineAnnotation) {
		return nil
	}
	base := p.machine.DeepCopy()
	base.UID = ""
	metav1.SetMetaDataAnnotation(&p.machine.ObjectMeta, clusterv1.RemediateMachineAnnotation, "")
	return client.IgnoreNotFound(p.Client.Patch(ctx, p.machine, client.MergeFrom(base)))
}
