package peers

import (
	"cmp"
	"fmt"
	"strconv"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/cluster-api-lathe/lathe/internal/sim/oci"
)

// This file follows CAPOCI, for clusters whose network and load balancer it makes itself. Without an owner, or under a
// pause, neither reconciler does anything, even for a deletion.

var capoci = definition{
	prefix:    "OCI",
	versions:  []string{"v1beta1", "v1beta2"},
	contracts: map[string]string{"cluster.x-k8s.io/v1beta1": "v1beta1_v1beta2"},
	kinds:     []string{"Cluster", "ClusterIdentity", "ClusterTemplate", "Machine", "MachineTemplate"},
	reconcilers: []reconciler{
		{capociKind("Cluster"), reconcileOCICluster},
		{capociKind("Machine"), reconcileOCIMachine},
	},
}

func capociKind(name string) schema.GroupVersionKind {
	return schema.GroupVersionKind{Group: group, Version: "v1beta2", Kind: "OCI" + name}
}

func resourceIdentifier(ociCluster *unstructured.Unstructured) string {
	return field[string](ociCluster, "spec.ociResourceIdentifier")
}

// findByTag reports whether a live resource has a name and a cluster's tag, which is how CAPOCI finds one without its OCID.
func (s *scope) findByTag(kind, name, identifier string) (id string, found bool) {
	for _, resource := range s.options.OCI.Live(kind, name) {
		if resource.At("freeformTags").Text("ClusterResourceIdentifier") == identifier {
			return resource.Text("id"), true
		}
	}
	return "", false
}

// reconcileOCICluster follows controllers/ocicluster_controller.go. A deletion takes the load balancer and the whole network.
func reconcileOCICluster(s *scope) error {
	if resourceIdentifier(s.object) == "" {
		// Default in api/v1beta2/ocicluster_webhook.go makes one up, so an object that is made again without it gets another.
		setField(s.object, "spec.ociResourceIdentifier", s.object.GetUID())
		return nil
	}
	cluster, err := s.ownerCluster()
	if err != nil || cluster == nil || s.isPaused(cluster) {
		return err
	}
	spec := oci.CAPOCICluster{
		Name: s.object.GetName(), ResourceIdentifier: resourceIdentifier(s.object), BalancerKind: oci.Network,
		CIDR: field[string](s.object, "spec.networkSpec.vcn.cidr"),
	}
	if field[string](s.object, "spec.networkSpec.apiServerLoadBalancer.loadBalancerType") == "lb" {
		spec.BalancerKind = oci.Classic
	}
	_, exists := s.findByTag(spec.BalancerKind, spec.Name+"-apiserver", spec.ResourceIdentifier)
	if s.isDeleting() {
		if exists {
			s.record("deleted", "network", spec.Name)
		}
		if err := s.options.OCI.DeleteCAPOCICluster(s.ctx, spec.ResourceIdentifier); err != nil {
			return err
		}
		s.removeFinalizer()
		return nil
	}
	s.addFinalizer()
	network, err := s.options.OCI.CreateCAPOCICluster(s.ctx, spec)
	if err != nil {
		return err
	}
	if !exists {
		s.record("created", "network", spec.Name)
	}
	writeNetwork(s.object, network)
	writeFailureDomains(s.object, network)
	setField(s.object, "status.ready", true)
	return nil
}

// writeNetwork writes the subnets and groups that CAPOCI's webhook adds, and the ids that its reconcilers in cloud/scope
// add. Each group has one rule, where CAPOCI's have many.
func writeNetwork(ociCluster *unstructured.Unstructured, network oci.CAPOCINetwork) {
	var subnets, groups []oci.Doc
	for _, role := range []string{oci.CAPOCIEndpointRole, oci.CAPOCIControlPlaneRole, oci.CAPOCIServiceLBRole, oci.CAPOCIWorkerRole} {
		subnet := network.Subnets[role]
		reach := "public"
		if subnet.Private {
			reach = "private"
		}
		subnets = append(subnets, oci.Doc{"id": subnet.ID, "name": role, "role": role, "cidr": subnet.CIDR, "type": reach})
		rule := oci.Doc{"protocol": "1", "icmpOptions": oci.Doc{"type": 3, "code": 4}, "sourceType": "CIDR_BLOCK", "source": "10.0.0.0/16"}
		groups = append(groups, oci.Doc{"id": network.GroupIDs[role], "name": role, "role": role, "ingressRules": []oci.Doc{{"ingressRule": rule}}})
	}
	for path, id := range map[string]string{
		"vcn.id":                               network.VCNID,
		"vcn.internetGateway.id":               network.InternetGatewayID,
		"vcn.natGateway.id":                    network.NATGatewayID,
		"vcn.serviceGateway.id":                network.ServiceGatewayID,
		"vcn.routeTable.publicRouteTableId":    network.PublicRouteTableID,
		"vcn.routeTable.privateRouteTableId":   network.PrivateRouteTableID,
		"apiServerLoadBalancer.loadBalancerId": network.BalancerID,
	} {
		setField(ociCluster, "spec.networkSpec."+path, id)
	}
	setField(ociCluster, "spec.networkSpec.vcn.subnets", subnets)
	setField(ociCluster, "spec.networkSpec.vcn.networkSecurityGroup.list", groups)
	setField(ociCluster, "spec.controlPlaneEndpoint", clusterv1.APIEndpoint{Host: network.Host, Port: int32(network.Port)})
}

