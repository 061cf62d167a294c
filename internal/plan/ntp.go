package plan

import (
	"fmt"

	bootstrapv1 "sigs.k8s.io/cluster-api/api/bootstrap/kubeadm/v1beta2"
)

func (r renderer) checkNTPServers() {
	for i, server := range r.spec.NTPServers {
		// Cluster API puts a server into the cloud-config without quoting it, where "123" would become a number.
		if !isHost(server) || !plainInYAML(server) {
			r.addFinding(fmt.Sprintf("spec.ntpServers[%d]", i), "%q is not a host name or an address", server)
		}
	}
}

func (r renderer) addNTPServers(path string, config *bootstrapv1.KubeadmConfigSpec) {
	if len(r.spec.NTPServers) == 0 {
		return
	}
	if config.NTP.IsDefined() {
		r.addConflict("spec.ntpServers", path+".kubeadm.ntp", "both set the time servers")
	}
	config.NTP = bootstrapv1.NTP{Enabled: new(true), Servers: r.spec.NTPServers}
}
