package oci

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/oracle/oci-go-sdk/v65/core"

	"github.com/cluster-api-lathe/lathe/server/internal/backend"
)

// Everything in this file is stored data, which every later release must read. docs/oci.md describes it.

const (
	keyPrefix = "lathe-"

	// These are free-form tags, whose values hold at most 256 characters.
	machineTag  = keyPrefix + "machine"
	marksTag    = keyPrefix + "marks"
	progressTag = keyPrefix + "progress"
	checkTag    = keyPrefix + "check"

	// These tags are on a cluster's resources, together with marksTag. portTag is set if Lathe creates the load
	// balancer.
	clusterTag = keyPrefix + "cluster"
	partTag    = keyPrefix + "part"
	portTag    = keyPrefix + "port"

	// tenantTag says which tenant a volume is for, and is empty for none. Administrators set it too.
	tenantTag = keyPrefix + "tenant"

	// These are in the instance's metadata. A spec may use up the tags that Lathe leaves, so there is none for powerKey.
	planKey  = keyPrefix + "plan"
	powerKey = keyPrefix + "power"

	formatVersion = "1"
	// noToken is the retry token's number in the marks of an adopted instance. It comes before all that launches use, so
	// every worker starts at the same token whether or not it has seen that instance.
	noToken = -1
)

// instanceTags and instanceKeys are all the free-form tags and metadata that Lathe stores on an instance.
var (
	instanceTags = []string{machineTag, marksTag, progressTag, checkTag}
	instanceKeys = []string{planKey, powerKey}
)

// encodeMarks returns the value of marksTag. It leaves out the creation time, which would make two workers' launch
// requests differ. It separates the values with spaces, which none of them contains, because JSON would not fit in a
// tag.
func encodeMarks(marks backend.Marks, token int) string {
	return fmt.Sprintf("%s %s %s %d t%s o%s", formatVersion, marks.Role, marks.SpecHash, token, marks.Tenant, marks.Owner)
}

func decodeMarks(name, text string) (marks backend.Marks, token int, ok bool) {
	parts := strings.Fields(text)
	if len(parts) < 6 || parts[0] != formatVersion {
		return marks, 0, false
	}
	token, err := strconv.Atoi(parts[3])
	return backend.Marks{Name: name, Role: backend.Role(parts[1]), SpecHash: parts[2], Tenant: parts[4][1:], Owner: parts[5][1:]}, token, err == nil
}

// retryToken returns the opc-retry-token of a launch. It is the same on every worker, so OCI creates one instance for
// all their requests. It does not depend on the spec, so that launches with different specs collide too.
func retryToken(key backend.Key, number int) string {
	return backend.Digest("launch", key.Scope, key.Name, strconv.Itoa(number))
}

// plan holds the parts of the spec that calls after Create need, since they carry no spec.
type plan struct {
	Compartment    string `json:"compartment"`
	FailureDomain  string `json:"failureDomain,omitempty"`
	BareProviderID bool   `json:"bareProviderID,omitempty"`
	KeepBootVolume bool   `json:"keepBootVolume,omitempty"`
	KeepVolumes    bool   `json:"keepVolumes,omitempty"`
	// NewVolumes means that volumes were made at launch.
	NewVolumes bool          `json:"newVolumes,omitempty"`
	Tuning     []tuning      `json:"tuning,omitempty"`
	PublicIP   bool          `json:"publicIP,omitempty"`
	IPv6       bool          `json:"ipv6,omitempty"`
	Vnics      []plannedVnic `json:"vnics,omitempty"`
	// VnicTags has the defined tags of the secondary VNICs, in the SDK's form.
	VnicTags map[string]map[string]any `json:"vnicTags,omitempty"`
	Member   member                    `json:"member,omitzero"`
	// Cluster is the name of the machine's cluster. Earlier releases did not set it.
	Cluster string `json:"cluster,omitempty"`
	// Adoption is nil for an instance that Lathe launched, unless it was released and adopted since.
	Adoption *adoption `json:"adoption,omitempty"`
}

// adoption has what Lathe would know of an instance from its own names, had it launched it.
type adoption struct {
	// At is in Unix milliseconds. It counts as the machine's creation, which orders the machines that have had one name.
	At int64 `json:"at"`
	// Hostname is the display name, from which the guest took its own, if that is not the machine's name.
	Hostname string `json:"hostname,omitempty"`
	// Volumes has the OCIDs of the block volumes that were made for the instance.
	Volumes []string `json:"volumes,omitempty"`
	// Vnics has stampOf each secondary VNIC's attachment whose addresses are the machine's.
	Vnics []string `json:"vnics,omitempty"`
}

// tuning is the autotune settings of a volume, which is identified by its attachment's display name.
type tuning struct {
	Attachment string `json:"attachment"`
	MaxVPUs    int64  `json:"maxVPUs,omitempty"`
	Detached   bool   `json:"detached,omitempty"`
}

