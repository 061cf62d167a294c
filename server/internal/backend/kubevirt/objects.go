package kubevirt

import (
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	virt "kubevirt.io/api/core/v1"

	"github.com/cluster-api-lathe/lathe/server/internal/backend"
)

// These types hold only the fields that reports need. That keeps the watch's memory small, and no change to the rest of
// a spec can break decoding.

type condition struct {
	Type    string `json:"type"`
	Status  string `json:"status"`
	Reason  string `json:"reason"`
	Message string `json:"message"`
	// LastProbeTime is only compared.
	LastProbeTime string `json:"lastProbeTime"`
}

type conditions []condition

// find returns the zero condition if there is none of that type and status.
func (list conditions) find(kind string, status metav1.ConditionStatus) condition {
	for _, one := range list {
		if one.Type == kind && one.Status == string(status) {
			return one
		}
	}
	return condition{}
}

type virtualMachine struct {
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		RunStrategy         virt.VirtualMachineRunStrategy `json:"runStrategy"`
		Running             *bool                          `json:"running"`
		DataVolumeTemplates []struct{}                     `json:"dataVolumeTemplates"`
		Template            struct {
			Spec instanceSpec `json:"spec"`
		} `json:"template"`
	} `json:"spec"`
	Status struct {
		Created         bool                               `json:"created"`
		PrintableStatus virt.VirtualMachinePrintableStatus `json:"printableStatus"`
		// RunStrategy is empty until KubeVirt has made the first instance.
		RunStrategy         virt.VirtualMachineRunStrategy `json:"runStrategy"`
		StateChangeRequests []stateChange                  `json:"stateChangeRequests"`
		StartFailure        *struct{}                      `json:"startFailure"`
		Conditions          conditions                     `json:"conditions"`
	} `json:"status"`
}

// stateChange is a start or a stop that KubeVirt has yet to carry out.
type stateChange struct {
	Action virt.StateChangeRequestAction `json:"action"`
}

type instance struct {
	metav1.ObjectMeta `json:"metadata"`
	Spec              instanceSpec `json:"spec"`
	Status            struct {
		Phase              virt.VirtualMachineInstancePhase `json:"phase"`
		Reason             string                           `json:"reason"`
		NodeName           string                           `json:"nodeName"`
		EvacuationNodeName string                           `json:"evacuationNodeName"`
		Conditions         conditions                       `json:"conditions"`
		Interfaces         []struct {
			Network string   `json:"name"`
			IP      string   `json:"ipAddress"`
			IPs     []string `json:"ipAddresses"`
		} `json:"interfaces"`
	} `json:"status"`
}

type instanceSpec struct {
	EvictionStrategy virt.EvictionStrategy `json:"evictionStrategy"`
	// Size is not a field of KubeVirt's. convert fills it in.
	Size   backend.Size `json:"-"`
	Domain struct {
		RebootPolicy virt.RebootPolicy `json:"rebootPolicy"`
		Features     struct {
			ACPI struct {
				Enabled *bool `json:"enabled"`
			} `json:"acpi"`
		} `json:"features"`
		Devices struct {
			Disks       []diskDevice `json:"disks"`
			HasGraphics *bool        `json:"autoattachGraphicsDevice"`
		} `json:"devices"`
	} `json:"domain"`
	Volumes []volumeSource `json:"volumes"`
}

type dataVolume struct {
	metav1.ObjectMeta `json:"metadata"`
	Status            struct {
		Phase      string     `json:"phase"`
		Conditions conditions `json:"conditions"`
	} `json:"status"`
}

// object is a pointer to one of those types.
type object[T any] interface {
	*T
	metav1.Object
}

func convert[T any, P object[T]](raw *unstructured.Unstructured) (P, error) {
	typed := P(new(T))
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(raw.Object, typed); err != nil {
		return nil, fmt.Errorf("reading %s %s: %w", raw.GetKind(), raw.GetName(), err)
	}
	typed.SetManagedFields(nil)
	// Sizes are read from the raw object, because a quantity can be a number or a text.
	spec := tree{fields: raw.Object}.at("spec")
	switch object := any(typed).(type) {
	case *virtualMachine:
		object.Spec.Template.Spec.Size = sizeOf(spec.at("template", "spec"), tree{})
	case *instance:
		object.Spec.Size = sizeOf(spec, tree{})
	}
	return typed, nil
}

// parts is a machine's VM, and those of its other objects that exist.
type parts struct {
	vm       *virtualMachine
	instance *instance
	disks    []*dataVolume
}

// ownInstance returns nil if there is no instance, or if it belongs to an earlier VM of the same name.
func (p parts) ownInstance() *instance {
	if p.instance == nil || !metav1.IsControlledBy(p.instance, p.vm) {
		return nil
	}
	return p.instance
}
