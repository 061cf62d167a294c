package convert

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/yaml"
)

// zonesOf returns the specs of the deployment zones that a cluster selects. Without a selector it has none.
func (j *job) zonesOf(cluster *object) (zones []field) {
	given := cluster.spec().at("failureDomainSelector")
	if !given.present() {
		return nil
	}
	var wanted metav1.LabelSelector
	encoded, _ := encode(given.node) // It was parsed.
	if yaml.UnmarshalStrict([]byte(encoded), &wanted) != nil {
		return nil
	}
	selector, err := metav1.LabelSelectorAsSelector(&wanted)
	for _, o := range j.objects {
		has := labels.Set{}
		for _, label := range o.root.at("metadata.labels").entries() {
			has[label.key.Value] = label.peek()
		}
		if err == nil && o.helper && o.kind == "VSphereDeploymentZone" && selector.Matches(has) && o.spec().at("server").peek() == cluster.spec().at("server").peek() {
			o.needed, zones = true, append(zones, o.spec())
		}
	}
	return zones
}

// addZones gives a cluster its failure domains, or a machine that joins the old provider's cluster its own copy.
func (j *job) addZones(out tree) {
	selector, zones := j.cluster.spec().at("failureDomainSelector"), j.zonesOf(j.cluster)
	if selector.skip(); selector.present() && len(zones) == 0 {
		selector.lose("the input has no VSphereDeploymentZone of this server that it selects")
	}
	for _, zone := range zones {
		zone.skip("server")
		domain := j.helper("VSphereFailureDomain", "", zone.at("failureDomain").text())
		topology := domain.at("topology")
		switch datacenter := j.datacenterOf(j.cluster).peek(); {
		case !domain.has():
			zone.lose("the input does not have its VSphereFailureDomain")
			continue
		case topology.at("datacenter").text() != datacenter:
			domain.lose("a cluster's domains are all in its site's datacenter, %s; give this one's machines a site of their own", datacenter)
			zone.skip()
			continue
		case !topology.at("computeCluster").has():
			domain.lose("a failure domain needs a compute cluster")
			zone.skip()
			continue
		}
		// These name tags in vCenter, which the cloud provider goes on reading.
		for _, level := range []string{"region", "zone"} {
			domain.at(level).skip("name", "type", "tagCategory")
			if automatic := domain.at(level + ".autoConfigure"); automatic.isTrue() {
				automatic.lose("Lathe makes no tags")
			}
		}
		made := out.addTree("failureDomains")
		made.setText("name", zone.object.name)
		made.copyAll(topology, "computeCluster", "datastore", "networks")
		made.copyAll(zone, "placementConstraint.resourcePool>resourcePool", "placementConstraint.folder>folder", "controlPlane")
		for _, network := range topology.at("networkConfigurations").items() {
			made.add("networks", text(network.at("networkName").text()))
		}
		if hosts := topology.at("hosts"); j.Live && hosts.has() {
			hosts.lose("Lathe keeps VMs on a host group only in a cluster of its own")
		} else {
			// Lathe keeps a VM group of its own.
			hosts.skip("vmGroupName")
			made.copyAll(hosts, "hostGroupName>hostGroup")
		}
	}
}
