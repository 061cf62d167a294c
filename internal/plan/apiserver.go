package plan

import (
	"fmt"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
	bootstrapv1 "sigs.k8s.io/cluster-api/api/bootstrap/kubeadm/v1beta2"
)

const apiServerPath = controlPlanePath + ".kubeadm.clusterConfiguration.apiServer"

func (r renderer) addAPIServerSettings(config *bootstrapv1.KubeadmConfigSpec) {
	r.addCertSANs(&config.ClusterConfiguration.APIServer)
	r.addOIDC(config)
	r.addAudit(config)
}

func (r renderer) addCertSANs(server *bootstrapv1.APIServer) {
	for i, name := range r.spec.ControlPlane.CertSANs {
		// kubeadm refuses a name with a capital letter.
		name = strings.ToLower(name)
		if !isHost(strings.TrimPrefix(name, "*.")) {
			r.addFinding(fmt.Sprintf("%s.certSANs[%d]", controlPlanePath, i), "%q is not a DNS name or an IP address", name)
		}
		if !slices.Contains(server.CertSANs, name) {
			server.CertSANs = append(server.CertSANs, name)
		}
	}
}

// refuseAPIServerFlags reports each of the user's flags that starts with one of the prefixes.
func (r renderer) refuseAPIServerFlags(field string, server *bootstrapv1.APIServer, prefixes ...string) {
	for i, arg := range server.ExtraArgs {
		if slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(arg.Name, prefix) }) {
			r.addConflict(field, fmt.Sprintf("%s.extraArgs[%d]", apiServerPath, i), "it takes the place of --"+arg.Name)
		}
	}
}

// mountInAPIServer gives the API server's Pod a directory of its machine, at the same path.
func (r renderer) mountInAPIServer(field string, server *bootstrapv1.APIServer, name, directory string, readOnly bool) {
	for i, volume := range server.ExtraVolumes {
		if volume.Name == name || path.Clean(volume.MountPath) == directory {
			r.addConflict(field, fmt.Sprintf("%s.extraVolumes[%d]", apiServerPath, i), "it mounts "+directory+" as "+name)
		}
	}
	server.ExtraVolumes = append(server.ExtraVolumes, bootstrapv1.HostPathMount{
		Name:      name,
		HostPath:  directory,
		MountPath: directory,
		ReadOnly:  &readOnly,
		PathType:  corev1.HostPathDirectoryOrCreate,
	})
}

func (r renderer) addAPIServerEnv(field string, server *bootstrapv1.APIServer, variable corev1.EnvVar) {
	env := ptr.Deref(server.ExtraEnvs, nil)
	for i, given := range env {
		if strings.EqualFold(given.Name, variable.Name) {
			r.addConflict(field, fmt.Sprintf("%s.extraEnvs[%d]", apiServerPath, i), "both set "+variable.Name)
		}
	}
	server.ExtraEnvs = new(append(env, bootstrapv1.EnvVar{EnvVar: variable}))
}
