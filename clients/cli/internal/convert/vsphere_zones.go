package convert

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"
)

// zonesOf returns the specs of the deployment zones that a cluster selects. Without a selector it has none.
func (c *conversion) zonesOf(cluster *object) (zones []field) {
	given := cluster.spec().at("failureDomainSelector")
	if !given.present() {
		return nil
	}
	var wanted metav1.LabelSelector
	encoded, _ := encode(given.node) // A node that was parsed always encodes.
	if err := yaml.UnmarshalStrict([]byte(encoded), &wanted); err != nil {
		return nil
	}
	selector, err := metav1.LabelSelectorAsSelector(&wanted)
	if err != nil {
		return nil
	}
	for _, zone := range c.zones[cluster.spec().at("server").peek()] {
		if selector.Matches(zone.labels) {
			o := c.own(zone.object)
			o.used = true
			zones = append(zones, o.spec())
		}
	}
	return zones
}

// failureDomainOf returns the spec of a deployment zone's VSphereFailureDomain.
func (c *conversion) failureDomainOf(zone field) field {
	return c.helper("VSphereFailureDomain", "", zone.at("failureDomain").peek())
}

// otherDatacenters returns the datacenter of each of the cluster's zones that is not in the main one.
func (c *conversion) otherDatacenters(main string) (others []string) {
	if c.cluster == nil {
		return nil
	}
	for _, zone := range c.zonesOf(c.cluster) {
		topology := c.failureDomainOf(zone).at("topology")
		name := topology.at("datacenter").peek()
		if name != "" && name != main && topology.at("computeCluster").hasValue() {
			others = append(others, name)
		}
	}
	return others
}

// addZones writes the old cluster's zones as failure domains. out is a cluster's block, or with forMachine a machine's.
func (c *conversion) addZones(out tree, site site, forMachine bool) {
	selector := c.cluster.spec().at("failureDomainSelector")
	zones := c.zonesOf(c.cluster)
	selector.markRead()
	if selector.present() && len(zones) == 0 {
		selector.reportLoss("the input has no VSphereDeploymentZone of this server that it selects")
	}
	spansDatacenters := site.block.get("otherDatacenters").hasValue()
	for _, zone := range zones {
		zone.markRead("server", "failureDomain")
		domain := c.failureDomainOf(zone)
		topology := domain.at("topology")
		switch {
		case !domain.hasValue():
			zone.reportLoss("the input does not have its VSphereFailureDomain")
			continue
		case !topology.at("computeCluster").hasValue():
			domain.reportLoss("a failure domain needs a compute cluster")
			zone.markRead()
			continue
		}
		// These name vCenter tags that stay in place for the cloud controller. Lathe does not need them.
		for _, level := range []string{"region", "zone"} {
			domain.at(level).markRead("name", "type", "tagCategory")
			if automatic := domain.at(level + ".autoConfigure"); automatic.isTrue() {
				automatic.reportLoss("Lathe makes no tags")
			}
		}
		made := out.addTree("failureDomains")
		made.setText("name", zone.object.name)
		// Every domain then names its datacenter, since a machine with a site of its own can have another main one.
		if spansDatacenters {
			made.copyAll(topology, "datacenter")
		}
		topology.markRead("datacenter")
		made.copyAll(topology, "computeCluster", "datastore", "networks")
		made.copyAll(zone, "placementConstraint.resourcePool>resourcePool", "placementConstraint.folder>folder", "controlPlane")
		for _, network := range topology.at("networkConfigurations").items() {
			made.add("networks", text(network.at("networkName").text()))
		}
		if hosts := topology.at("hosts"); forMachine && hosts.hasValue() {
			hosts.reportLoss("Lathe keeps VMs on a host group only in a cluster of its own, and on that cluster's site")
		} else {
			if group := hosts.at("vmGroupName"); group.hasValue() {
				group.addNote("Lathe keeps VMs on the hosts with a VM group and a mandatory rule of its own, so your rules for this group will not apply to them")
			}
			made.copyAll(hosts, "hostGroupName>hostGroup")
		}
	}
}
