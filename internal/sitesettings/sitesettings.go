// Package sitesettings has the keys of a cluster report's site_settings, which lathe-server writes and a plan's built-in
// drivers read. docs/clusters.md lists them, so they cannot change.
package sitesettings

// The keys on vSphere.
const (
	Server = "server"
	Port   = "port"
	// Datacenters has one inventory path on each line.
	Datacenters = "datacenters"
	// CA is in PEM.
	CA = "ca"
	// Thumbprint is in upper-case hex, with colons.
	Thumbprint = "thumbprint"
	// Insecure is "true" or absent.
	Insecure = "insecure"
)

// Region is the key on Oracle Cloud.
const Region = "region"

// The keys on KubeVirt.
const (
	Namespace = "namespace"
	// ClusterName is the value of the label cluster.x-k8s.io/cluster-name on the cluster's VMs.
	ClusterName = "clusterName"
)
