package plan

import (
	"cmp"
	"fmt"
	"net/netip"
	"strconv"

	semver "k8s.io/apimachinery/pkg/util/version"
	bootstrapv1 "sigs.k8s.io/cluster-api/api/bootstrap/kubeadm/v1beta2"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
)

const vipManifest = "/etc/kubernetes/manifests/kube-vip.yaml"

// vipPod is kube-vip's static Pod. It is text, not a corev1.Pod, because a library update could change how that is
// printed, and a changed file rolls the control plane.
const vipPod = `apiVersion: v1
kind: Pod
metadata: {name: kube-vip, namespace: kube-system}
spec:
  hostNetwork: true
  hostAliases: [{ip: 127.0.0.1, hostnames: [kubernetes]}]
  containers:
    - name: kube-vip
      image: %s
      args: [manager]
      env:
        - {name: address, value: "%s"}
        - {name: port, value: "6443"}
        - {name: vip_cidr, value: "%d"}
        - {name: cp_enable, value: "true"}
        - {name: vip_arp, value: "true"}
        - {name: vip_leaderelection, value: "true"}%s
      securityContext: {capabilities: {add: [NET_ADMIN, NET_RAW]}}
      volumeMounts: [{name: kubeconfig, mountPath: /etc/kubernetes/admin.conf}]
  volumes:
    - name: kubeconfig
      hostPath:
        path: /etc/kubernetes/admin.conf
        type: FileOrCreate
`

// vipLeaseEnv continues the env list in vipPod.
const vipLeaseEnv = `
        - {name: vip_leaseduration, value: "%d"}
        - {name: vip_renewdeadline, value: "%d"}
        - {name: vip_retryperiod, value: "%d"}`

// leaseEnv is empty for a cluster that was made without lease timings, because a changed file rolls the control plane.
func leaseEnv(lease infrav1.KubeVIPLease) string {
	if lease == (infrav1.KubeVIPLease{}) {
		return ""
	}
	return fmt.Sprintf(vipLeaseEnv, lease.DurationSeconds, lease.RenewDeadlineSeconds, lease.RetryPeriodSeconds)
}

func (r renderer) addKubeVIP(config *bootstrapv1.KubeadmConfigSpec) {
	address, err := netip.ParseAddr(r.spec.Endpoint.Host)
	if err != nil || address.Zone() != "" {
		r.addFinding("spec.endpoint.host", "must be a free IP address, for kube-vip to take")
	}
	if port := r.spec.Endpoint.Port; port != 0 && port != apiServerPort {
		r.addFinding("spec.endpoint.port", "must be %d, since kube-vip gives the API server itself the address", apiServerPort)
	}
	image := strconv.Quote(cmp.Or(r.spec.ControlPlane.KubeVIPImage, r.defaults.KubeVIPImage))
	pod := fmt.Sprintf(vipPod, image, address, address.BitLen(), leaseEnv(r.defaults.KubeVIPLease))
	config.Files = append(config.Files, bootstrapv1.File{Path: vipManifest, Content: pod})
	// Since Kubernetes 1.29, admin.conf has no rights until kubeadm init has reached the endpoint that kube-vip serves.
	swap := func(from, to string) string {
		return fmt.Sprintf("sed -i 's#path: /etc/kubernetes/%s#path: /etc/kubernetes/%s#' %s", from, to, vipManifest)
	}
	if version, err := semver.ParseSemantic(r.spec.Version); err != nil || version.Minor() >= 29 {
		const isInit = "grep -qs InitConfiguration /run/kubeadm/kubeadm.yaml /etc/kubeadm.yml"
		useSuperAdmin := "if " + isInit + "; then " + swap("admin.conf", "super-admin.conf") + "; fi"
		config.PreKubeadmCommands = append(config.PreKubeadmCommands, useSuperAdmin)
		config.PostKubeadmCommands = append(config.PostKubeadmCommands, swap("super-admin.conf", "admin.conf"))
	}
}
