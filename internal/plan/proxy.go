package plan

import (
	"fmt"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	bootstrapv1 "sigs.k8s.io/cluster-api/api/bootstrap/kubeadm/v1beta2"
)

const (
	proxyEnvFile = "/etc/lathe/proxy.env"
	proxyProfile = "/etc/profile.d/lathe-proxy.sh"
	proxyDropIn  = "/etc/systemd/system/containerd.service.d/http-proxy.conf"

	unsetProxy = "unset HTTP_PROXY HTTPS_PROXY NO_PROXY http_proxy https_proxy no_proxy"
)

// endpointStep adds an endpoint that Lathe makes to the no-proxy list. It does not exist when the plan is rendered, so
// the machine reads it from kubeadm's config, which cloud-config and Ignition keep in different places.
const endpointStep = `endpoint=$(grep -Ehs '^ *(controlPlane|apiServer)Endpoint: ' /run/kubeadm/*.yaml /etc/kubeadm.yml |
  sed -E 's/^[^:]*: //; s/:[0-9]+.?$//; q' | tr -cd '[:alnum:].:-')
[ -z "$endpoint" ] || sed -Ei "/^(NO_PROXY|no_proxy)=/s/\$/,$endpoint/" ` + proxyEnvFile + "\n"

// addProxy sends containerd and login shells through the proxy. The kubelet needs only the cluster, and gets none.
func (r renderer) addProxy(settings *guestSettings) {
	const field = "spec.proxy"
	if r.spec.Proxy == nil {
		return
	}
	r.checkProxy()

	// Programs differ in which case they read.
	var env strings.Builder
	for _, variable := range r.proxyEnv() {
		fmt.Fprintf(&env, "%s=%s\n%s=%[2]s\n", variable.Name, variable.Value, strings.ToLower(variable.Name))
	}
	settings.files = append(
		settings.files,
		r.file(field, proxyEnvFile, env.String()),
		r.file(field, proxyProfile, "set -a\n. "+proxyEnvFile+"\nset +a\n"),
		r.file(field, proxyDropIn, "[Service]\nEnvironmentFile="+proxyEnvFile+"\n"),
	)
	// Even an empty step makes the script restart containerd.
	step := ""
	if r.spec.Endpoint.Host == "" {
		step = endpointStep
	}
	settings.steps = append(settings.steps, step)
}

// checkProxy lets through only what needs no quoting in proxyEnvFile, which both systemd and a shell read.
func (r renderer) checkProxy() {
	proxy, err := parseServerURL(r.spec.Proxy.URL, "http", "https")
	if err != nil {
		r.addFinding("spec.proxy.url", "%v", err)
	} else if proxy.Path != "" && proxy.Path != "/" {
		r.addFinding("spec.proxy.url", "can have no path")
	}
	for i, entry := range r.spec.Proxy.NoProxy {
		_, err := netip.ParsePrefix(entry)
		host := withoutWildcard(entry)
		isValid := err == nil || isHost(host) || isHostAndPort(strings.TrimPrefix(host, "."))
		if !isValid {
			r.addFinding(fmt.Sprintf("spec.proxy.noProxy[%d]", i), "%q is not one host name, .domain, address or range", entry)
		}
	}
	if host := r.spec.Endpoint.Host; host != "" && !isHost(host) {
		r.addFinding("spec.endpoint.host", "%q is not a host name or an address", host)
	}
}

// withoutWildcard turns *.example.com into .example.com, which curl understands too.
func withoutWildcard(entry string) string {
	if domain, found := strings.CutPrefix(entry, "*."); found {
		return "." + domain
	}
	return entry
}

// proxyEnv returns the variables that send a program through the plan's proxy, or nil if it has none.
func (r renderer) proxyEnv(alsoDirect ...string) []corev1.EnvVar {
	if r.spec.Proxy == nil {
		return nil
	}
	// The last address is that of a cloud's metadata service.
	direct := slices.Concat(
		[]string{"localhost", "127.0.0.1", "::1", ".svc", ".cluster.local", "169.254.169.254"},
		r.clusterNetwork.Pods.CIDRBlocks,
		r.clusterNetwork.Services.CIDRBlocks,
	)
	if r.spec.Endpoint.Host != "" {
		direct = append(direct, r.spec.Endpoint.Host)
	}
	for _, entry := range r.spec.Proxy.NoProxy {
		direct = append(direct, withoutWildcard(entry))
	}
	return []corev1.EnvVar{
		{Name: "HTTP_PROXY", Value: r.spec.Proxy.URL},
		{Name: "HTTPS_PROXY", Value: r.spec.Proxy.URL},
		{Name: "NO_PROXY", Value: strings.Join(append(direct, alsoDirect...), ",")},
	}
}

// useProxyInCommands gives the user's commands the proxy, but not kubeadm, which would pass it on to the API server,
// whose calls to the kubelets would then go through it.
func (r renderer) useProxyInCommands(config *bootstrapv1.KubeadmConfigSpec) {
	if r.spec.Proxy == nil {
		return
	}
	const setProxy = ". " + proxyProfile
	if len(config.PreKubeadmCommands) > 0 {
		config.PreKubeadmCommands = slices.Concat([]string{setProxy}, config.PreKubeadmCommands, []string{unsetProxy})
	}
	if len(config.PostKubeadmCommands) > 0 {
		config.PostKubeadmCommands = slices.Insert(config.PostKubeadmCommands, 0, setProxy)
	}
}

// useProxyInAPIServer lets the API server reach an OIDC issuer outside. The plan does not know the Nodes' range, so every
// server that is called by its address, as kubelets are, is reached directly.
func (r renderer) useProxyInAPIServer(config *bootstrapv1.ClusterConfiguration) {
	direct := []string{"0.0.0.0/0", "::/0"}
	for _, endpoint := range config.Etcd.External.Endpoints {
		if parsed, err := url.Parse(endpoint); err == nil && isHost(parsed.Hostname()) {
			direct = append(direct, parsed.Hostname())
		}
	}
	for _, variable := range r.proxyEnv(direct...) {
		r.addAPIServerEnv("spec.proxy", &config.APIServer, variable)
	}
}
