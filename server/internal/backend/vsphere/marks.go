package vsphere

import (
	"encoding/base64"
	"net/netip"
	"time"

	"github.com/google/uuid"
	"github.com/vmware/govmomi/vim25/types"

	"github.com/cluster-api-lathe/lathe/server/internal/backend"
)

// Everything in this file is stored data, which every later release must read. See docs/vsphere-reference.md.

// Lathe's extraConfig keys are outside guestinfo, so a guest can neither read nor change them.
const (
	marksKey    = "lathe.marks"
	planKey     = "lathe.plan"
	progressKey = "lathe.progress"
	stampKey    = "lathe.id"
	disksKey    = "lathe.disks"
	powerKey    = "lathe.power"

	userDataKey = "guestinfo.userdata"
	metadataKey = "guestinfo.metadata"
	ignitionKey = "guestinfo.ignition.config.data"
	// networkArgsKey is where Afterburn looks for the first boot's network.
	networkArgsKey = "guestinfo.afterburn.initrd.network-kargs"

	formatVersion = 1
)

var uuidNamespace = uuid.NewSHA1(uuid.NameSpaceDNS, []byte("lathe.cluster.x-k8s.io"))

// instanceUUID is the same on every lathe-server, which lets any of them find a machine by its name.
func instanceUUID(datacenter moref, name string) string {
	return uuid.NewSHA1(uuidNamespace, []byte(datacenter.Value+"/"+name)).String()
}

// marks identify a VM as one of Lathe's machines. The clone or the adoption writes them under marksKey, and they never
// change.
type marks struct {
	Version int `json:"version"`
	backend.Marks
	Datacenter      string `json:"datacenter"`
	BIOSUUID        string `json:"biosUUID"`
	ShutdownSeconds int32  `json:"shutdownSeconds"`
	// Disks has the slots, such as "scsi0:1", of the disks that were made with the VM.
	Disks         []string `json:"disks"`
	FailureDomain string   `json:"failureDomain,omitempty"`
	Affinity      affinity `json:"affinity,omitzero"`
	// KeepData means that the bootstrap data is never erased.
	KeepData bool `json:"keepData,omitempty"`
	// VirtualIP is the control-plane endpoint's address, if the call that made the VM named one.
	VirtualIP netip.Addr `json:"virtualIP,omitzero"`
	// Cluster is the name of the machine's workload cluster. Earlier releases did not store it.
	Cluster string `json:"cluster,omitempty"`
	// NonPersistentRoot means that the template's first disk was non-persistent.
	NonPersistentRoot bool `json:"nonPersistentRoot,omitempty"`
	// Adopted is zero unless the VM got its marks from Adopt.
	Adopted adoptedVM `json:"adopted,omitzero"`
}

// adoptedVM is what a VM had when it was adopted, in place of what Lathe would have given it.
type adoptedVM struct {
	InstanceUUID string `json:"instanceUUID"`
	Name         string `json:"name"`
}

func (m *marks) isAdopted() bool { return m != nil && m.Adopted != adoptedVM{} }

// stamp says which VM the marks were written for. A clone or restore takes it along, and so gives itself away. The
// VM's id is not known before the clone has ended, so each reconfiguration writes the stamp, under stampKey.
type stamp struct {
	VM string `json:"vm"`
	// VMXPath identifies a VM that was registered again, which gives it a new id.
	VMXPath string `json:"vmx"`
	// Held repeats from the progress that the VM has no bootstrap data, in case someone clears that.
	Held bool `json:"held,omitempty"`
}

// diskRecord has the UUIDs of the disks that were made with a VM, so that they are still known after Storage vMotion has
// moved them. The UUIDs are not known before the clone has ended, so the first reconfiguration writes it, under disksKey.
type diskRecord struct {
	// BIOSUUID is that of the marks. It tells the VM's own record from one that came with its template.
	BIOSUUID string `json:"biosUUID"`
	// UUIDs are by slot.
	UUIDs map[string]string `json:"uuids"`
}

