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

// addZones writes the old cluster's zones as failure domains. out is a cluster's block, or with --live a machine's.
func (c *conversion) addZones(out tree) {
	selector := c.cluster.spec().at("failureDomainSelector")
	zones := c.zonesOf(c.cluster)
	selector.markRead()
	if selector.present() && len(zones) == 0 {
		selector.reportLoss("the input has no VSphereDeploymentZone of this server that it selects")
	}
	datacenter := c.datacenterOf(c.cluster).peek()
	for _, zone := range zones {
		zone.markRead("server")
		domain := c.helper("VSphereFailureDomain", "", zone.at("failureDomain").text())
		topology := domain.at("topology")
		switch {
		case !domain.hasValue():
			zone.reportLoss("the input does not have its VSphereFailureDomain")
			continue
		case topology.at("datacenter").text() != datacenter:
			domain.reportLoss(
				"a cluster's domains are all in its site's datacenter, %s; give this one's machines a site of their own",
				datacenter,
			)
			zone.markRead()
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
		made.copyAll(topology, "computeCluster", "datastore", "networks")
		made.copyAll(zone, "placementConstraint.resourcePool>resourcePool", "placementConstraint.folder>folder", "controlPlane")
		for _, network := range topology.at("networkConfigurations").items() {
			made.add("networks", text(network.at("networkName").text()))
		}
		if hosts := topology.at("hosts"); c.Live && hosts.hasValue() {
			hosts.reportLoss("Lathe keeps VMs on a host group only in a cluster of its own")
		} else {
			// Lathe creates its own VM group, so the old one's name is not needed.
			hosts.markRead("vmGroupName")
			made.copyAll(hosts, "hostGroupName>hostGroup")
		}
	}
}