type plannedVnic struct {
	Subnet        string   `json:"subnet"`
	Groups        []string `json:"groups,omitempty"`
	PublicIP      bool     `json:"publicIP,omitempty"`
	IPv6          bool     `json:"ipv6,omitempty"`
	SkipCheck     bool     `json:"skipCheck,omitempty"`
	DNSRecord     *bool    `json:"dnsRecord,omitempty"`
	HostnameLabel string   `json:"hostnameLabel,omitempty"`
	DisplayName   string   `json:"displayName,omitempty"`
	NICIndex      int      `json:"nicIndex,omitempty"`
	// PrivateIP and IPv6Address are empty where OCI chooses.
	PrivateIP   string `json:"privateIP,omitempty"`
	IPv6Address string `json:"ipv6Address,omitempty"`
}

func (v plannedVnic) details() *core.CreateVnicDetails {
	details := &core.CreateVnicDetails{
		// Always send this. If it is omitted, OCI assigns a public IP wherever the subnet allows one.
		AssignPublicIp: &v.PublicIP,
		SubnetId:       &v.Subnet, NsgIds: v.Groups, AssignIpv6Ip: optional(v.IPv6), SkipSourceDestCheck: optional(v.SkipCheck),
		AssignPrivateDnsRecord: v.DNSRecord, HostnameLabel: optional(v.HostnameLabel), DisplayName: optional(v.DisplayName),
		PrivateIp: optional(v.PrivateIP),
	}
	if v.IPv6Address != "" {
		details.Ipv6AddressIpv6SubnetCidrPairDetails = []core.Ipv6AddressIpv6SubnetCidrPairDetails{{Ipv6Address: &v.IPv6Address}}
	}
	return details
}

func attachmentName(kind string, i int) string { return fmt.Sprint(keyPrefix, kind, "-", i) }

// member says in which load balancer and backend set a machine is a backend.
type member struct {
	Balancer string `json:"balancer"`
	// Compartment is the load balancer's, and Subnet the machine's.
	Compartment string `json:"compartment"`
	Subnet      string `json:"subnet"`
	Set         string `json:"set"`
	Port        int    `json:"port"`
}

// memberName returns a machine's backend name in a network load balancer. It is derived only from the ref, so a
// caller's handle cannot name another machine's backend.
func memberName(key backend.Key, owner backend.Owner) string {
	return keyPrefix + backend.Digest("member", key.Scope, key.Name, owner.Tenant, owner.ID)[:24]
}

// progress is the content of progressTag. It is written only with If-Match on the instance's etag, so no worker
// overwrites another's update.
type progress struct {
	// MemberIP is stored before the machine joins the load balancer. Removing the backend needs the address, which a
	// terminated instance no longer has.
	MemberIP string `json:"memberIP,omitempty"`
	// Finished means that every step of the plan is done.
	Finished  bool `json:"finished,omitempty"`
	Confirmed bool `json:"confirmed,omitempty"`
	// Deleted is stored before Lathe terminates the instance, to distinguish that from a termination by someone else.
	Deleted bool `json:"deleted,omitempty"`
	// Stamp is stampOf the instance on which Lathe wrote the progress. A copy of the tags takes it along, and so gives
	// itself away. Earlier releases did not set it.
	Stamp string `json:"id,omitempty"`
}

// stampOf shortens an OCID. An instance's then fits in a tag beside the progress.
func stampOf(id string) string { return backend.Digest("instance", id)[:16] }

// powerRecord is the content of powerKey. Like progress, it is written only with If-Match.
type powerRecord struct {
	backend.PowerRequest
	// FoundOff means that the request has found the instance stopped, so a reboot has only to start it.
	FoundOff bool `json:"foundOff,omitempty"`
	// FailedStarts counts the starts that OCI accepted and did not finish. It is the number of the next one's retry token.
	FailedStarts int `json:"failedStarts,omitempty"`
	// StaleEtag is the instance's etag from before the request was stored. See wasForced.
	StaleEtag string `json:"staleEtag,omitempty"`
}

// atItsLargest returns the record with the longest values that its request's steps can give it.
func (r powerRecord) atItsLargest() powerRecord {
	r.Outcome = backend.PowerUnconfirmed
	r.FoundOff = true
	r.FailedStarts = 9999
	return r
}

// actionToken returns the opc-retry-token of an InstanceAction. It is the same on every worker.
func actionToken(instanceID, requestID string, action core.InstanceActionActionEnum, number int) string {
	return backend.Digest("power", instanceID, requestID, string(action), strconv.Itoa(number))
}

// capturePrefix begins the display name of each console capture that Lathe makes of a machine. It is derived only from the
// ref, so Delete finds the captures of an instance that OCI has forgotten.
func capturePrefix(key backend.Key, owner backend.Owner) string {
	return keyPrefix + "console-" + backend.Digest("console", key.Scope, key.Name, owner.Tenant, owner.ID)[:24] + "-"
}

