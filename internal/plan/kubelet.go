package plan

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime"
	kubeletv1 "k8s.io/kubelet/config/v1beta1"
	bootstrapv1 "sigs.k8s.io/cluster-api/api/bootstrap/kubeadm/v1beta2"
)

const (
	defaultPatchDirectory = "/etc/kubernetes/patches"
	// kubeadm applies each patch whose name starts with kubeletPatchTarget to the kubelet's config on that machine.
	kubeletPatchTarget = "kubeletconfiguration"
	kubeletPatchName   = kubeletPatchTarget + "-lathe+merge.json"
)

// readKubelet returns the fields that a kubelet block sets. A kubelet would only log a field that it does not know.
func (r renderer) readKubelet(field string, given *runtime.RawExtension) map[string]any {
	return r.readConfig(field, given, kubeletv1.SchemeGroupVersion.WithKind("KubeletConfiguration"), &kubeletv1.KubeletConfiguration{})
}

// addKubelet gives the group at groupPath the plan's kubelet settings, with its own over them.
func (r renderer) addKubelet(groupPath string, given *runtime.RawExtension, config *bootstrapv1.KubeadmConfigSpec) {
	own := r.readKubelet(groupPath+".kubelet", given)
	settings := runtime.DeepCopyJSON(r.settings.kubelet)
	mergeValues(settings, own)
	if len(settings) == 0 {
		return
	}
	field := "spec.kubelet"
	if len(own) > 0 {
		field = groupPath + ".kubelet"
	}

	for _, name := range slices.Sorted(maps.Keys(settings)) {
		holder := "spec.kubelet"
		if _, isOwn := own[name]; isOwn {
			holder = field
		}
		r.refuseKubeletFlag(holder+"."+name, name, groupPath+".kubeadm.initConfiguration", config.InitConfiguration.NodeRegistration)
		r.refuseKubeletFlag(holder+"."+name, name, groupPath+".kubeadm.joinConfiguration", config.JoinConfiguration.NodeRegistration)
	}
	for i, file := range config.Files {
		if strings.HasPrefix(path.Base(file.Path), kubeletPatchTarget) {
			r.addConflict(field, fmt.Sprintf("%s.kubeadm.files[%d]", groupPath, i), "both patch the kubelet's config")
			return
		}
	}

	// The patch joins any of the user's, since kubeadm reads only one directory.
	patches := []*bootstrapv1.Patches{&config.JoinConfiguration.Patches}
	if groupPath == controlPlanePath {
		patches = append(patches, &config.InitConfiguration.Patches)
	}
	var directories []string
	for _, p := range patches {
		p.Directory = cmp.Or(p.Directory, defaultPatchDirectory)
		directories = append(directories, path.Clean(p.Directory))
	}
	text, _ := json.Marshal(settings) // It was read from JSON.
	for _, directory := range slices.Compact(directories) {
		r.addFiles(groupPath, config, r.file(field, path.Join(directory, kubeletPatchName), string(text)))
	}
}

// refuseKubeletFlag reports a flag that would override a field of the kubelet's config, as max-pods does maxPods.
func (r renderer) refuseKubeletFlag(field, name, kubeadmField string, node bootstrapv1.NodeRegistrationOptions) {
	// The flag for imageGCHighThresholdPercent is image-gc-high-threshold.
	name = strings.TrimSuffix(name, "Percent")
	for i, arg := range node.KubeletExtraArgs {
		if strings.EqualFold(strings.ReplaceAll(arg.Name, "-", ""), name) {
			r.addConflict(field, fmt.Sprintf("%s.nodeRegistration.kubeletExtraArgs[%d]", kubeadmField, i), "the flag would override it")
		}
	}
}
