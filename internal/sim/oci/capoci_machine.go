package oci

import (
	"cmp"
	"context"
	"encoding/base64"
	"fmt"
	"net/http"
	"slices"
)

// CAPOCIMachine is what an OCIMachine asks for.
type CAPOCIMachine struct {
	Name string
	// ResourceIdentifier is that of a cluster that CreateCAPOCICluster has made.
	ResourceIdentifier string
	// ControlPlane chooses the subnet and the group, and makes the instance a member of the cluster's load balancer.
	ControlPlane bool
	// FailureDomain is "1", which is the default, "2" or "3".
	FailureDomain string
	// ImageID is an OCID. The default is that of Image.
	ImageID string
	// Shape is a flexible shape, by default Shape, with by default one OCPU.
	Shape              string
	OCPUs, MemoryInGBs int
	// UserData is the bootstrap data, not encoded.
	UserData []byte
	// Metadata is where ssh_authorized_keys goes.
	Metadata, FreeformTags map[string]string
	// SubnetID replaces the role's subnet. Only a public one allows PublicIP.
	SubnetID string
	PublicIP bool
	// SecondaryVNICSubnetIDs has the subnet of each VNIC that is attached after the launch.
	SecondaryVNICSubnetIDs []string
	// LaunchVolumes are the names of the volumes that the launch makes.
	LaunchVolumes []string
	// BlockVolume is spec.blockVolumeSpec.displayName, for a volume that is made and attached after the launch.
	BlockVolume string

	PreserveBootVolume, PreserveDataVolumes bool
}

// CAPOCIInstance is what CAPOCI writes into an OCIMachine.
type CAPOCIInstance struct {
	ID, ProviderID string
	// PrivateIP is the primary VNIC's, which is the only address that CAPOCI reports.
	PrivateIP string
}

// CreateCAPOCIMachine follows GetOrCreateMachine and ReconcileCreateInstanceOnLB in machine.go. As CAPOCI does, it
// launches only if no instance has the machine's name and the cluster's tags.
func (c *Cloud) CreateCAPOCIMachine(ctx context.Context, machine CAPOCIMachine) (made CAPOCIInstance, err error) {
	var instance *resource
	err = c.reconcile(ctx, func() (bool, error) {
		if found := c.madeByCAPOCI(machine.ResourceIdentifier, "instances", machine.Name); len(found) > 0 {
			instance = found[0]
		}
		if instance == nil {
			var result *answer
			instance, result = c.launch(&request{body: c.capociLaunch(machine)})
			return false, result.asError()
		}
		if !instance.live() {
			return false, fmt.Errorf("instance %s has been terminated", machine.Name)
		}
		if instance.state() == "PROVISIONING" {
			return false, nil
		}
		private, _ := c.addressesOf(instance)
		made = CAPOCIInstance{ID: instance.id(), ProviderID: "oci://" + instance.id(), PrivateIP: private[0]}
		c.ensureCAPOCIBlockVolume(instance, machine)
		attached, err := c.ensureCAPOCIVnics(instance, machine)
		if !attached || !machine.ControlPlane {
			return attached, err
		}
		return c.setCAPOCIMember(machine, made.PrivateIP, true)
	})
	return made, err
}

func (c *Cloud) capociLaunch(machine CAPOCIMachine) Doc {
	role := CAPOCIWorkerRole
	if machine.ControlPlane {
		role = CAPOCIControlPlaneRole
	}
	tags := capociTags(machine.ResourceIdentifier)
	for key, value := range machine.FreeformTags {
		tags[key] = value
	}
	metadata := Doc{}
	for key, value := range machine.Metadata {
		metadata[key] = value
	}
	metadata["user_data"] = base64.StdEncoding.EncodeToString(machine.UserData)
	vnic := Doc{"subnetId": machine.SubnetID, "assignPublicIp": machine.PublicIP}
	for _, subnet := range c.madeByCAPOCI(machine.ResourceIdentifier, "subnets", role) {
		vnic["subnetId"] = cmp.Or(machine.SubnetID, subnet.id())
	}
	for _, group := range c.madeByCAPOCI(machine.ResourceIdentifier, "networkSecurityGroups", role) {
		vnic["nsgIds"] = []string{group.id()}
	}
	size := Doc{"ocpus": cmp.Or(machine.OCPUs, 1)}
	if machine.MemoryInGBs > 0 {
		size["memoryInGBs"] = machine.MemoryInGBs
	}
	var volumes []Doc
	for _, name := range machine.LaunchVolumes {
		volumes = append(volumes, Doc{"type": "paravirtualized", "launchCreateVolumeDetails": Doc{"displayName": name, "sizeInGBs": 50}})
	}
	domain := c.capociFailureDomains()[cmp.Or(machine.FailureDomain, "1")]
	return Doc{
		"compartmentId": c.Compartment, "displayName": machine.Name, "freeformTags": tags, "metadata": metadata,
		"availabilityDomain": domain.AvailabilityDomain, "faultDomain": domain.FaultDomain,
		"shape": cmp.Or(machine.Shape, Shape), "shapeConfig": size,
		"sourceDetails":     Doc{"imageId": cmp.Or(machine.ImageID, c.where("images", "displayName", Image)[0].id())},
		"createVnicDetails": vnic, "launchVolumeAttachments": volumes,
	}.clone()
}