// affinity says which DRS rule and cluster module a VM belongs in.
type affinity struct {
	// Prefix starts the name of every DRS rule and group of the machine's workload cluster.
	Prefix string `json:"prefix"`
	// Compute is the id of the compute cluster.
	Compute   string `json:"compute"`
	HostGroup string `json:"hostGroup,omitempty"`
	// Group names the VMs of the workload cluster that are kept on different hosts: controlPlaneGroup, or
	// workerGroupPrefix and a worker group's name.
	Group string `json:"group,omitempty"`
	// Apart is what earlier releases wrote for controlPlaneGroup. They put such a VM in a VM-to-VM rule.
	Apart bool `json:"apart,omitempty"`
}

const (
	controlPlaneGroup = "control-plane"
	workerGroupPrefix = "workers/"
)

// group returns the VM's anti-affinity group, whichever release made the VM, or "" if it has none.
func (a affinity) group() string {
	if a.Apart {
		return controlPlaneGroup
	}
	return a.Group
}

// clusterRecordPrefix starts the names of the VM groups that record a workload cluster's modules. It is shorter than
// the cluster's rule prefix, to leave room for a module's id within the 80 characters of a name.
func clusterRecordPrefix(rulePrefix string) string {
	return "lathe-module-" + backend.Digest(rulePrefix)[:16] + "-"
}

// groupRecordPrefix, followed by a module's id, is the name of the VM group that records an anti-affinity group's module.
func groupRecordPrefix(of affinity) string {
	return clusterRecordPrefix(of.Prefix) + backend.Digest(of.group())[:12] + "-"
}

// rulePrefix returns the name prefix of a workload cluster's DRS rules and groups. The name is all that says whose
// they are, so the prefix includes a digest of the owner too.
func rulePrefix(cluster string, owner backend.Owner) string {
	return "lathe-" + cluster[:min(len(cluster), 24)] + "-" + backend.Digest(cluster, owner.Tenant, owner.ID)[:16] + "-"
}

// ruleName returns the name of the anti-affinity rule of earlier releases. Given a host group, it returns instead the name
// shared by that group's VM-to-host rule and its VM group.
func ruleName(prefix, hostGroup string) string {
	if hostGroup == "" {
		return prefix + "apart"
	}
	return prefix + backend.Digest(hostGroup)[:16]
}

// plan is the configuration to apply after the clone. It is stored on the VM, since later calls may carry no spec.
type plan struct {
	Interfaces      []ethernet  `json:"interfaces"`
	Tags            []string    `json:"tags,omitempty"`
	HardwareVersion string      `json:"hardwareVersion,omitempty"`
	PCI             []pciDevice `json:"pci,omitempty"`
	// DiskKiB has the sizes that the spec asked for, by slot.
	DiskKiB map[string]int64 `json:"diskKiB,omitempty"`
	// StoragePolicy is the id of the policy that the VM and its disks must have.
	StoragePolicy string `json:"storagePolicy,omitempty"`
}

type pciDevice struct {
	VendorID int32  `json:"vendorID,omitempty"`
	DeviceID int32  `json:"deviceID,omitempty"`
	Label    string `json:"label,omitempty"`
	VGPU     string `json:"vgpu,omitempty"`
}

// progress records which steps are done. Every write carries the VM's changeVersion, so no lathe-server overwrites
// another's update.
type progress struct {
	Prepared  bool          `json:"prepared,omitempty"`
	HasData   bool          `json:"hasData,omitempty"`
	Started   bool          `json:"started,omitempty"`
	Confirmed bool          `json:"confirmed,omitempty"`
	Check     backend.Check `json:"check,omitzero"`
	// Format is the bootstrap data's format. It is empty on a VM that got its data from a release that did not store
	// it.
	Format backend.Format `json:"format,omitempty"`
	// DataKeptBecause says why the bootstrap data was not erased when the machine was confirmed.
	DataKeptBecause string `json:"dataKeptBecause,omitempty"`
	// Broken says why the VM can never be what its spec asked for.
	Broken string `json:"broken,omitempty"`
	// OffBy is the deadline for a guest shutdown, set when deletion begins. After it, the VM is powered off.
	OffBy time.Time `json:"offBy,omitzero"`
}

