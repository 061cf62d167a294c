package kubevirt

import (
	"encoding/json"
	"strings"
)

const (
	networksAnnotation       = "k8s.v1.cni.cncf.io/networks"
	defaultNetworkAnnotation = "v1.multus-cni.io/default-network"
	cloneAnnotation          = "k8s.io/CloneRequest"
	sidecarsAnnotation       = "hooks.kubevirt.io/hookSidecars"
	// importPrefix starts the annotations with which CDI imports into a claim, as it does for a data volume's source.
	importPrefix = "cdi.kubevirt.io/storage.import."
)

// annotation checks what an annotation's value names, so that listing its key opens no way around the other lists.
func (w *templateWalk) annotation(key, value, path string) {
	named := func(name string) text { return text{value: name, path: path} }
	switch {
	case value == "":
	case key == networksAnnotation, key == defaultNetworkAnnotation:
		for _, network := range referencesIn(value) {
			w.require("networks", network.String(), path)
		}
	case key == cloneAnnotation:
		for _, claim := range referencesIn(value) {
			w.volume(claimKinds, claim.Namespace, named(claim.Name))
		}
	case key == sidecarsAnnotation:
		w.sidecars(named(value))
	case key == importPrefix+"endpoint", key == "cdi.kubevirt.io/storage.pod.vddk.initimageurl":
		w.image(named(value))
	case key == importPrefix+"secretName", strings.HasPrefix(key, importPrefix+"secretExtraHeaders"):
		w.secret(named(value))
	case key == importPrefix+"certConfigMap", key == "cdi.kubevirt.io/storage.pod.vddk.extraargs":
		w.require("configMaps", value, path)
	}
}

// sidecars checks the images, ConfigMaps and claims of hook sidecars. It decodes them as KubeVirt does.
func (w *templateWalk) sidecars(annotation text) {
	var sidecars []struct {
		Image          string
		ConfigMap, PVC struct{ Name string }
	}
	if err := json.Unmarshal([]byte(annotation.value), &sidecars); err != nil {
		w.vm.bad.Add(annotation.path, "must be a JSON list of sidecars")
		return
	}
	for _, sidecar := range sidecars {
		if sidecar.Image != "" {
			w.image(text{value: sidecar.Image, path: annotation.path})
		}
		if sidecar.ConfigMap.Name != "" {
			w.require("configMaps", sidecar.ConfigMap.Name, annotation.path)
		}
		if sidecar.PVC.Name != "" {
			w.volume(claimKinds, "", text{value: sidecar.PVC.Name, path: annotation.path})
		}
	}
}
