package peers

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"

	apiextensions "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"

	"github.com/cluster-api-lathe/lathe/internal/sim/capi"
	"github.com/cluster-api-lathe/lathe/internal/sim/kube"
)

const group = "infrastructure.cluster.x-k8s.io"

// definition describes one provider. Its CRDs follow config/crd upstream, but accept any fields.
type definition struct {
	// prefix starts the name of each kind.
	prefix string
	// versions are those served, and the last is stored. Nothing converts between them, so all have the last one's fields.
	versions []string
	// contracts are the labels by which Cluster API chooses a version.
	contracts map[string]string
	// kinds are the namespaced kinds without the prefix, and globalKinds the others.
	kinds, globalKinds []string
	reconcilers        []reconciler
}

var definitions = map[string]definition{"vsphere": capv, "kubevirt": capk, "oci": capoci}

func (d definition) crds() []*apiextensions.CustomResourceDefinition {
	var crds []*apiextensions.CustomResourceDefinition
	for _, kind := range slices.Concat(d.kinds, d.globalKinds) {
		reach := apiextensions.NamespaceScoped
		if slices.Contains(d.globalKinds, kind) {
			reach = apiextensions.ClusterScoped
		}
		plural := strings.Replace(strings.ToLower(d.prefix+kind)+"s", "identitys", "identities", 1)
		crd := kube.OpenCRD(group, "", d.prefix+kind, plural, reach)
		crd.Labels = d.contracts
		crd.Spec.Names.Categories = []string{"cluster-api"}
		version := crd.Spec.Versions[0]
		version.Subresources = &apiextensions.CustomResourceSubresources{Status: &apiextensions.CustomResourceSubresourceStatus{}}
		crd.Spec.Versions = nil
		for i, name := range d.versions {
			version.Name = name
			version.Storage = i == len(d.versions)-1
			crd.Spec.Versions = append(crd.Spec.Versions, version)
		}
		crds = append(crds, crd)
	}
	return crds
}

// installing keeps parallel tests from creating one CRD twice.
var installing sync.Mutex

// Install installs the CRDs of the providers for some backends. Kubernetes's garbage collector can take 30 seconds to
// notice a new kind, so tests that depend on it should call this early.
func Install(management *capi.Management, backends ...string) error {
	installing.Lock()
	defer installing.Unlock()
	var crds []*apiextensions.CustomResourceDefinition
	for _, backend := range backends {
		d, known := definitions[backend]
		if !known {
			return fmt.Errorf("there is no provider for the backend %q", backend)
		}
		crds = append(crds, d.crds()...)
	}
	return management.Install(crds...)
}

// Uninstall stops the controllers and deletes the provider's CRDs, and with them its objects in every namespace. An object
// that still has a finalizer keeps its CRD from going.
func (p *Provider) Uninstall(ctx context.Context) error {
	p.Stop()
	for _, crd := range definitions[p.backend].crds() {
		if err := p.options.Management.Client.Delete(ctx, crd); err != nil {
			return err
		}
	}
	return nil
}
