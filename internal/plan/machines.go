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
	strict "sigs.k8s.io/json"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
)

var imageName = regexp.MustCompile(`^\$\(([-._a-zA-Z0-9]+)\)$`)

// machineTemplate also notes the group for validation, unless it lacks its image.
func (r renderer) machineTemplate(prefix string, g group) *unstructured.Unstructured {
	images, named, missing := r.spec.Images[r.spec.Version], 0, false
	for backend, block := range g.machine.Blocks {
		var tree any
		decoder := json.NewDecoder(bytes.NewReader(block))
		decoder.UseNumber()
		if err := decoder.Decode(&tree); err != nil {
			r.refuse(g.path+".machine."+backend, "%v", err)
		}
		tree = replaceText(tree, func(text string) string {
			name := imageName.FindStringSubmatch(text)
			if name == nil {
				return text
			}
			if named++; images[name[1]] == "" {
				if missing = true; len(images) > 0 {
					r.refuse(g.path+".machine."+backend, "names the image %s, which spec.images lacks for %s", name[1], r.spec.Version)
				}
			}
			return images[name[1]]
		})
		g.machine.Blocks[backend], _ = json.Marshal(tree) // It was read from JSON.
	}
	switch {
	case g.machine.Blocks.Backend() == "":
		r.refuse(g.path+".machine", "needs the block of one backend")
	case named == 0:
		r.refuse(g.path+".machine", "must give its image as $(NAME), from spec.images, so that it follows the version")
		fallthrough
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

// kubeadm has the user's settings, and what every machine of the plan gets.
func (r renderer) kubeadm(path string, given *runtime.RawExtension) (config bootstrapv1.KubeadmConfigSpec) {
	if given != nil {
		unknown, err := strict.UnmarshalStrict(given.Raw, &config)
		for _, problem := range append(unknown, err) {
			if problem != nil {
				r.refuse(path+".kubeadm", "%v", problem)
			}
		}
	}
	// A spec may not be empty.
	config.Format = cmp.Or(config.Format, bootstrapv1.CloudConfig)
	if len(r.spec.SSHKeys) > 0 {
		config.Users = append(config.Users, bootstrapv1.User{Name: "lathe", Shell: "/bin/bash", Sudo: "ALL=(ALL) NOPASSWD:ALL", SSHAuthorizedKeys: r.spec.SSHKeys})
	}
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
