package vsphere

import (
	"encoding/base64"
	"net/netip"
	"time"

	"github.com/google/uuid"
	"github.com/vmware/govmomi/vim25/types"

	"github.com/cluster-api-lathe/lathe/server/internal/backend"
)

// Everything in this file is stored data, which every later release must read. docs/vsphere.md describes it.

// Lathe's extraConfig keys are outside guestinfo, so a guest can neither read nor change them.
const (
	marksKey    = "lathe.marks"
	planKey     = "lathe.plan"
	progressKey = "lathe.progress"

	userDataKey = "guestinfo.userdata"
	metadataKey = "guestinfo.metadata"
	ignitionKey = "guestinfo.ignition.config.data"

	formatVersion = 1
)

var uuidNamespace = uuid.NewSHA1(uuid.NameSpaceDNS, []byte("lathe.cluster.x-k8s.io"))

// instanceUUID is the same on every worker, which lets any of them find a machine by its name.
func instanceUUID(datacenter moref, name string) string {
	return uuid.NewSHA1(uuidNamespace, []byte(datacenter.Value+"/"+name)).String()
}

// marks never change.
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
}

// affinity says which DRS rules a VM belongs in.
type affinity struct {
	// Prefix starts the name of every rule and group of the machine's cluster.
	Prefix string `json:"prefix"`
	// Compute is the id of the compute cluster.
	Compute   string `json:"compute"`
	HostGroup string `json:"hostGroup,omitempty"`
	Apart     bool   `json:"apart,omitempty"`
}

// rulePrefix is all that marks a rule or a group, so it covers the owner too.
func rulePrefix(cluster string, owner backend.Owner) string {
	return "lathe-" + cluster[:min(len(cluster), 24)] + "-" + backend.Digest(cluster, owner.Tenant, owner.ID)[:16] + "-"
}

// ruleName is that of the rule that keeps control-plane VMs apart, or for a host group, of its rule and VM group.
func ruleName(prefix, hostGroup string) string {
	if hostGroup == "" {
		return prefix + "apart"
	}
	return prefix + backend.Digest(hostGroup)[:16]
}

// plan has what is left to do after the clone, since later calls carry no spec.
type plan struct {
	Interfaces      []ethernet  `json:"interfaces"`
	Tags            []string    `json:"tags,omitempty"`
	HardwareVersion string      `json:"hardwareVersion,omitempty"`
	PCI             []pciDevice `json:"pci,omitempty"`
	// DiskKiB has the sizes that the spec asked for, by slot.
	DiskKiB map[string]int64 `json:"diskKiB,omitempty"`
}

type pciDevice struct {
	VendorID int32  `json:"vendorID,omitempty"`
	DeviceID int32  `json:"deviceID,omitempty"`
	Label    string `json:"label,omitempty"`
	VGPU     string `json:"vgpu,omitempty"`
}

// progress is written only together with the VM's changeVersion, so no worker overwrites another's.
type progress struct {
	Prepared  bool          `json:"prepared,omitempty"`
	HasData   bool          `json:"hasData,omitempty"`
	Started   bool          `json:"started,omitempty"`
	Confirmed bool          `json:"confirmed,omitempty"`
	Check     backend.Check `json:"check,omitzero"`
	// Format is that of the data. It is empty on a VM that got its data before formats were stored.
	Format backend.Format `json:"format,omitempty"`
	// DataKeptBecause says why confirming the machine erased nothing.
	DataKeptBecause string `json:"dataKeptBecause,omitempty"`
	// Broken says why the VM can never be what its spec asked for.
	Broken string `json:"broken,omitempty"`
	// OffBy is set when deletion begins. After it, the power is cut.
	OffBy time.Time `json:"offBy,omitzero"`
}

// note is a user event about a clone task, for which there is no VM to mark.
type note struct {
	Version    int           `json:"version"`
	Datacenter string        `json:"datacenter"`
	Task       string        `json:"task"`
	Marks      backend.Marks `json:"marks"`
	HasData    bool          `json:"hasData,omitempty"`
	// Dismissed means that the task failed and its machine has since been deleted.
	Dismissed bool `json:"dismissed,omitempty"`
}

const notePrefix = "lathe.clone "

// lookupHint says where a machine was last seen.
type lookupHint struct {
	Task   string `json:"task,omitempty"`
	VM     string `json:"vm,omitempty"`
	Folder string `json:"folder,omitempty"`
}

// deliver notes that the VM has data, if there is any.
func (p progress) deliver(data *backend.Data) progress {
	if data != nil {
		p.HasData = true
		p.Check = data.Check
		p.Format = data.Format
	}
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

// dataOptions delivers data, and removes any other. With nil it only removes.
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
