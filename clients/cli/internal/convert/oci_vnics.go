package convert

import "slices"

// vnicResolver turns the old cluster's subnets and security groups into what one machine's spec can name.
type vnicResolver struct {
	network ociNetwork
	// role is the machine's, in the old provider's words, or "" if the input does not show it.
	role string
	// byName means that the machine's LatheCluster lists the parts that have no id, so that their names will do.
	byName bool
	// isPlain means that the machine's LatheCluster has Lathe's layout, with one subnet and group for each role.
	isPlain bool
}

// reference returns a part's id or name, or "" if the machine cannot name it.
func (r vnicResolver) reference(part networkPart) string {
	if part.id() == "" && r.byName {
		return part.name
	}
	return part.id()
}

// named returns the reference to the part that a field names. It returns "" for one that the machine gets anyway.
func (r vnicResolver) named(parts []networkPart, name field) string {
	wanted := name.text()
	if i := slices.IndexFunc(parts, func(p networkPart) bool { return p.name == wanted }); i >= 0 {
		isDefault := r.isPlain && parts[i].role == r.role
		if reference := r.reference(parts[i]); reference != "" || isDefault {
			return reference
		}
	}
	name.reportLoss("the cluster in the input gives no id for %q, and does not make it in a layout of its own", wanted)
	return ""
}

// ofRole returns the references to the parts of the machine's role.
func (r vnicResolver) ofRole(parts []networkPart) (references []string) {
	for _, part := range withRole(parts, r.role) {
		if reference := r.reference(part); reference != "" {
			references = append(references, reference)
		}
	}
	return references
}

func (r vnicResolver) defaultSubnet() string {
	for _, first := range r.ofRole(r.network.allSubnets()) {
		return first
	}
	return ""
}

// namedGroups returns the groups that a machine's nsgNames stand for.
func (r vnicResolver) namedGroups(names field) (references []string) {
	for _, name := range names.items() {
		if reference := r.named(r.network.allGroups(), name); reference != "" {
			references = append(references, reference)
		}
	}
	return references
}

// setVnics writes a machine's VNICs. A standalone machine also gets its subnet and load balancer from the old cluster.
func (c *conversion) setVnics(out tree, standalone bool) {
	r := vnicResolver{network: networkOf(c.cluster), role: map[role]string{workerRole: oldWorker, controlPlaneRole: oldControlPlane}[c.role]}
	if c.cluster != nil && !standalone {
		r.isPlain = r.network.isPlain()
		r.byName = !r.isPlain
	}
	if standalone {
		c.joinOldCluster(out, r.network)
	}
	details := c.old.at("networkDetails")
	subnet := c.workerSubnet(r)
	if name := details.at("subnetName"); name.hasValue() && subnet == "" {
		subnet = r.named(r.network.allSubnets(), name)
	}
	if id := details.at("subnetId"); id.hasValue() {
		subnet = id.text()
	}
	groups := c.workerGroups(r)
	if id := details.at("nsgId"); id.hasValue() {
		groups = []string{id.text()}
	}
	if ids := details.at("nsgIds").items(); len(ids) > 0 {
		groups = nil
		for _, id := range ids {
			groups = append(groups, id.text())
		}
	}
	if subnet != "" || len(groups) > 0 {
		c.placeVnic(out.at("vnic"), r, subnet, groups)
	}
	out.copyAll(
		details,
		"assignPublicIp>vnic.publicIp",
		"assignIpv6Ip>vnic.ipv6",
		"skipSourceDestCheck>vnic.skipSourceDestCheck",
		"hostnameLabel>vnic.hostnameLabel",
		"displayName>vnic.displayName",
		"assignPrivateDnsRecord>vnic.privateDnsRecord",
	)
	c.addSecondaryVnics(out, r)
}

// forWorkers returns a field that the old provider reads only for a worker node, or nothing for a control-plane machine.
func (c *conversion) forWorkers(path string) field {
	given := c.old.at(path)
	if given.hasValue() && c.role == controlPlaneRole {
		given.addNote("the old provider ignores this on a control-plane machine, so it is left out")
		return field{}
	}
	return given
}

