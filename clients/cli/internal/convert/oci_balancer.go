package convert

import "strings"

const (
	// oldBackendSet is the load balancer's backend set to which the old provider adds control-plane machines.
	oldBackendSet = "apiserver-lb-backendset"
	// skipBalancerAnnotation keeps the old provider from making a load balancer.
	skipBalancerAnnotation = "cluster.x-k8s.io/skip-apiserver-lb-management"
)

func (c *conversion) skipsBalancer() bool {
	return c.source.root.at(c.source.metadataPath() + ".annotations").child(skipBalancerAnnotation).present()
}

// makeBalancer converts the settings of a load balancer that Lathe will make.
func (c *conversion) makeBalancer(out tree, old field) {
	out.copyAll(old, "name")
	c.checkAPIServerPort()
	kind := old.at("loadBalancerType")
	if hasVariable(kind.peek()) {
		kind.reportLoss("its values are spelt differently in Lathe, so a variable cannot stand for it")
	}
	if kind.text() == "lb" {
		out.setText("type", "Classic")
		if old.at("nlbSpec").hasValue() {
			old.at("nlbSpec").addNote("the old provider ignores this for a classic load balancer, so it is left out")
		}
		return
	}
	out.setText("type", "Network")
	if strings.EqualFold(kind.peek(), "lb") {
		kind.addNote("the old provider makes a network load balancer for every value but lb in lower case, and so does the output")
	}

	for i, id := range old.at("nlbSpec.reservedIpIds").items() {
		if i == 0 {
			out.copy("reservedIpId", id)
		} else {
			id.addNote("the old provider uses only the first address, so this is left out")
		}
	}
	set := old.at("nlbSpec.backendSetDetails")
	for _, key := range []string{"isPreserveSource", "isFailOpen", "isInstantFailoverEnabled"} {
		set.at(key).markReadIfFalse()
	}
	writeHealthCheck(out, set.at("healthChecker"))
}

func writeHealthCheck(out tree, old field) {
	protocol := old.at("protocol").text()
	if !hasVariable(protocol) {
		protocol = strings.ToUpper(strings.TrimSpace(protocol))
	}
	out.setText("healthCheck.protocol", protocol)
	out.copyAll(
		old,
		"port>healthCheck.port",
		"urlPath>healthCheck.path",
		"intervalInMillis>healthCheck.intervalMillis",
		"timeoutInMillis>healthCheck.timeoutMillis",
		"retries>healthCheck.retries",
	)
	if old.at("returnCode").peek() == "200" {
		old.markRead("returnCode")
	}
	if protocol != "TCP" && !old.at("urlPath").hasValue() {
		old.at("urlPath").addNote("the load balancer checks /readyz, where the old provider's checked /healthz; oci.loadBalancer.healthCheck.path changes that")
	}
}

// checkAPIServerPort reports a Cluster's own port for its API servers, which the old provider's load balancer follows.
func (c *conversion) checkAPIServerPort() {
	for _, user := range c.users[c.original(c.source)] {
		port := user.root.at("spec.clusterNetwork.apiServerPort").peek()
		if isOtherPort(port) {
			c.source.reportLoss("%s has the apiServerPort %.64s, and Lathe's load balancer sends to port 6443", user, port)
		}
	}
}

// checkMemberPort is for a load balancer that exists. The old provider adds machines to it on the endpoint's port, which
// need not be the Cluster's apiServerPort if the load balancer is the user's own.
func (c *conversion) checkMemberPort() {
	port := c.old.at("controlPlaneEndpoint.port")
	switch {
	case c.hostedBy() != "":
		// No machine joins it.
	case isOtherPort(port.peek()):
		port.reportLoss("the old provider adds control-plane machines to the load balancer on this port, and Lathe would add new ones on 6443")
	default:
		c.checkAPIServerPort()
	}
}

func isOtherPort(port string) bool { return port != "" && port != "0" && port != "6443" }
