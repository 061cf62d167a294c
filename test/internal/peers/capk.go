package peers

import (
	"bytes"
	"cmp"
	"crypto/ed25519"
	"encoding/pem"
	"fmt"

	"golang.org/x/crypto/ssh"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/utils/ptr"
	virt "kubevirt.io/api/core/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/cluster-api-lathe/lathe/internal/sim/kubevirt"
)

// This file follows CAPK. None of its reconcilers looks at the pause. CAPK filters out a paused object's own events,
// but a Machine's event or a timer starts a reconcile all the same. The stand-in makes no SSH check, and uses the
// simulator whatever infraClusterSecretRef says.

var capk = definition{
	prefix:    "Kubevirt",
	versions:  []string{"v1alpha1"},
	contracts: map[string]string{"cluster.x-k8s.io/v1beta1": "v1alpha1"},
	kinds:     []string{"Cluster", "ClusterTemplate", "Machine", "MachineTemplate"},
	reconcilers: []reconciler{
		{capkKind("Cluster"), reconcileKubevirtCluster},
		{capkKind("Machine"), reconcileKubevirtMachine},
		{capkKind("MachineTemplate"), reconcileKubevirtMachineTemplate},
	},
}

func capkKind(name string) schema.GroupVersionKind {
	return schema.GroupVersionKind{Group: group, Version: "v1alpha1", Kind: "Kubevirt" + name}
}

func isExternallyManaged(object client.Object) bool {
	_, annotated := object.GetAnnotations()[clusterv1.ManagedByAnnotation]
	return annotated
}

func (s *scope) setProvisionedAsCAPK() {
	setField(s.object, "status.ready", true)
	setField(s.object, "status.initialization.provisioned", true)
}

// existsAtKubeVirt reads an object at the platform.
func (s *scope) existsAtKubeVirt(namespace, name string, into client.Object) (bool, error) {
	err := s.options.KubeVirt.Client.Get(s.ctx, client.ObjectKey{Namespace: namespace, Name: name}, into)
	return err == nil, client.IgnoreNotFound(err)
}

// reconcileKubevirtCluster follows controllers/kubevirtcluster_controller.go. Without an owner it does nothing, even for
// a deletion. It makes a missing Service again.
func reconcileKubevirtCluster(s *scope) error {
	cluster, err := s.ownerCluster()
	if err != nil || cluster == nil || isExternallyManaged(s.object) {
		return err
	}
	if added := s.addFinalizer(); added {
		return nil
	}
	template := field[corev1.Service](s.object, "spec.controlPlaneServiceTemplate")
	namespace := cmp.Or(template.Namespace, cluster.Namespace)
	name := cluster.Name + "-lb"
	service := &corev1.Service{}
	exists, err := s.existsAtKubeVirt(namespace, name, service)
	if err != nil {
		return err
	}
	if s.isDeleting() {
		if exists {
			s.record("deleted", "Service", name)
		}
		return deleteKubevirtCluster(s, namespace, cluster.Name)
	}
	if !exists {
		s.record("created", "Service", name)
		service, err = s.options.KubeVirt.CreateCAPKService(s.ctx, namespace, cluster.Name, template.Spec.Type)
		if err != nil {
			return err
		}
	}
	if field[string](s.object, "spec.controlPlaneEndpoint.host") == "" {
		host := serviceAddress(service)
		if host == "" {
			return errWaiting
		}
		setField(s.object, "spec.controlPlaneEndpoint", clusterv1.APIEndpoint{Host: host, Port: 6443})
	}
	if err := ensureSSHKeys(s, cluster.Name); err != nil {
		return err
	}
	s.setProvisionedAsCAPK()
	return nil
}

func serviceAddress(service *corev1.Service) string {
	if service.Spec.Type != corev1.ServiceTypeLoadBalancer {
		return service.Spec.ClusterIP
	}
	if ingress := service.Status.LoadBalancer.Ingress; len(ingress) > 0 {
		return ingress[0].IP
	}
	return ""
}

