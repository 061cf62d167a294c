package peers

import (
	"fmt"
	"net/netip"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	ipamv1 "sigs.k8s.io/cluster-api/api/ipam/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/cluster-api-lathe/lathe/internal/sim/vcenter"
)

// reconcileVSphereVM follows CAPV's controllers/vspherevm_controller.go. Neither its VSphereMachine's pause nor its
// Machine's stops it.
func reconcileVSphereVM(s *scope) error {
	cluster, err := s.labelledCluster(s.object)
	if err != nil {
		return err
	}
	if proceed := s.enterAsCAPV(cluster); !proceed {
		return nil
	}
	machine, err := machineOfVSphereVM(s, cluster)
	if err != nil || machine == nil {
		return err
	}
	if s.isDeleting() {
		return deleteVSphereVM(s, cluster)
	}
	addresses, err := claimAddresses(s)
	if err != nil {
		return err
	}
	vm, found := findVM(s)
	if !found {
		return cloneVM(s, machine, addresses)
	}
	if !vm.On {
		// See reconcilePowerState in pkg/services/govmomi/service.go.
		s.record("started", "VM", s.object.GetName())
		return s.options.VCenter.PowerOn(vcenter.ByID(vm.ID))
	}
	setField(s.object, "spec.biosUUID", vm.BIOSUUID)
	setField(s.object, "status.vmRef", "VirtualMachine:"+vm.ID)
	if len(vm.Addresses) == 0 {
		return errWaiting
	}
	setField(s.object, "status.addresses", vm.Addresses)
	setField(s.object, "status.ready", true)
	return nil
}

// machineOfVSphereVM returns nil or an error unless the VSphereVM has its chain of owners, a VSphereCluster and
// credentials. Without them CAPV does nothing, even for a deletion.
func machineOfVSphereVM(s *scope, cluster *clusterv1.Cluster) (*clusterv1.Machine, error) {
	owner := ownerName(s.object, "VSphereMachine")
	if owner == "" || cluster == nil {
		return nil, nil
	}
	vsphereMachine, err := s.getKind(capvKind("Machine"), owner)
	if err != nil {
		return nil, err
	}
	vsphereCluster, err := s.getKind(capvKind("Cluster"), cluster.Spec.InfrastructureRef.Name)
	if err != nil {
		return nil, err
	}
	if name := credentialsName(vsphereCluster); name != "" {
		if err := s.get(name, &corev1.Secret{}); err != nil {
			return nil, err
		}
	}
	return s.ownerMachine(vsphereMachine)
}

// findVM follows its namesake in pkg/services/govmomi/util.go: it goes by the BIOS UUID if the spec has one, and
// otherwise by the instance UUID or the name. It looks at no marks.
func findVM(s *scope) (vm vcenter.CAPVMachine, found bool) {
	if uuid := field[string](s.object, "spec.biosUUID"); uuid != "" {
		return s.options.VCenter.FindCAPVMachine(uuid)
	}
	for _, vm := range s.options.VCenter.VMs("") {
		if vm.Config.InstanceUuid == string(s.object.GetUID()) || vm.Name == s.object.GetName() {
			return s.options.VCenter.FindCAPVMachine(vm.Config.Uuid)
		}
	}
	return vm, false
}

