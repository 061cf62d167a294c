package oci

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"
	"time"
)

// This file and capoci_machine.go make and delete resources as cluster-api-provider-oci (CAPOCI) does, for tests of
// adoption. File names in the comments are in its cloud/scope. Each function waits until OCI has finished, and can be
// repeated. None of it counts as a call.

// The names that CAPOCI gives to the parts of a load balancer (defaults.go).
const (
	CAPOCIBackendSet = "apiserver-lb-backendset"
	CAPOCIListener   = "apiserver-lb-listener"
)

// The roles in an OCICluster. Each has a subnet and a network security group, which are named after it.
const (
	CAPOCIEndpointRole     = "control-plane-endpoint"
	CAPOCIControlPlaneRole = "control-plane"
	CAPOCIServiceLBRole    = "service-lb"
	CAPOCIWorkerRole       = "worker"
)

// CAPOCICluster is what an OCICluster asks for.
type CAPOCICluster struct {
	Name string
	// ResourceIdentifier is spec.ociResourceIdentifier. It tells the cluster's resources from all others.
	ResourceIdentifier string
	// CIDR is the VCN's block, a /16. The default is 10.0.0.0/16.
	CIDR string
	// BalancerKind is Network, which is the default, or Classic.
	BalancerKind string
	// Port is the API server's. The default is 6443.
	Port int
}

// CAPOCINetwork is what CAPOCI writes into an OCICluster.
type CAPOCINetwork struct {
	VCNID, InternetGatewayID, NATGatewayID, ServiceGatewayID string
	PublicRouteTableID, PrivateRouteTableID                  string
	// Subnets and GroupIDs are by role. The groups have no rules, since the simulator filters no traffic.
	Subnets  map[string]CAPOCISubnet
	GroupIDs map[string]string
	// BalancerID, Host and Port are the control plane's endpoint.
	BalancerID, Host string
	Port             int
	// FailureDomains are by name, which is "1", "2" or "3".
	FailureDomains map[string]CAPOCIFailureDomain
}

// CAPOCISubnet is one subnet of an OCICluster.
type CAPOCISubnet struct {
	ID, CIDR string
	Private  bool
}

// CAPOCIFailureDomain has a fault domain only in a region with one availability domain.
type CAPOCIFailureDomain struct{ AvailabilityDomain, FaultDomain string }

// capociTags are on everything that CAPOCI makes (cloud/ociutil/ociutil.go).
func capociTags(resourceIdentifier string) Doc {
	return Doc{"CreatedBy": "OCIClusterAPIProvider", "ClusterResourceIdentifier": resourceIdentifier}
}

// madeByCAPOCI returns a cluster's live resources of a kind. A name narrows them down.
func (c *Cloud) madeByCAPOCI(resourceIdentifier, kind, name string) (found []*resource) {
	for _, r := range c.resources[kind] {
		isTagged := r.At("freeformTags").Text("ClusterResourceIdentifier") == resourceIdentifier
		if isTagged && r.live() && (name == "" || r.Text("displayName") == name) {
			found = append(found, r)
		}
	}
	return found
}

// reconcile runs step under the lock until it is done or fails.
func (c *Cloud) reconcile(ctx context.Context, step func() (done bool, err error)) error {
	ticker := time.NewTicker(10 * time.Millisecond)
	defer ticker.Stop()
	for {
		var done bool
		var err error
		c.locked(func() { done, err = step() })
		if done || err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-ticker.C:
		}
	}
}

// asError returns nil for a missing answer, and for one that is no refusal.
func (a *answer) asError() error {
	if a == nil || !a.failed() {
		return nil
	}
	return fmt.Errorf("OCI answered %d: %v", a.status, a.body)
}

// capociBuilder makes one cluster's resources. After an error it makes no more.
type capociBuilder struct {
	cloud   *Cloud
	cluster CAPOCICluster
	err     error
}

