package peers

import (
	"cmp"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
)

// This file follows CAPV with its default feature gates, under which it makes no cluster modules. Every deployment zone
// counts as ready, and a VM has one card.

const (
	credentialsFinalizer = "vspherecluster/" + group
	claimFinalizer       = "vspherevm." + group + "/ip-claim-protection"
)

var capv = definition{
	prefix:      "VSphere",
	versions:    []string{"v1beta1", "v1beta2"},
	contracts:   map[string]string{"cluster.x-k8s.io/v1beta1": "v1beta1", "cluster.x-k8s.io/v1beta2": "v1beta2"},
	kinds:       []string{"Cluster", "ClusterTemplate", "Machine", "MachineTemplate", "VM"},
	globalKinds: []string{"ClusterIdentity", "DeploymentZone", "FailureDomain"},
	reconcilers: []reconciler{
		{capvKind("Cluster"), reconcileVSphereCluster},
		{capvKind("Machine"), reconcileVSphereMachine},
		{capvKind("VM"), reconcileVSphereVM},
	},
}

func capvKind(name string) schema.GroupVersionKind {
	return schema.GroupVersionKind{Group: group, Version: "v1beta2", Kind: "VSphere" + name}
}

// enterAsCAPV reports whether a reconcile goes on. Each of CAPV's reconcilers puts its finalizer back first, and only
// then looks at the pause, which it reports in a condition.
func (s *scope) enterAsCAPV(cluster *clusterv1.Cluster) bool {
	if added := s.addFinalizer(); added {
		return false
	}
	paused := metav1.Condition{Type: clusterv1.PausedCondition, Status: metav1.ConditionFalse, Reason: clusterv1.NotPausedReason}
	if s.isPaused(cluster) {
		paused.Status = metav1.ConditionTrue
		paused.Reason = clusterv1.PausedReason
	}
	s.setCondition(paused)
	return !s.isPaused(cluster)
}

func (s *scope) setCondition(condition metav1.Condition) {
	conditions := field[[]metav1.Condition](s.object, "status.conditions")
	condition.ObservedGeneration = s.object.GetGeneration()
	meta.SetStatusCondition(&conditions, condition)
	setField(s.object, "status.conditions", conditions)
}

func (s *scope) setProvisionedAsCAPV() {
	setField(s.object, "status.initialization.provisioned", true)
	s.setCondition(metav1.Condition{Type: clusterv1.ReadyCondition, Status: metav1.ConditionTrue, Reason: clusterv1.ReadyReason})
}

// reconcileVSphereCluster follows controllers/vspherecluster_reconciler.go. A deletion goes ahead without an owner.
func reconcileVSphereCluster(s *scope) error {
	cluster, err := s.ownerCluster()
	if err != nil {
		return err
	}
	if proceed := s.enterAsCAPV(cluster); !proceed {
		return nil
	}
	if s.isDeleting() {
		return deleteVSphereCluster(s, cluster)
	}
	if cluster == nil {
		return nil
	}
	if err := reportZones(s); err != nil {
		return err
	}
	err = editCredentials(s, func(secret *corev1.Secret) {
		s.own(secret)
		controllerutil.AddFinalizer(secret, credentialsFinalizer)
	})
	if err != nil {
		return err
	}
	s.setProvisionedAsCAPV()
	return nil
}

// credentialsName returns the name of a VSphereCluster's Secret, or "" if it has another kind of identity.
func credentialsName(vsphereCluster *unstructured.Unstructured) string {
	if field[string](vsphereCluster, "spec.identityRef.kind") != "Secret" {
		return ""
	}
	return field[string](vsphereCluster, "spec.identityRef.name")
}

func editCredentials(s *scope, edit func(*corev1.Secret)) error {
	name := credentialsName(s.object)
	if name == "" {
		return nil
	}
	secret := &corev1.Secret{}
	if err := s.get(name, secret); err != nil {
		return err
	}
	_, err := s.createOrPatch(secret, func() { edit(secret) })
	return err
}

// reportZones follows reconcileDeploymentZones.
func reportZones(s *scope) error {
	wanted := field[*metav1.LabelSelector](s.object, "spec.failureDomainSelector")
	if wanted == nil {
		return nil
	}
	selector, err := metav1.LabelSelectorAsSelector(wanted)
	if err != nil {
		return err
	}
	zones, err := s.list(s.ctx, capvKind("DeploymentZone"), client.MatchingLabelsSelector{Selector: selector})
	if err != nil {
		return err
	}
	var domains []clusterv1.FailureDomain
	for _, zone := range zones {
		if field[string](&zone, "spec.server") == field[string](s.object, "spec.server") {
			controlPlane := ptr.Deref(field[*bool](&zone, "spec.controlPlane"), true)
			domains = append(domains, clusterv1.FailureDomain{Name: zone.GetName(), ControlPlane: &controlPlane})
		}
	}
	if len(domains) > 0 {
		setField(s.object, "status.failureDomains", domains)
	}
	return nil
}

