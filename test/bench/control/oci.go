package main

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"fmt"
	"net/http"
	"sync"

	"github.com/oracle/oci-go-sdk/v65/common"
	"github.com/oracle/oci-go-sdk/v65/core"
	"github.com/oracle/oci-go-sdk/v65/identity"
	"golang.org/x/time/rate"
)

type ociSite struct {
	CompartmentID, Region, Tenancy, User, Fingerprint, Key, CA string
	Endpoints                                                  struct{ All string }
}

type ociSpec struct {
	Image       string `json:"image"`
	Shape       string `json:"shape"`
	ShapeConfig struct {
		OCPUs float32 `json:"ocpus"`
	} `json:"shapeConfig"`
	Vnic struct {
		Subnet string `json:"subnet"`
	} `json:"vnic"`
}

// oci makes one request to create a machine, and one to delete it. One poll shows how each has ended.
type oci struct {
	inventory
	compute     core.ComputeClient
	network     core.VirtualNetworkClient
	compartment *string
	domain      *string
	// limiter counts every request. Those of the poll wait only for pollLimiter, as in a worker.
	limiter, pollLimiter *rate.Limiter

	resolvedMu sync.Mutex
	resolved   map[ociSpec]ociResources

	awaitedMu sync.Mutex
	// awaited has the instances that are changing, by their OCID.
	awaited map[string]awaitedInstance
}

// ociResources has the OCIDs of what a spec names.
type ociResources struct{ image, subnet *string }

func openOCI(ctx context.Context, site ociSite) (platform, error) {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(site.CA))
	transport := &http.Transport{TLSClientConfig: &tls.Config{MinVersion: tls.VersionTLS12, RootCAs: roots}, MaxIdleConnsPerHost: idleConnections}
	keys := common.NewRawConfigurationProvider(site.Tenancy, site.User, site.Region, site.Fingerprint, site.Key, nil)
	base := common.BaseClient{
		HTTPClient: &http.Client{Transport: transport}, Signer: common.DefaultRequestSigner(keys), Host: site.Endpoints.All, BasePath: "20160918",
		UserAgent: "control", Configuration: common.CustomClientConfiguration{RetryPolicy: new(common.NoRetryPolicy())},
	}
	domains, err := identity.IdentityClient{BaseClient: base}.ListAvailabilityDomains(ctx, identity.ListAvailabilityDomainsRequest{CompartmentId: &site.CompartmentID})
	if err != nil {
		return nil, err
	}
	o := &oci{
		compute: core.ComputeClient{BaseClient: base}, network: core.VirtualNetworkClient{BaseClient: base},
		compartment: &site.CompartmentID, domain: domains.Items[0].Name,
		limiter: newLimiter(ociRequestsPerSecond), pollLimiter: newLimiter(ociRequestsPerSecond),
		resolved: map[ociSpec]ociResources{}, awaited: map[string]awaitedInstance{},
	}
	go func() { exitOn(o.keepPolling(ctx)) }()
	return o, nil
}

// resolve looks up each spec's names once.
func (o *oci) resolve(ctx context.Context, spec ociSpec) (ociResources, error) {
	o.resolvedMu.Lock()
	defer o.resolvedMu.Unlock()
	if known, isKnown := o.resolved[spec]; isKnown {
		return known, nil
	}
	if err := o.limiter.WaitN(ctx, 2); err != nil {
		return ociResources{}, err
	}
	images, err := o.compute.ListImages(ctx, core.ListImagesRequest{CompartmentId: o.compartment, DisplayName: &spec.Image})
	if err != nil {
		return ociResources{}, err
	}
	subnets, err := o.network.ListSubnets(ctx, core.ListSubnetsRequest{CompartmentId: o.compartment, DisplayName: &spec.Vnic.Subnet})
	if err != nil {
		return ociResources{}, err
	}
	if len(images.Items) == 0 || len(subnets.Items) == 0 {
		return ociResources{}, fmt.Errorf("there is no image %s, or no subnet %s", spec.Image, spec.Vnic.Subnet)
	}
	o.resolved[spec] = ociResources{image: images.Items[0].Id, subnet: subnets.Items[0].Id}
	return o.resolved[spec], nil
}

func (o *oci) providerID(m *machine) string {
	if id := o.get(m.Name).id; id != "" {
		return "oci://" + id
	}
	return ""
}

func (o *oci) create(ctx context.Context, m *machine, data []byte) error {
	spec := m.spec.OCI
	resources, err := o.resolve(ctx, spec)
	if err != nil {
		return err
	}
	if err := o.limiter.Wait(ctx); err != nil {
		return err
	}
	launched, err := o.compute.LaunchInstance(ctx, core.LaunchInstanceRequest{LaunchInstanceDetails: core.LaunchInstanceDetails{
		CompartmentId: o.compartment, AvailabilityDomain: o.domain, DisplayName: &m.Name,
		Shape: &spec.Shape, ShapeConfig: &core.LaunchInstanceShapeConfigDetails{Ocpus: &spec.ShapeConfig.OCPUs},
		SourceDetails:     core.InstanceSourceViaImageDetails{ImageId: resources.image},
		CreateVnicDetails: &core.CreateVnicDetails{SubnetId: resources.subnet, AssignPublicIp: new(false)},
		Metadata:          map[string]string{"user_data": base64.StdEncoding.EncodeToString(data)},
	}})
	if err != nil {
		return err
	}
	o.update(m.Name, func(vm *vmState) { vm.id = *launched.Id })
	o.expect(*launched.Id, awaitedInstance{name: m.Name, state: core.InstanceLifecycleStateRunning})
	return nil
}

func (o *oci) start(_ context.Context, m *machine) (string, error) { return o.awaitAddress(m), nil }

func (o *oci) delete(ctx context.Context, m *machine) error {
	if err := o.limiter.Wait(ctx); err != nil {
		return err
	}
	id := o.get(m.Name).id
	if _, err := o.compute.TerminateInstance(ctx, core.TerminateInstanceRequest{InstanceId: &id}); err != nil {
		return err
	}
	o.expect(id, awaitedInstance{name: m.Name, state: core.InstanceLifecycleStateTerminated})
	return nil
}