// ensure makes a part of the network or a load balancer, unless it is there, and returns its id once it is ready.
func (b *capociBuilder) ensure(ctx context.Context, kind, name string, body Doc) (id string) {
	if b.err != nil {
		return ""
	}
	c := b.cloud
	body["compartmentId"], body["displayName"], body["freeformTags"] = c.Compartment, name, capociTags(b.cluster.ResourceIdentifier)
	b.err = c.reconcile(ctx, func() (bool, error) {
		found := c.madeByCAPOCI(b.cluster.ResourceIdentifier, kind, name)
		if len(found) == 0 {
			create := c.createNetworkPart
			if kind == Network || kind == Classic {
				create = c.createBalancer
			}
			_, result := create(kind, body.clone())
			return false, result.asError()
		}
		id = found[0].id()
		if found[0].state() == "FAILED" {
			return false, fmt.Errorf("%s has failed", name)
		}
		return found[0].state() == "AVAILABLE" || found[0].state() == "ACTIVE", nil
	})
	return id
}

// CreateCAPOCICluster makes a cluster's network and load balancer in the usual compartment.
func (c *Cloud) CreateCAPOCICluster(ctx context.Context, cluster CAPOCICluster) (CAPOCINetwork, error) {
	block, err := netip.ParsePrefix(cmp.Or(cluster.CIDR, "10.0.0.0/16"))
	if err != nil || block.Bits() != 16 || cluster.ResourceIdentifier == "" {
		return CAPOCINetwork{}, fmt.Errorf("cluster %q needs a resource identifier, and a /16 as its CIDR block", cluster.Name)
	}
	b := &capociBuilder{cloud: c, cluster: cluster}
	network := CAPOCINetwork{Port: cmp.Or(cluster.Port, 6443), FailureDomains: c.capociFailureDomains()}
	network.VCNID = b.ensure(ctx, "vcns", cluster.Name, Doc{"cidrBlocks": []string{block.String()}})
	b.ensureRoutes(ctx, &network)
	b.ensureSubnets(ctx, &network, block)
	b.ensureBalancer(ctx, &network)
	return network, b.err
}

// capociFailureDomains follows setFailureDomains in cluster.go.
func (c *Cloud) capociFailureDomains() map[string]CAPOCIFailureDomain {
	domains := map[string]CAPOCIFailureDomain{}
	for i, name := range []string{"1", "2", "3"} {
		if c.options.OneDomain {
			domains[name] = CAPOCIFailureDomain{AvailabilityDomain: c.Domains()[0], FaultDomain: "FAULT-DOMAIN-" + name}
		} else {
			domains[name] = CAPOCIFailureDomain{AvailabilityDomain: c.Domains()[i]}
		}
	}
	return domains
}

func (b *capociBuilder) ensureRoutes(ctx context.Context, network *CAPOCINetwork) {
	vcn := network.VCNID
	network.InternetGatewayID = b.ensure(ctx, "internetGateways", "internet-gateway", Doc{"vcnId": vcn, "isEnabled": true})
	network.NATGatewayID = b.ensure(ctx, "natGateways", "nat-gateway", Doc{"vcnId": vcn})
	network.ServiceGatewayID = b.ensure(ctx, "serviceGateways", "service-gateway", Doc{"vcnId": vcn, "services": []Doc{{"serviceId": services[1]["id"]}}})
	network.PublicRouteTableID = b.ensure(ctx, "routeTables", "public-route-table", Doc{"vcnId": vcn, "routeRules": []Doc{
		{"destination": "0.0.0.0/0", "destinationType": "CIDR_BLOCK", "networkEntityId": network.InternetGatewayID},
	}})
	network.PrivateRouteTableID = b.ensure(ctx, "routeTables", "private-route-table", Doc{"vcnId": vcn, "routeRules": []Doc{
		{"destination": "0.0.0.0/0", "destinationType": "CIDR_BLOCK", "networkEntityId": network.NATGatewayID},
		{"destination": AllServices, "destinationType": "SERVICE_CIDR_BLOCK", "networkEntityId": network.ServiceGatewayID},
	}})
}