// ensureCAPOCIBlockVolume follows CreateBlockVolume in block_volume_reconciler.go.
func (c *Cloud) ensureCAPOCIBlockVolume(instance *resource, machine CAPOCIMachine) {
	name := machine.Name + "-" + machine.BlockVolume
	if machine.BlockVolume == "" || len(c.madeByCAPOCI(machine.ResourceIdentifier, "volumes", name)) > 0 {
		return
	}
	volume := c.add("volumes", "AVAILABLE", Doc{
		"compartmentId": c.Compartment, "displayName": name, "sizeInGBs": 50, "freeformTags": capociTags(machine.ResourceIdentifier),
	})
	c.attachVolumes(instance, []Doc{{"type": "paravirtualized", "volumeId": volume.id()}})
}

// ensureCAPOCIVnics attaches the next secondary VNIC, and reports whether all are attached.
func (c *Cloud) ensureCAPOCIVnics(instance *resource, machine CAPOCIMachine) (done bool, err error) {
	attachments := c.where("vnicAttachments", "instanceId", instance.id())
	if attachments[len(attachments)-1].state() == "ATTACHING" {
		return false, nil
	}
	secondaries := len(attachments) - 1
	if secondaries >= len(machine.SecondaryVNICSubnetIDs) {
		return true, nil
	}
	vnic := Doc{"subnetId": machine.SecondaryVNICSubnetIDs[secondaries], "assignPublicIp": false}
	_, result := c.attachVnic(&request{body: Doc{"instanceId": instance.id(), "nicIndex": 0, "createVnicDetails": vnic}})
	return false, result.asError()
}

// setCAPOCIMember starts to add or remove a machine's member, and reports whether there was nothing left to do. In a
// network load balancer the member has the machine's name and no targetId. A classic one names it "address:port".
func (c *Cloud) setCAPOCIMember(machine CAPOCIMachine, address string, wanted bool) (done bool, err error) {
	balancers := slices.Concat(c.madeByCAPOCI(machine.ResourceIdentifier, Network, ""), c.madeByCAPOCI(machine.ResourceIdentifier, Classic, ""))
	if len(balancers) == 0 && wanted {
		return false, fmt.Errorf("the cluster of %s has no load balancer", machine.Name)
	}
	if len(balancers) == 0 {
		return true, nil
	}
	lb := balancers[0]
	isRunning := func(work *resource) bool { return work.state() == "IN_PROGRESS" }
	if lb.state() == "UPDATING" || slices.ContainsFunc(c.where("loadBalancerWorkRequests", "loadBalancerId", lb.id()), isRunning) {
		return false, nil
	}
	port := lb.At("listeners").At(CAPOCIListener).Text("port")
	name := machine.Name
	if lb.kind == Classic {
		name = address + ":" + port
	}
	members := lb.At("backendSets").At(CAPOCIBackendSet).Items("backends")
	if slices.ContainsFunc(members, func(member Doc) bool { return member.Text("name") == name }) == wanted {
		return true, nil
	}
	r := &request{Request: &http.Request{}, body: Doc{"name": name, "ipAddress": address, "port": lb.At("listeners").At(CAPOCIListener)["port"]}}
	r.SetPathValue("set", CAPOCIBackendSet)
	r.SetPathValue("name", name)
	if wanted {
		return false, c.addBackend(r, lb).asError()
	}
	return false, c.removeBackend(r, lb).asError()
}

// DeleteCAPOCIMachine removes a machine's member, terminates its instance, and deletes its block volume. As CAPOCI
// does, it goes by the instance's OCID, whatever tags the instance has now.
func (c *Cloud) DeleteCAPOCIMachine(ctx context.Context, machine CAPOCIMachine, made CAPOCIInstance) error {
	return c.reconcile(ctx, func() (bool, error) {
		if machine.ControlPlane {
			if left, err := c.setCAPOCIMember(machine, made.PrivateIP, false); !left {
				return false, err
			}
		}
		if instance := c.get("instances", made.ID); instance != nil && instance.live() {
			c.terminate(instance, machine.PreserveBootVolume, machine.PreserveDataVolumes)
			return false, nil
		}
		for _, volume := range c.madeByCAPOCI(machine.ResourceIdentifier, "volumes", machine.Name+"-"+machine.BlockVolume) {
			volume.set("lifecycleState", "TERMINATED")
		}
		return true, nil
	})
}

// Addresses returns an instance's IPv4 addresses, those of its primary VNIC first.
func (c *Cloud) Addresses(instanceID string) (private, public []string) {
	c.locked(func() {
		if instance := c.get("instances", instanceID); instance != nil {
			private, public = c.addressesOf(instance)
		}
	})
	return private, public
}

func (c *Cloud) addressesOf(instance *resource) (private, public []string) {
	for _, attachment := range c.where("vnicAttachments", "instanceId", instance.id()) {
		if attachment.state() != "ATTACHED" {
			continue
		}
		for _, ip := range c.where("privateIps", "vnicId", attachment.Text("vnicId")) {
			private = append(private, ip.Text("ipAddress"))
		}
		for _, ip := range c.where("publicIps", "vnicId", attachment.Text("vnicId")) {
			public = append(public, ip.Text("ipAddress"))
		}
	}
	return private, public
}