// lookupHint holds a machine's last known instance and its load balancer backend, so that the backend can be removed
// even after OCI has stopped listing the instance.
type lookupHint struct {
	Instance string `json:"i"`
	Member   member `json:"m,omitzero"`
	MemberIP string `json:"ip,omitempty"`
}

// decode unmarshals stored JSON, and reports whether it was valid. Empty text is valid, and stands for the zero value.
func decode[T plan | progress | powerRecord | lookupHint | backend.Check](text string, into *T) bool {
	return text == "" || json.Unmarshal([]byte(text), into) == nil
}

// The values of partTag, which distinguish a cluster's resources of the same kind.
const (
	networkRole      = "network"
	publicRole       = "public"
	privateRole      = "private"
	endpointRole     = "endpoint"
	controlPlaneRole = "control-plane"
	workerRole       = "workers"
	serviceRole      = "services"
	nodesRole        = "nodes"
)

const (
	clusterRole backend.Role = "Cluster"
	// apiSet names the listener and the backend set of a load balancer that Lathe makes.
	apiSet = "api"
)

func roleOf(role backend.Role) string {
	if role == backend.ControlPlane {
		return controlPlaneRole
	}
	return workerRole
}

func storedPort(p part) int32 {
	port, _ := strconv.ParseInt(p.tags[portTag], 10, 32) // Zero stands for none.
	return int32(port)
}

// hash returns a digest of the settings that cannot change once any of the cluster's resources has been created. Defined
// tags are left out, because a compartment can begin to require one at any time.
func (l layout) hash() string {
	wanted := l.spec.GetOci()
	var fixed []string
	if l.network.IsValid() {
		fixed = append(fixed, "network", l.network.String())
	}
	if l.balancerKind != nil {
		at := wanted.GetSubnets().GetEndpoint()
		fixed = append(fixed, fmt.Sprintf("balancer %t %t %d", l.balancerKind == classicBalancers, wanted.GetLoadBalancer().GetPrivate(), backend.PortOf(l.spec)), at.GetSubnet())
		fixed = append(fixed, at.GetNetworkSecurityGroups()...)
	}
	for _, key := range slices.Sorted(maps.Keys(wanted.GetFreeformTags())) {
		fixed = append(fixed, "tag", key, wanted.GetFreeformTags()[key])
	}
	return backend.Digest(slices.Concat(fixed, l.fixedOfBalancer(), l.fixedOfListed())...)[:32]
}

// fixedOfBalancer returns the load balancer's options for the hash. It returns nothing for a spec without them.
func (l layout) fixedOfBalancer() (fixed []string) {
	lb := l.spec.GetOci().GetLoadBalancer()
	if lb.GetName() != "" || lb.GetReservedIpId() != "" {
		fixed = append(fixed, "balancer name and address", lb.GetName(), lb.GetReservedIpId())
	}
	if check := lb.GetHealthCheck(); check != nil {
		fixed = append(fixed, "check", check.GetProtocol(), check.GetPath(),
			fmt.Sprintf("%d %d %d %d", check.GetPort(), check.GetIntervalMillis(), check.GetTimeoutMillis(), check.GetRetries()))
	}
	return fixed
}

// fixedOfListed returns the listed network and security groups for the hash, but for the groups' rules, which can change.
// It returns nothing for a spec without them.
func (l layout) fixedOfListed() (fixed []string) {
	if network := l.spec.GetOci().GetNetwork(); network != nil {
		fixed = append(fixed, "listed", network.GetName(), network.GetDnsLabel(), fmt.Sprint(network.GetIpv6()))
	}
	for _, subnet := range l.subnets {
		s := subnet.spec
		fixed = append(fixed, "subnet", s.GetName(), subnet.role, s.GetCidr(), s.GetDnsLabel(), s.GetIpv6Block(),
			fmt.Sprintf("%t %t", s.GetPublic(), s.GetDefaultSecurityList()), s.GetSecurityList().GetName())
		for _, r := range trafficRules(s.GetSecurityList(), nil) {
			fixed = append(fixed, r.description())
		}
	}
	for _, group := range l.groups {
		fixed = append(fixed, "group", group.spec.GetName(), group.role)
	}
	return fixed
}

// listedKey returns the value of partTag for a subnet or security group that a spec lists. The first of a role has the
// role alone, as in Lathe's own layout, so that a report finds it without the spec.
func listedKey(role, name string, isFirst bool) string {
	if isFirst {
		return role
	}
	return role + "/" + name
}

// description returns a security rule's description, which marks the rule as Lathe's and identifies it among Lathe's
// rules.
func (r rule) description() string {
	text := fmt.Sprintf("%t %s %s %d %d %t", r.egress, r.protocol, r.peer, r.port, r.endPort, r.pathMTU)
	if r.icmp != nil {
		text += fmt.Sprintf(" icmp %d %t %d", value(r.icmp.Type), r.icmp.Code != nil, value(r.icmp.Code))
	}
	if r.stateless {
		text += " stateless"
	}
	return keyPrefix + backend.Digest(text)[:16]
}
