package forklift

import (
	"context"
	"encoding/json"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/vmware/govmomi/vim25/types"
	authentication "k8s.io/api/authentication/v1"
	authorization "k8s.io/api/authorization/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/cluster-api-lathe/lathe/internal/sim/vcenter"
)

// VM is a record of the inventory.
type VM struct {
	ID         string `json:"id"`
	Name       string `json:"name"`
	Path       string `json:"path"`
	PowerState string `json:"powerState"`
	IsTemplate bool   `json:"isTemplate"`
	CPUCount   int32  `json:"cpuCount"`
	MemoryMB   int64  `json:"memoryMB"`
	NICs       []NIC  `json:"nics"`
	Disks      []Disk `json:"disks"`
}

// Ref names a network or datastore.
type Ref struct {
	ID   string `json:"id"`
	Name string `json:"name,omitempty"`
}

// NIC is a VM's network card in the inventory.
type NIC struct {
	Network Ref `json:"network"`
}

// Disk is a VM's disk in the inventory.
type Disk struct {
	Datastore Ref   `json:"datastore"`
	Capacity  int64 `json:"capacity"`
}

// Networks lists every network in the inventory.
var Networks = []Ref{{"network-1", vcenter.Network}, {"dvportgroup-1", vcenter.PortGroup}}

func (f *Forklift) vms(namespace string) (all []VM) {
	extra, _ := f.Extra.LoadOrStore(namespace, []VM{})
	if _, alone := f.Alone.Load(namespace); alone {
		return slices.Clone(extra.([]VM))
	}
	for _, from := range slices.Concat(f.vcenter.VMs(vcenter.Template), f.vcenter.VMs("")) {
		vm := VM{
			ID: from.ID, Name: from.Name, Path: "/" + vcenter.Datacenter + "/vm/" + from.Name, IsTemplate: from.Config.Template,
			PowerState: map[bool]string{true: "poweredOn", false: "poweredOff"}[from.On], CPUCount: from.Config.Hardware.NumCPU, MemoryMB: int64(from.Config.Hardware.MemoryMB),
		}
		for _, device := range from.Config.Hardware.Device {
			switch device := device.(type) {
			case *types.VirtualDisk:
				vm.Disks = append(vm.Disks, Disk{Ref{ID: "datastore-1"}, device.CapacityInBytes})
			case types.BaseVirtualEthernetCard:
				network := Networks[1]
				if _, plain := device.GetVirtualEthernetCard().Backing.(*types.VirtualEthernetCardNetworkBackingInfo); plain {
					network = Networks[0]
				}
				vm.NICs = append(vm.NICs, NIC{Ref{ID: network.ID}})
			}
		}
		all = append(all, vm)
	}
	return append(all, extra.([]VM)...)
}

func (f *Forklift) find(namespace, id string) *VM {
	all := f.vms(namespace)
	if i := slices.IndexFunc(all, func(vm VM) bool { return vm.ID == id }); i >= 0 {
		return &all[i]
	}
	return nil
}

func (f *Forklift) serve(w http.ResponseWriter, r *http.Request) {
	providers := &unstructured.UnstructuredList{}
	providers.SetGroupVersionKind(group.WithKind("ProviderList"))
	_ = f.client.List(r.Context(), providers) // Before Install the list fails, and there is no Provider.
	i := slices.IndexFunc(providers.Items, func(p object) bool { return string(p.GetUID()) == r.PathValue("provider") })
	if i < 0 {
		w.Header().Set("X-Reason", "ProviderNotFound")
		w.WriteHeader(http.StatusNotFound)
		return
	}
	provider := &providers.Items[i]
	if code := f.admit(r.Context(), strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer "), provider); code != http.StatusOK {
		w.WriteHeader(code)
		return
	}
	var answer any
	switch name := r.URL.Query().Get("name"); {
	case !slices.ContainsFunc(items(provider, "status", "conditions"), func(c *object) bool { return text(c, "type") == "Ready" }):
		w.WriteHeader(http.StatusPartialContent)
		return
	case r.PathValue("collection") == "networks":
		answer = page(r, Networks)
	case r.PathValue("id") == "":
		named := slices.DeleteFunc(f.vms(provider.GetNamespace()), func(vm VM) bool { return !strings.HasSuffix(vm.Path, name) })
		answer = slices.DeleteFunc(page(r, named), func(vm VM) bool { return vm.IsTemplate })
	default:
		vm := f.find(provider.GetNamespace(), r.PathValue("id"))
		if vm == nil {
			w.WriteHeader(http.StatusNotFound)
			return
		}
		answer = vm
	}
	_ = json.NewEncoder(w).Encode(answer) // The client may have gone.
}

func page[T any](r *http.Request, all []T) []T {
	offset, _ := strconv.Atoi(r.URL.Query().Get("offset"))
	limit, _ := strconv.Atoi(r.URL.Query().Get("limit"))
	rest := all[min(max(offset, 0), len(all)):]
	if limit > 0 && limit < len(rest) {
		rest = rest[:limit]
	}
	return append([]T{}, rest...) // An empty page is [] in JSON, not null.
}

// admit asks the API server whether the token's user may get the Provider.
func (f *Forklift) admit(ctx context.Context, token string, provider *object) int {
	who := &authentication.TokenReview{Spec: authentication.TokenReviewSpec{Token: token}}
	if f.client.Create(ctx, who) != nil || !who.Status.Authenticated {
		return http.StatusUnauthorized
	}
	may := &authorization.SubjectAccessReview{Spec: authorization.SubjectAccessReviewSpec{
		User: who.Status.User.Username, Groups: who.Status.User.Groups,
		ResourceAttributes: &authorization.ResourceAttributes{
			Verb: "get", Group: group.Group, Resource: "providers", Namespace: provider.GetNamespace(), Name: provider.GetName(),
		},
	}}
	if f.client.Create(ctx, may) != nil || !may.Status.Allowed {
		return http.StatusForbidden
	}
	return http.StatusOK
}