// deleteVSphereCluster deletes the credentials Secret, whoever owns it.
func deleteVSphereCluster(s *scope, cluster *clusterv1.Cluster) error {
	if cluster != nil {
		machines, err := s.list(s.ctx, capvKind("Machine"), client.MatchingLabels{clusterv1.ClusterNameLabel: cluster.Name})
		if err != nil || len(machines) > 0 {
			return cmp.Or(err, errWaiting)
		}
	}
	err := editCredentials(s, func(secret *corev1.Secret) { controllerutil.RemoveFinalizer(secret, credentialsFinalizer) })
	if client.IgnoreNotFound(err) != nil {
		return err
	}
	if name := credentialsName(s.object); name != "" && err == nil {
		s.record("deleted", "Secret", name)
		if err := s.client.Delete(s.ctx, &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: name}}); client.IgnoreNotFound(err) != nil {
			return err
		}
	}
	s.removeFinalizer()
	return nil
}

// reconcileVSphereMachine follows controllers/vspheremachine_controller.go and pkg/services/vimmachine.go.
func reconcileVSphereMachine(s *scope) error {
	machine, err := s.ownerMachine(s.object)
	if err != nil {
		return err
	}
	if machine == nil {
		// Even a paused one is let go. The garbage collector then deletes the VSphereVM that it owns.
		if s.isDeleting() {
			s.removeFinalizer()
		}
		return nil
	}
	cluster, err := s.labelledCluster(machine)
	if err != nil {
		return err
	}
	if proceed := s.enterAsCAPV(cluster); !proceed {
		return nil
	}
	vm := newObject(capvKind("VM"), machine.Name)
	if s.isDeleting() {
		err := s.client.Delete(s.ctx, vm)
		if apierrors.IsNotFound(err) {
			s.removeFinalizer()
			return nil
		}
		return cmp.Or(err, errWaiting)
	}
	if cluster == nil || !ptr.Deref(cluster.Status.Initialization.InfrastructureProvisioned, false) || machine.Spec.Bootstrap.DataSecretName == nil {
		return errWaiting
	}
	if err := writeVSphereVM(s, vm, machine, cluster); err != nil {
		return err
	}
	// CreateOrPatch drops an unstructured object's status.
	if err := s.get(vm.GetName(), vm); err != nil {
		return err
	}
	if !field[bool](vm, "status.ready") {
		return errWaiting
	}
	var addresses []clusterv1.MachineAddress
	for _, address := range field[[]string](vm, "status.addresses") {
		addresses = append(addresses, clusterv1.MachineAddress{Type: clusterv1.MachineExternalIP, Address: address})
	}
	setField(s.object, "status.addresses", append(addresses, clusterv1.MachineAddress{Type: clusterv1.MachineInternalDNS, Address: vm.GetName()}))
	providerID := "vsphere://" + field[string](vm, "spec.biosUUID")
	setField(s.object, "spec.providerID", providerID)
	s.setProvisionedAsCAPV()
	return s.setNodeProviderID(machine, vm.GetName(), providerID)
}

// writeVSphereVM follows createOrPatchVSphereVM, which makes a missing VSphereVM again, without a BIOS UUID.
func writeVSphereVM(s *scope, vm *unstructured.Unstructured, machine *clusterv1.Machine, cluster *clusterv1.Cluster) error {
	// FetchVSphereCluster goes by the name in the Cluster's reference, whatever its kind.
	vsphereCluster, err := s.getKind(capvKind("Cluster"), cluster.Spec.InfrastructureRef.Name)
	if err != nil {
		return err
	}
	placement, err := zonePlacement(s, machine.Spec.FailureDomain)
	if err != nil {
		return err
	}
	_, err = s.createOrPatch(vm, func() {
		s.own(vm)
		own := labels.Set{clusterv1.ClusterNameLabel: cluster.Name}
		if isControlPlane(machine) {
			own[clusterv1.MachineControlPlaneLabel] = ""
		}
		vm.SetLabels(labels.Merge(vm.GetLabels(), own))
		setField(vm, "spec.bootstrapRef.name", machine.Spec.Bootstrap.DataSecretName)
		for _, name := range []string{"server", "thumbprint"} {
			setField(vm, "spec."+name, field[string](vsphereCluster, "spec."+name))
		}
		for name, value := range field[map[string]any](s.object, "spec") {
			if name != "providerID" && name != "failureDomain" && name != "naming" {
				setField(vm, "spec."+name, value)
			}
		}
		for name, value := range placement {
			if value != "" {
				setField(vm, "spec."+name, value)
			}
		}
	})
	return err
}

// zonePlacement returns the fields of a VSphereVM that a deployment zone overrides, as generateOverrideFunc does.
func zonePlacement(s *scope, name string) (map[string]string, error) {
	if name == "" {
		return nil, nil
	}
	zone, err := s.getKind(capvKind("DeploymentZone"), name)
	if err != nil {
		return nil, err
	}
	domain, err := s.getKind(capvKind("FailureDomain"), field[string](zone, "spec.failureDomain"))
	if err != nil {
		return nil, err
	}
	return map[string]string{
		"server":       field[string](zone, "spec.server"),
		"folder":       field[string](zone, "spec.placementConstraint.folder"),
		"resourcePool": field[string](zone, "spec.placementConstraint.resourcePool"),
		"datacenter":   field[string](domain, "spec.topology.datacenter"),
		"datastore":    field[string](domain, "spec.topology.datastore"),
	}, nil
}
