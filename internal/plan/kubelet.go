package plan

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"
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

// otherKubeletFlags has the flags that set a field of the kubelet's config, or a part of one, under another name.
var otherKubeletFlags = map[string][]string{
	"authentication":              {"anonymous-auth", "authentication-token-webhook", "authentication-token-webhook-cache-ttl", "client-ca-file"},
	"authorization":               {"authorization-mode", "authorization-webhook-cache-authorized-ttl", "authorization-webhook-cache-unauthorized-ttl"},
	"eventRecordQPS":              {"event-qps"},
	"imageGCHighThresholdPercent": {"image-gc-high-threshold"},
	"imageGCLowThresholdPercent":  {"image-gc-low-threshold"},
	"imageMinimumGCAge":           {"minimum-image-ttl-duration"},
	"logging":                     {"v", "vmodule", "logging-format", "log-flush-frequency"},
	"podPidsLimit":                {"pod-max-pids"},
	"registryPullQPS":             {"registry-qps"},
	"reservedSystemCPUs":          {"reserved-cpus"},
	"serverTLSBootstrap":          {"rotate-server-certificates"},
	"staticPodPath":               {"pod-manifest-path"},
	"staticPodURL":                {"manifest-url"},
	"staticPodURLHeader":          {"manifest-url-header"},
}

// readKubelet returns the fields that a kubelet block sets. A kubelet would only log a field that it does not know.
func (r renderer) readKubelet(field string, given *runtime.RawExtension) map[string]any {
	var typed kubeletv1.KubeletConfiguration
	fields := r.readConfig(field, given, kubeletv1.SchemeGroupVersion.WithKind("KubeletConfiguration"), &typed)
	if len(fields) == 0 {
		return fields
	}

	// The kubelet's own checks are in no library. These are for the settings that people change most.
	if typed.MaxPods < 0 {
		r.addFinding(field+".maxPods", "cannot be negative")
	}
	r.checkAmounts(field+".kubeReserved", typed.KubeReserved, quantity)
	r.checkAmounts(field+".systemReserved", typed.SystemReserved, quantity)
	r.checkAmounts(field+".evictionHard", typed.EvictionHard, quantityOrPercentage)
	r.checkAmounts(field+".evictionSoft", typed.EvictionSoft, quantityOrPercentage)
	return fields
}

// amountKind says, in a finding's words, how an amount may be written.
type amountKind string

const (
	quantity             amountKind = "a quantity such as 500m or 1Gi"
	quantityOrPercentage amountKind = "a quantity such as 1Gi, or a percentage"
)

func (r renderer) checkAmounts(field string, amounts map[string]string, kind amountKind) {
	for _, name := range slices.Sorted(maps.Keys(amounts)) {
		text := amounts[name]
		if kind == quantityOrPercentage {
			text = strings.TrimSuffix(text, "%")
		}
		amount, err := resource.ParseQuantity(text)
		if err != nil || amount.Sign() < 0 {
			r.addFinding(field, "%q must be %s", name, kind)
		}
	}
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
	for i, arg := range node.KubeletExtraArgs {
		isNamesake := strings.EqualFold(strings.ReplaceAll(arg.Name, "-", ""), name)
		if isNamesake || slices.Contains(otherKubeletFlags[name], arg.Name) {
			r.addConflict(field, fmt.Sprintf("%s.nodeRegistration.kubeletExtraArgs[%d]", kubeadmField, i), "the flag would override it")
		}
	}
}