// cloneVM follows ReconcileVM, which never replaces a VM whose BIOS UUID it knows.
func cloneVM(s *scope, machine *clusterv1.Machine, addresses []ipamv1.IPAddressSpec) error {
	if uuid := field[string](s.object, "spec.biosUUID"); uuid != "" {
		return fmt.Errorf("no VM has the BIOS UUID %s", uuid)
	}
	data, err := s.bootstrapSecret(machine)
	if err != nil {
		return err
	}
	folder := strings.TrimPrefix(field[string](s.object, "spec.folder"), "/"+vcenter.Datacenter+"/vm")
	spec := vcenter.CAPVSpec{
		Name:         s.object.GetName(),
		InstanceUUID: string(s.object.GetUID()),
		Template:     field[string](s.object, "spec.template"),
		Folder:       strings.FieldsFunc(folder, func(r rune) bool { return r == '/' }),
		FullClone:    field[string](s.object, "spec.cloneMode") == "fullClone",
		CPUs:         field[int32](s.object, "spec.numCPUs"),
		MemoryMiB:    field[int64](s.object, "spec.memoryMiB"),
		UserData:     data.Data["value"],
		Ignition:     string(data.Data["format"]) == "ignition",
	}
	for _, address := range addresses {
		prefix, err := netip.ParsePrefix(fmt.Sprintf("%s/%d", address.Address, ptr.Deref(address.Prefix, 0)))
		if err != nil {
			return err
		}
		spec.Addresses = append(spec.Addresses, prefix)
		spec.Gateway4 = address.Gateway
	}
	if _, err := s.options.VCenter.CreateCAPVMachine(spec); err != nil {
		return err
	}
	s.record("created", "VM", spec.Name)
	return errWaiting
}

// wantedClaims returns a claim for each pool of each device, named as IPAddressClaimName in pkg/util names it.
func wantedClaims(s *scope) []*ipamv1.IPAddressClaim {
	type device struct {
		AddressesFromPools []ipamv1.IPPoolReference `json:"addressesFromPools"`
	}
	var claims []*ipamv1.IPAddressClaim
	for i, device := range field[[]device](s.object, "spec.network.devices") {
		for j, pool := range device.AddressesFromPools {
			claims = append(claims, &ipamv1.IPAddressClaim{
				ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprintf("%s-%d-%d", s.object.GetName(), i, j)},
				Spec:       ipamv1.IPAddressClaimSpec{PoolRef: pool},
			})
		}
	}
	return claims
}

// claimAddresses follows controllers/vspherevm_ipaddress_reconciler.go, which makes a missing claim again, and puts
// back the owner and finalizer of one that exists.
func claimAddresses(s *scope) ([]ipamv1.IPAddressSpec, error) {
	var addresses []ipamv1.IPAddressSpec
	for _, claim := range wantedClaims(s) {
		created, err := s.createOrPatch(claim, func() {
			s.own(claim)
			controllerutil.AddFinalizer(claim, claimFinalizer)
			metav1.SetMetaDataLabel(&claim.ObjectMeta, clusterv1.ClusterNameLabel, s.object.GetLabels()[clusterv1.ClusterNameLabel])
		})
		if err != nil {
			return nil, err
		}
		if created {
			s.record("created", "IPAddressClaim", claim.Name)
		}
		if claim.Status.AddressRef.Name == "" {
			return nil, errWaiting
		}
		var address ipamv1.IPAddress
		if err := s.get(claim.Status.AddressRef.Name, &address); err != nil {
			return nil, err
		}
		addresses = append(addresses, address.Spec)
	}
	return addresses, nil
}

// deleteVSphereVM destroys the VM, deletes its Node if it can, and leaves the claims to the garbage collector.
func deleteVSphereVM(s *scope, cluster *clusterv1.Cluster) error {
	if vm, found := findVM(s); found {
		s.record("deleted", "VM", s.object.GetName())
		if err := s.options.VCenter.DestroyCAPVMachine(vm.BIOSUUID); err != nil {
			return err
		}
	}
	if nodes, err := s.nodes(cluster.Name); err == nil && cluster.DeletionTimestamp == nil {
		_ = nodes.Delete(s.ctx, s.object.GetName(), metav1.DeleteOptions{}) // CAPV only logs a failure.
	}
	for _, claim := range wantedClaims(s) {
		err := s.get(claim.Name, claim)
		if err == nil {
			controllerutil.RemoveFinalizer(claim, claimFinalizer)
			err = s.client.Update(s.ctx, claim)
		}
		if client.IgnoreNotFound(err) != nil {
			return err
		}
	}
	s.removeFinalizer()
	return nil
}