// writeFailureDomains follows setFailureDomains in cloud/scope/cluster.go.
func writeFailureDomains(ociCluster *unstructured.Unstructured, network oci.CAPOCINetwork) {
	for name, domain := range network.FailureDomains {
		attributes := map[string]string{"AvailabilityDomain": domain.AvailabilityDomain}
		if domain.FaultDomain != "" {
			attributes["FaultDomain"] = domain.FaultDomain
		}
		setField(ociCluster, "status.failureDomains."+name, oci.Doc{"controlPlane": true, "attributes": attributes})
		setField(ociCluster, "spec.availabilityDomains."+domain.AvailabilityDomain,
			oci.Doc{"name": domain.AvailabilityDomain, "faultDomains": []string{"FAULT-DOMAIN-1", "FAULT-DOMAIN-2", "FAULT-DOMAIN-3"}})
	}
}

// reconcileOCIMachine follows controllers/ocimachine_controller.go. It launches an instance only if it has no OCID and
// finds none by name and tag, and it puts a control plane's missing member back into the load balancer.
func reconcileOCIMachine(s *scope) error {
	machine, err := s.ownerMachine(s.object)
	if err != nil || machine == nil {
		return err
	}
	cluster, err := s.labelledCluster(s.object)
	if err != nil || cluster == nil || s.isPaused(cluster) {
		return err
	}
	if kind := cluster.Spec.InfrastructureRef.Kind; kind != "OCICluster" {
		return fmt.Errorf("the Cluster's infrastructure is a %s", kind)
	}
	ociCluster, err := s.getKind(capociKind("Cluster"), cluster.Spec.InfrastructureRef.Name)
	if err != nil {
		return err
	}
	spec := instanceSpec(s.object, machine, resourceIdentifier(ociCluster))
	taggedID, tagged := s.findByTag("instances", spec.Name, spec.ResourceIdentifier)
	id := cmp.Or(field[string](s.object, "spec.instanceId"), taggedID)
	if s.isDeleting() {
		return deleteOCIMachine(s, spec, id, tagged)
	}
	s.addFinalizer()
	data, err := s.bootstrapSecret(machine)
	if err != nil {
		return err
	}
	if id != taggedID {
		return fmt.Errorf("instance %s has ended, or has lost its name or the cluster's tags", id)
	}
	spec.UserData = data.Data["value"]
	instance, err := s.options.OCI.CreateCAPOCIMachine(s.ctx, spec)
	if err != nil {
		return err
	}
	if !tagged {
		s.record("created", "VM", spec.Name)
	}
	setField(s.object, "spec.instanceId", instance.ID)
	setField(s.object, "spec.providerID", instance.ProviderID)
	setField(s.object, "status.addresses", []clusterv1.MachineAddress{{Type: clusterv1.MachineInternalIP, Address: instance.PrivateIP}})
	setField(s.object, "status.ready", true)
	return s.setNodeProviderID(machine, spec.Name, instance.ProviderID)
}

func instanceSpec(ociMachine *unstructured.Unstructured, machine *clusterv1.Machine, identifier string) oci.CAPOCIMachine {
	ocpus, _ := strconv.Atoi(field[string](ociMachine, "spec.shapeConfig.ocpus")) // Zero means the default.
	return oci.CAPOCIMachine{
		Name:                ociMachine.GetName(),
		ResourceIdentifier:  identifier,
		ControlPlane:        isControlPlane(machine),
		FailureDomain:       cmp.Or(machine.Spec.FailureDomain, "3"), // CAPOCI picks one at random.
		ImageID:             field[string](ociMachine, "spec.imageId"),
		Shape:               field[string](ociMachine, "spec.shape"),
		OCPUs:               ocpus,
		Metadata:            field[map[string]string](ociMachine, "spec.metadata"),
		FreeformTags:        field[map[string]string](ociMachine, "spec.freeformTags"),
		PreserveBootVolume:  field[bool](ociMachine, "spec.preserveBootVolume"),
		PreserveDataVolumes: field[bool](ociMachine, "spec.preserveDataVolumesCreatedAtLaunch"),
	}
}

// deleteOCIMachine follows reconcileDelete, which refuses a live instance that lacks the cluster's tags, and looks at no others.
func deleteOCIMachine(s *scope, spec oci.CAPOCIMachine, id string, tagged bool) error {
	addresses, _ := s.options.OCI.Addresses(id)
	if len(addresses) == 0 {
		s.removeFinalizer()
		return nil
	}
	if !tagged {
		return fmt.Errorf("instance %s lacks the cluster's tags", id)
	}
	s.record("deleted", "VM", spec.Name)
	if err := s.options.OCI.DeleteCAPOCIMachine(s.ctx, spec, oci.CAPOCIInstance{ID: id, PrivateIP: addresses[0]}); err != nil {
		return err
	}
	s.removeFinalizer()
	return nil
}