// workerSubnet returns the subnet that a worker node names in place of its role's, or "".
func (c *conversion) workerSubnet(r vnicResolver) string {
	if name := c.forWorkers("subnetName"); name.hasValue() {
		return r.named(r.network.allSubnets(), name)
	}
	return ""
}

// workerGroups returns the groups that a worker node names in place of its role's.
func (c *conversion) workerGroups(r vnicResolver) []string {
	return r.namedGroups(c.forWorkers("networkDetails.nsgNames"))
}

// placeVnic writes both the subnet and the groups of a machine that names either. With the old provider each replaces only
// its own default. In Lathe a subnet replaces both, and groups alone add to the cluster's.
func (c *conversion) placeVnic(vnic tree, r vnicResolver, subnet string, groups []string) {
	isUnknown := c.cluster == nil || r.role == "" || r.isPlain
	details := c.old.at("networkDetails")
	switch {
	case subnet == "" && isUnknown:
		c.source.addNote("its security groups add to those of its cluster, where they replaced them; to prevent that, set oci.vnic.subnet")
	case subnet == "":
		subnet = r.defaultSubnet()
	case len(groups) == 0 && isUnknown:
		c.source.addNote("it names a subnet, so it gets none of its cluster's security groups; list them in oci.vnic.networkSecurityGroups")
	case len(groups) == 0 && !details.at("nsgNames").hasValue():
		groups = r.ofRole(r.network.allGroups())
	}
	vnic.setText("subnet", subnet)
	if len(groups) > 0 {
		vnic.remove("networkSecurityGroups")
	}
	for _, group := range groups {
		vnic.addOnce("networkSecurityGroups", group)
	}
}

// addSecondaryVnics writes the further VNICs. The old provider gives them the worker's groups and some of the primary
// VNIC's settings.
func (c *conversion) addSecondaryVnics(out tree, r vnicResolver) {
	r.role = oldWorker
	for _, attachment := range c.old.at("vnicAttachments").items() {
		attachment.markRead("vnicAttachmentId")
		subnet := r.defaultSubnet()
		if name := attachment.at("subnetName").or(c.old.at("subnetName")); name.hasValue() {
			subnet = r.named(r.network.allSubnets(), name)
		}
		if subnet == "" {
			attachment.reportLoss("a secondary VNIC needs a subnet that exists, or that its cluster makes in a layout of its own")
			continue
		}
		groups := c.workerGroups(r)
		if len(groups) == 0 {
			groups = r.ofRole(r.network.allGroups())
		}
		vnic := out.addTree("secondaryVnics")
		vnic.setText("subnet", subnet)
		for _, group := range groups {
			vnic.addOnce("networkSecurityGroups", group)
		}
		vnic.copyAll(attachment, "assignPublicIp>publicIp", "displayName", "nicIndex")
		vnic.copyAll(c.old.at("networkDetails"), "skipSourceDestCheck", "hostnameLabel", "assignPrivateDnsRecord>privateDnsRecord")
	}
}

func (c *conversion) joinOldCluster(out tree, n ociNetwork) {
	balancer := n.balancer.at("loadBalancerId")
	switch {
	case !n.exists():
		c.source.reportLoss(
			"it must name its own subnet, and the OCICluster in the input has no subnet ids; use the output of kubectl get",
		)
	case c.role == unknownRole:
		c.source.reportLoss(
			"its subnet depends on its role, so the input needs the control plane or MachineDeployment that uses it",
		)
	case slices.ContainsFunc(n.allGroups(), func(group networkPart) bool { return group.id() == "" }):
		c.source.reportLoss(
			"it must name its own security groups, and the OCICluster in the input does not have their ids; use the output of kubectl get",
		)
	case c.role == workerRole:
		n.writePlacement(out.at("vnic"), oldWorker)
	default:
		n.writePlacement(out.at("vnic"), oldControlPlane)
		if !balancer.hasValue() {
			c.source.reportLoss("the OCICluster in the input has no load balancer's id, so its machines would join none")
			return
		}
		out.copy("loadBalancer.id", balancer)
		out.setText("loadBalancer.backendSet", oldBackendSet)
		if port := c.cluster.spec().at("controlPlaneEndpoint.port"); port.peek() != "0" {
			out.copy("loadBalancer.port", port)
		}
	}
}
