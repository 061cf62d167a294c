package plan

import (
	"bytes"
	"cmp"
	"encoding/json"
	"maps"
	"regexp"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	bootstrapv1 "sigs.k8s.io/cluster-api/api/bootstrap/kubeadm/v1beta2"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
)

var imageName = regexp.MustCompile(`^\$\(([-._a-zA-Z0-9]+)\)$`)

// machineTemplate returns a group's LatheMachineTemplate, with each $(NAME) replaced by that image from spec.images.
// It also adds the group to those that a site validates, unless the group lacks a backend or one of its images.
func (r renderer) machineTemplate(prefix string, g machineGroup) *unstructured.Unstructured {
	images := r.spec.Images[r.spec.Version]
	namesImage := false
	missing := false
	for backend, block := range g.machine.Blocks {
		var tree any
		decoder := json.NewDecoder(bytes.NewReader(block))
		decoder.UseNumber()
		if err := decoder.Decode(&tree); err != nil {
			r.addFinding(g.path+".machine."+backend, "%v", err)
		}
		tree = replaceText(tree, func(text string) string {
			match := imageName.FindStringSubmatch(text)
			if match == nil {
				return text
			}
			name := match[1]
			namesImage = true
			if images[name] == "" {
				missing = true
				// Render has already reported a version that has no images at all.
				if len(images) > 0 {
					r.addFinding(
						g.path+".machine."+backend,
						"names the image %s, which spec.images lacks for %s",
						name,
						r.spec.Version,
					)
				}
			}
			return images[name]
		})
		g.machine.Blocks[backend], _ = json.Marshal(tree) // It was read from JSON.
	}
	switch {
	case g.machine.Blocks.Backend() == "":
		r.addFinding(g.path+".machine", "needs the block of one backend")
	case !namesImage:
		r.addFinding(g.path+".machine", "must give its image as $(NAME), from spec.images, so that it follows the version")
		r.groups = append(r.groups, g)
	case !missing:
		r.groups = append(r.groups, g)
	}
	return r.template(MachineTemplate, prefix, &infrav1.LatheMachineTemplate{
		Spec: infrav1.LatheMachineTemplateSpec{Template: infrav1.MachineTemplate{Spec: g.machine}},
	})
}

func replaceText(node any, replace func(string) string) any {
	switch node := node.(type) {
	case string:
		return replace(node)
	case map[string]any:
		for _, key := range slices.Sorted(maps.Keys(node)) {
			node[key] = replaceText(node[key], replace)
		}
	case []any:
		for i := range node {
			node[i] = replaceText(node[i], replace)
		}
	}
	return node
}

// kubeadm returns the user's kubeadm settings for the group at path, with what the plan gives every machine.
func (r renderer) kubeadm(path string, given, kubelet *runtime.RawExtension) (config bootstrapv1.KubeadmConfigSpec) {
	r.decodeStrictly(path+".kubeadm", given, &config)
	// Cluster API refuses an empty KubeadmConfigSpec, so the default format is written out.
	config.Format = cmp.Or(config.Format, bootstrapv1.CloudConfig)
	if len(r.spec.SSHKeys) > 0 {
		config.Users = append(
			config.Users,
			bootstrapv1.User{Name: "lathe", Shell: "/bin/bash", Sudo: "ALL=(ALL) NOPASSWD:ALL", SSHAuthorizedKeys: r.spec.SSHKeys},
		)
	}
	r.addGuestSettings(path, kubelet, &config)
	r.useCloudController(&config.JoinConfiguration.NodeRegistration)
	return config
}

func (r renderer) useCloudController(node *bootstrapv1.NodeRegistrationOptions) {
	if r.spec.CloudController != nil && findArg(node, "cloud-provider") == nil {
		node.KubeletExtraArgs = append(node.KubeletExtraArgs, bootstrapv1.Arg{Name: "cloud-provider", Value: new("external")})
	}
}

func findArg(node *bootstrapv1.NodeRegistrationOptions, name string) *bootstrapv1.Arg {
	if i := slices.IndexFunc(node.KubeletExtraArgs, func(arg bootstrapv1.Arg) bool { return arg.Name == name }); i >= 0 {
		return &node.KubeletExtraArgs[i]
	}
	return nil
}
