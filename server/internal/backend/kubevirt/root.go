package kubevirt

import (
	"cmp"
	"math"
	"slices"

	"github.com/cluster-api-lathe/lathe/server/internal/backend"
)

// diskDevice is how a volume is attached to an instance.
type diskDevice struct {
	Name      string `json:"name"`
	BootOrder int64  `json:"bootOrder"`
	Disk      struct {
		Bus string `json:"bus"`
	} `json:"disk"`
	LUN   *struct{} `json:"lun"`
	CDROM *struct{} `json:"cdrom"`
}

type volumeSource struct {
	Name          string    `json:"name"`
	ContainerDisk *struct{} `json:"containerDisk"`
	Ephemeral     *struct{} `json:"ephemeral"`
	EmptyDisk     *struct{} `json:"emptyDisk"`
	NoCloud       *struct{} `json:"cloudInitNoCloud"`
	ConfigDrive   *struct{} `json:"cloudInitConfigDrive"`
}

// ephemeralKind names the volume's kind if KubeVirt discards what the guest wrote to it when the instance ends. Otherwise
// it returns "".
func (v volumeSource) ephemeralKind() string {
	switch {
	case v.ContainerDisk != nil:
		return "a containerDisk"
	case v.Ephemeral != nil:
		return "an ephemeral volume"
	case v.EmptyDisk != nil:
		return "an emptyDisk"
	}
	return ""
}

func (v volumeSource) endsWithInstance() bool { return v.ephemeralKind() != "" }

// rootDisk returns the disk that holds the guest's system, and the index of its volume, which is -1 if there is none.
// That is the disk with the lowest bootOrder, or else the first. A CD-ROM does not count, because it only installs the
// system.
func (s instanceSpec) rootDisk() (diskDevice, int) {
	disks := slices.Clone(s.Domain.Devices.Disks)
	// KubeVirt adds a disk for each volume that has none, after the declared ones.
	for _, volume := range s.Volumes {
		if !slices.ContainsFunc(disks, func(declared diskDevice) bool { return declared.Name == volume.Name }) {
			disks = append(disks, diskDevice{Name: volume.Name})
		}
	}
	disks = slices.DeleteFunc(disks, func(disk diskDevice) bool { return disk.CDROM != nil || s.isCloudInit(disk) })
	if len(disks) == 0 {
		return diskDevice{}, -1
	}
	root := slices.MinFunc(disks, func(a, b diskDevice) int {
		return cmp.Compare(cmp.Or(a.BootOrder, math.MaxInt64), cmp.Or(b.BootOrder, math.MaxInt64))
	})
	return root, slices.IndexFunc(s.Volumes, func(v volumeSource) bool { return v.Name == root.Name })
}

// isCloudInit reports whether a disk has the bootstrap data. In an adopted VM it can have any name.
func (s instanceSpec) isCloudInit(disk diskDevice) bool {
	return disk.Name == cloudInitVolume || slices.ContainsFunc(s.Volumes, func(v volumeSource) bool {
		return v.Name == disk.Name && (v.NoCloud != nil || v.ConfigDrive != nil)
	})
}

// ephemeralRoot says why the root disk ends with the instance, or returns "" if it does not.
func (p parts) ephemeralRoot() string {
	spec := p.vm.Spec.Template.Spec
	if current := p.ownInstance(); current != nil {
		spec = current.Spec
	}
	_, root := spec.rootDisk()
	if root < 0 || !spec.Volumes[root].endsWithInstance() {
		return ""
	}
	return "its root disk is " + spec.Volumes[root].ephemeralKind()
}

// rootHolder returns the VM's instance if its root disk will end with it, and otherwise the zero value.
func (p parts) rootHolder() instanceID {
	current := p.ownInstance()
	if current == nil || p.ephemeralRoot() == "" {
		return instanceID{}
	}
	return instanceID{UID: current.UID, Created: current.CreationTimestamp.Unix()}
}

// lostRoot detects an instance that has taken the place of the one that held the bootstrapped root disk. It starts from
// the bare image and runs the old bootstrap data again, whose token has expired or whose Node exists already.
func (p parts) lostRoot(holder instanceID) diagnosis {
	if holder.UID == "" || p.instance == nil || p.instance.UID == holder.UID {
		return diagnosis{}
	}
	// The watch on instances can lag behind the one on VMs, and still have an instance from before the bootstrap.
	if p.instance.CreationTimestamp.Unix() < holder.Created {
		return diagnosis{}
	}
	return failed(backend.ReasonRootDiskLost,
		"the VM was restarted after its bootstrap, which wiped its root disk; only a data volume or a claim outlasts a restart")
}