// deleteKubevirtCluster deletes the Service and the extra resources. Of their five kinds it knows only ConfigMaps.
func deleteKubevirtCluster(s *scope, namespace, cluster string) error {
	if err := s.options.KubeVirt.DeleteCAPKService(s.ctx, namespace, cluster); err != nil {
		return err
	}
	extra := client.MatchingLabels{clusterv1.ClusterNameLabel: cluster, "capk.cluster.x-k8s.io/template-kind": "extra-resource"}
	if err := s.client.DeleteAllOf(s.ctx, &corev1.ConfigMap{}, extra); err != nil {
		return err
	}
	s.removeFinalizer()
	return nil
}

// publicKey returns the SSH key of a KubevirtCluster, or nil if its Secret is missing.
func publicKey(s *scope, kubevirtCluster *unstructured.Unstructured) ([]byte, error) {
	name := field[string](kubevirtCluster, "spec.sshKeys.dataSecretName")
	if name == "" {
		return nil, nil
	}
	var secret corev1.Secret
	err := s.get(name, &secret)
	return secret.Data["pub"], client.IgnoreNotFound(err)
}

// ensureSSHKeys follows pkg/ssh/cluster_node_ssh_keys.go. A Secret that the spec names and that exists is left as it is,
// with or without an owner. A missing one is made again, with other keys.
func ensureSSHKeys(s *scope, cluster string) error {
	if key, err := publicKey(s, s.object); err != nil || key != nil {
		return err
	}
	keys, err := newSSHKeys()
	if err != nil {
		return err
	}
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: s.object.GetName() + "-ssh-keys"}, Type: clusterv1.ClusterSecretType, Data: keys}
	created, err := s.createOrPatch(secret, func() {
		s.own(secret)
		metav1.SetMetaDataLabel(&secret.ObjectMeta, clusterv1.ClusterNameLabel, cluster)
	})
	if err != nil {
		return err
	}
	if created {
		s.record("created", "Secret", secret.Name)
	}
	setField(s.object, "spec.sshKeys.dataSecretName", secret.Name)
	setField(s.object, "spec.sshKeys.configRef", corev1.ObjectReference{Namespace: secret.Namespace, Name: secret.Name, UID: secret.UID})
	return nil
}

func newSSHKeys() (map[string][]byte, error) {
	public, private, err := ed25519.GenerateKey(nil)
	if err != nil {
		return nil, err
	}
	authorized, err := ssh.NewPublicKey(public)
	if err != nil {
		return nil, err
	}
	block, err := ssh.MarshalPrivateKey(private, "")
	if err != nil {
		return nil, err
	}
	return map[string][]byte{"pub": ssh.MarshalAuthorizedKey(authorized), "key": pem.EncodeToMemory(block)}, nil
}

// reconcileKubevirtMachine follows controllers/kubevirtmachine_controller.go. Without an owner it does nothing, even for a
// deletion. It writes the user data each time, and makes a missing VM again even when it has a provider ID.
func reconcileKubevirtMachine(s *scope) error {
	machine, err := s.ownerMachine(s.object)
	if err != nil || machine == nil {
		return err
	}
	template := field[virt.VirtualMachine](s.object, "spec.virtualMachineTemplate")
	spec := kubevirt.CAPKMachine{
		Namespace: cmp.Or(template.Namespace, machine.Namespace), Name: s.object.GetName(), MachineNamespace: machine.Namespace,
		Cluster: machine.Spec.ClusterName, ControlPlane: isControlPlane(machine), Template: template,
		BootstrapSecret: ptr.Deref(machine.Spec.Bootstrap.DataSecretName, ""),
	}
	var vm virt.VirtualMachine
	exists, err := s.existsAtKubeVirt(spec.Namespace, spec.Name, &vm)
	if err != nil {
		return err
	}
	if s.isDeleting() {
		if exists && vm.DeletionTimestamp == nil {
			s.record("deleted", "VM", spec.Name)
		}
		if err := s.options.KubeVirt.DeleteCAPKMachine(s.ctx, spec); err != nil {
			return err
		}
		s.removeFinalizer()
		return nil
	}
	if err := addUserData(s, machine, &spec); err != nil {
		return err
	}
	if err := s.options.KubeVirt.CreateCAPKMachine(s.ctx, spec); err != nil {
		return err
	}
	// The VM that was read can have gone meanwhile, so only the UID tells whether this is a new one.
	var current virt.VirtualMachine
	exists, err = s.existsAtKubeVirt(spec.Namespace, spec.Name, &current)
	if err != nil {
		return err
	}
	if exists && current.UID != vm.UID {
		s.record("created", "VM", spec.Name)
	}
	return reportKubevirtMachine(s, machine, spec)
}