// powerRecord is the last power request, and how far it has come. It is under powerKey and not in the progress, which
// an earlier release would write back without it. Every write carries the VM's changeVersion.
type powerRecord struct {
	Request backend.PowerRequest `json:"request"`
	// Asked means that the guest has been asked to shut down, and Forced that the power has been cut.
	Asked  bool `json:"asked,omitempty"`
	Forced bool `json:"forced,omitempty"`
	// WasOff means that the VM has been seen off or suspended, so that all that is left is to switch it on.
	WasOff bool `json:"wasOff,omitempty"`
	// ShutdownBy is the deadline, in Unix seconds, of a shutdown that this request or a superseded one has asked for.
	ShutdownBy int64      `json:"shutdownBy,omitempty"`
	Claim      powerClaim `json:"claim,omitzero"`
}

// powerClaim says that a lathe-server may be making a call that changes the VM's power.
type powerClaim struct {
	RequestID string `json:"requestID"`
	// Kind is that of the task that the call starts.
	Kind taskKind `json:"kind"`
	// Until is when the lathe-server gives the call up, in Unix milliseconds.
	Until int64 `json:"until"`
	// AfterTask is the VM's newest task before the claim.
	AfterTask string `json:"afterTask,omitempty"`
}

// note is a vCenter user event that says which machine a clone task is for. It carries the marks, because there is
// no VM to hold them yet.
type note struct {
	Version    int           `json:"version"`
	Datacenter string        `json:"datacenter"`
	Task       string        `json:"task"`
	Marks      backend.Marks `json:"marks"`
	HasData    bool          `json:"hasData,omitempty"`
	Cluster    string        `json:"cluster,omitempty"`
	Size       backend.Size  `json:"size,omitzero"`
	// Dismissed means that the task failed and its machine has since been deleted.
	Dismissed bool `json:"dismissed,omitempty"`
}

const notePrefix = "lathe.clone "

// lookupHint says where a machine was last seen.
type lookupHint struct {
	Task   string `json:"task,omitempty"`
	VM     string `json:"vm,omitempty"`
	Folder string `json:"folder,omitempty"`
	// VMXPath tells a VM that was registered again from a copy, if it has no stamp. Earlier releases did not set it.
	VMXPath string `json:"vmx,omitempty"`
	// BIOSUUID is set for an adopted VM, which nothing else ties to its machine once it has been released.
	BIOSUUID string `json:"bios,omitempty"`
}

// deliver returns p updated to record that the VM has the bootstrap data. With nil data it returns p unchanged.
func (p progress) deliver(data *backend.Data) progress {
	if data != nil {
		p.HasData = true
		p.Check = data.Check
		p.Format = data.Format
	}
	return p
}

// adopted returns p with every step done, so that no release of Lathe configures or starts the VM, or erases its data.
func (p progress) adopted() progress {
	p.Prepared = true
	p.HasData = true
	p.Started = true
	p.Confirmed = true
	p.DataKeptBecause = "the machine was adopted"
	return p
}

func option(key, value string) types.BaseOptionValue {
	return &types.OptionValue{Key: key, Value: value}
}

// guestInfo sets a guestinfo key and its encoding, or removes both if there is no content.
func guestInfo(key string, content []byte) []types.BaseOptionValue {
	encoding := "base64"
	if len(content) == 0 {
		encoding = ""
	}
	return []types.BaseOptionValue{option(key, base64.StdEncoding.EncodeToString(content)), option(key+".encoding", encoding)}
}

// dataOptions returns the extraConfig entries that set the bootstrap data and clear the other format's keys.
// With nil data they clear the keys of both formats.
func dataOptions(data *backend.Data) []types.BaseOptionValue {
	var userData, ignition []byte
	switch {
	case data == nil:
	case data.Format == backend.Ignition:
		ignition = data.Content
	default:
		userData = data.Content
	}
	return append(guestInfo(userDataKey, userData), guestInfo(ignitionKey, ignition)...)
}
