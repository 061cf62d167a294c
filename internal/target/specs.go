package target

import (
	"crypto/sha256"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/utils/ptr"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

// Name is the DNS label that stands for an object's name at a site.
func Name(object string) string {
	if len(validation.IsDNS1123Label(object)) == 0 {
		return object
	}
	return Distinct(object, object)
}

// Distinct is a DNS label that starts like name, and differs with the seed.
func Distinct(name, seed string) string {
	hash := sha256.Sum256([]byte(seed))
	return fmt.Sprintf("%.54s-%x", strings.ReplaceAll(name, ".", "-"), hash[:4])
}

// MachineSpec converts a LatheMachine's spec for a worker. The caller adds the role, failure domain and claimed addresses.
func MachineSpec(from infrav1.LatheMachineSpec) (*lathev1.MachineSpec, error) {
	if err := CheckNameTemplate(from.NameTemplate); err != nil {
		return nil, err
	}
	spec := &lathev1.MachineSpec{}
	if err := decode(from.Blocks, spec); err != nil {
		return nil, err
	}
	spec.KeepBootstrapData = from.KeepBootstrapData
	for _, static := range from.StaticAddresses {
		spec.StaticAddresses = append(spec.StaticAddresses,
			&lathev1.StaticAddress{Interface: ptr.Deref(static.Interface, 0), Address: static.Address, Gateway: static.Gateway})
	}
	return spec, nil
}

// awaitedHost stands for an endpoint that a hosted control plane has yet to give. A worker plans no Service or load
// balancer for a spec that has a host, so it validates the cluster and its machines as they will be. The domain is
// reserved, and never resolves.
const awaitedHost = "awaited.invalid"

// ClusterSpec converts a LatheCluster's spec for a worker. It leaves out an endpoint that Lathe made, which a worker
// would take for the user's own.
func ClusterSpec(from infrav1.LatheClusterSpec) (*lathev1.ClusterSpec, error) {
	spec := &lathev1.ClusterSpec{}
	if err := decode(from.Blocks, spec); err != nil {
		return nil, err
	}
	spec.Endpoint = &lathev1.Endpoint{Host: from.ControlPlaneEndpoint.Host, Port: from.ControlPlaneEndpoint.Port}
	if from.WaitForEndpoint && from.ControlPlaneEndpoint.Host == "" {
		spec.Endpoint.Host = awaitedHost
	}
	if from.Binding != nil && from.Binding.MadeEndpointPort != nil {
		spec.Endpoint = &lathev1.Endpoint{Port: *from.Binding.MadeEndpointPort}
	}
	return spec, nil
}