// addUserData waits for all that CAPK needs before it makes a VM. It then gives the spec the machine's bootstrap data,
// with CAPK's user.
func addUserData(s *scope, machine *clusterv1.Machine, spec *kubevirt.CAPKMachine) error {
	cluster, err := s.labelledCluster(machine)
	if err != nil || cluster == nil {
		return cmp.Or(err, errWaiting)
	}
	// CAPK goes by the name in the Cluster's reference, whatever its kind.
	kubevirtCluster, err := s.getKind(capkKind("Cluster"), cluster.Spec.InfrastructureRef.Name)
	if apierrors.IsNotFound(err) {
		return errWaiting
	}
	if err != nil {
		return err
	}
	added := s.addFinalizer()
	if added || !meta.IsStatusConditionTrue(cluster.Status.Conditions, clusterv1.InfrastructureReadyCondition) {
		return errWaiting
	}
	data, err := s.bootstrapSecret(machine)
	if err != nil {
		return err
	}
	spec.BootstrapLabels = data.Labels
	spec.UserData = data.Data["value"]
	if isExternallyManaged(kubevirtCluster) {
		return nil
	}
	key, err := publicKey(s, kubevirtCluster)
	if err != nil || key == nil {
		return cmp.Or(err, errWaiting)
	}
	// CAPK's addCapkUserToCloudInitConfig can also add to a list of users that is there.
	if bytes.Contains(spec.UserData, []byte("#cloud-config")) && !bytes.Contains(spec.UserData, []byte("\nusers:")) {
		spec.UserData = fmt.Appendf(spec.UserData, "\nusers: [{name: capk, ssh_authorized_keys: [%q]}]\n", bytes.TrimSpace(key))
	}
	return nil
}

func reportKubevirtMachine(s *scope, machine *clusterv1.Machine, spec kubevirt.CAPKMachine) error {
	found, err := s.options.KubeVirt.CAPKAddresses(s.ctx, spec.Namespace, spec.Name)
	if err != nil {
		return err
	}
	if len(found) == 0 {
		setField(s.object, "status.ready", false)
		return errWaiting
	}
	addresses := []clusterv1.MachineAddress{{Type: clusterv1.MachineHostName, Address: spec.Name}}
	for _, address := range found {
		addresses = append(addresses,
			clusterv1.MachineAddress{Type: clusterv1.MachineInternalIP, Address: address},
			clusterv1.MachineAddress{Type: clusterv1.MachineExternalIP, Address: address})
	}
	setField(s.object, "status.addresses", append(addresses, clusterv1.MachineAddress{Type: clusterv1.MachineInternalDNS, Address: spec.Name}))
	setField(s.object, "spec.providerID", spec.ProviderID())
	s.setProvisionedAsCAPK()
	return s.setNodeProviderID(machine, spec.Name, spec.ProviderID())
}

// reconcileKubevirtMachineTemplate follows controllers/kubevirtmachinetemplate_controller.go, which writes each template's
// status whoever owns it. CAPK also falls back on the VM's requests and limits.
func reconcileKubevirtMachineTemplate(s *scope) error {
	domain := field[virt.DomainSpec](s.object, "spec.template.spec.virtualMachineTemplate.spec.template.spec.domain")
	capacity := corev1.ResourceList{}
	if cpu := domain.CPU; cpu != nil {
		count := max(cpu.Sockets, 1) * max(cpu.Cores, 1) * max(cpu.Threads, 1)
		capacity[corev1.ResourceCPU] = *resource.NewQuantity(int64(count), resource.DecimalSI)
	}
	if memory := domain.Memory; memory != nil && memory.Guest != nil {
		capacity[corev1.ResourceMemory] = *memory.Guest
	}
	if len(capacity) > 0 {
		setField(s.object, "status.capacity", capacity)
	}
	return nil
}