// ensureSubnets puts the default subnets of defaults.go at the same places in any block.
func (b *capociBuilder) ensureSubnets(ctx context.Context, network *CAPOCINetwork, block netip.Prefix) {
	network.Subnets, network.GroupIDs = map[string]CAPOCISubnet{}, map[string]string{}
	octets := block.Addr().As4()
	for _, one := range []struct {
		role, ending string
		private      bool
	}{
		{CAPOCIEndpointRole, "0.8/29", false},
		{CAPOCIControlPlaneRole, "0.0/29", true},
		{CAPOCIServiceLBRole, "0.32/27", false},
		{CAPOCIWorkerRole, "64.0/20", true},
	} {
		subnet := CAPOCISubnet{CIDR: fmt.Sprintf("%d.%d.%s", octets[0], octets[1], one.ending), Private: one.private}
		routeTable := network.PublicRouteTableID
		if one.private {
			routeTable = network.PrivateRouteTableID
		}
		subnet.ID = b.ensure(ctx, "subnets", one.role, Doc{
			"vcnId": network.VCNID, "cidrBlock": subnet.CIDR, "routeTableId": routeTable,
			"prohibitPublicIpOnVnic": one.private, "prohibitInternetIngress": one.private,
		})
		network.Subnets[one.role] = subnet
		network.GroupIDs[one.role] = b.ensure(ctx, "networkSecurityGroups", one.role, Doc{"vcnId": network.VCNID})
	}
}

// ensureBalancer follows CreateNLB in network_load_balancer_reconciler.go, and CreateLB in load_balancer_reconciler.go.
func (b *capociBuilder) ensureBalancer(ctx context.Context, network *CAPOCINetwork) {
	kind, subnet := cmp.Or(b.cluster.BalancerKind, Network), network.Subnets[CAPOCIEndpointRole].ID
	set := Doc{"name": CAPOCIBackendSet}
	body := Doc{
		"isPrivate":               false,
		"networkSecurityGroupIds": []string{network.GroupIDs[CAPOCIEndpointRole]},
		"backendSets":             Doc{CAPOCIBackendSet: set},
		"listeners": Doc{CAPOCIListener: Doc{
			"name": CAPOCIListener, "protocol": "TCP", "port": network.Port, "defaultBackendSetName": CAPOCIBackendSet,
		}},
	}
	if kind == Network {
		body["subnetId"] = subnet
		set["policy"], set["isPreserveSource"] = "FIVE_TUPLE", false
		set["healthChecker"] = Doc{
			"protocol": "HTTPS", "port": network.Port, "urlPath": "/healthz", "returnCode": 200,
			"intervalInMillis": 10_000, "timeoutInMillis": 3000, "retries": 3,
		}
	} else {
		body["subnetIds"], body["shapeName"] = []string{subnet}, "flexible"
		body["shapeDetails"] = Doc{"minimumBandwidthInMbps": 10, "maximumBandwidthInMbps": 100}
		set["policy"], set["healthChecker"] = "ROUND_ROBIN", Doc{"protocol": "TCP", "port": network.Port}
	}
	network.BalancerID = b.ensure(ctx, kind, b.cluster.Name+"-apiserver", body)
	for _, address := range b.cloud.Get(network.BalancerID).Items("ipAddresses") {
		if address.Text("isPublic") == "true" {
			network.Host = address.Text("ipAddress")
		}
	}
}

// DeleteCAPOCICluster deletes a cluster's load balancer and then its network. It fails at the first subnet or group
// that an instance still uses.
func (c *Cloud) DeleteCAPOCICluster(ctx context.Context, resourceIdentifier string) error {
	kinds := []string{Network, Classic, "networkSecurityGroups", "subnets", "routeTables", "serviceGateways", "natGateways", "internetGateways", "vcns"}
	for _, kind := range kinds {
		remove := c.deleteNetworkPart
		if kind == Network || kind == Classic {
			remove = c.deleteBalancer
		}
		err := c.reconcile(ctx, func() (bool, error) {
			left := c.madeByCAPOCI(resourceIdentifier, kind, "")
			for _, r := range left {
				if !slices.Contains([]string{"AVAILABLE", "ACTIVE", "FAILED"}, r.state()) {
					continue
				}
				if err := remove(nil, r).asError(); err != nil {
					return false, err
				}
			}
			return len(left) == 0, nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}
