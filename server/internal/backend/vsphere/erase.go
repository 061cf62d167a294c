package vsphere

import (
	"context"
	"encoding/base64"
	"fmt"

	"github.com/vmware/govmomi/vim25/types"

	"github.com/cluster-api-lathe/lathe/server/internal/backend"
	"github.com/cluster-api-lathe/lathe/server/internal/userdata"
)

// erasure is the change to a VM's bootstrap data once the guest is confirmed to have finished bootstrapping.
type erasure struct {
	// options replace the data with its remainder: the part that the guest acts on at every boot.
	options []types.BaseOptionValue
	// keptBecause says why the data is not erased. If it is set, options is empty.
	keptBecause string
}

// planErasure reads the data back from the VM, since the call that confirms a machine carries none.
func (f *foundVM) planErasure(ctx context.Context) (erasure, error) {
	if f.vm.marks.KeepData {
		return erasure{keptBecause: "the spec asks for that"}, nil
	}
	encoded, err := f.readUserData(ctx)
	if err != nil {
		return erasure{}, err
	}
	content, err := base64.StdEncoding.DecodeString(encoded)
	if err != nil {
		return erasure{keptBecause: "something else has rewritten it"}, nil //nolint:nilerr // The machine is still confirmed.
	}
	remainder, err := userdata.Remainder(backend.Data{Content: content, Format: f.vm.progress.Format})
	if err != nil {
		return erasure{keptBecause: err.Error()}, nil //nolint:nilerr // The machine is still confirmed.
	}
	return erasure{options: dataOptions(&backend.Data{Content: remainder, Format: backend.CloudConfig})}, nil
}

// readUserData returns the value of guestinfo.userdata, which is empty for an Ignition guest.
func (f *foundVM) readUserData(ctx context.Context) (string, error) {
	path := extraConfigPath(userDataKey)
	objects, err := f.datacenter.read(ctx, objectSpecs(f.vm.ref), types.PropertySpec{Type: "VirtualMachine", PathSet: []string{path}})
	if err != nil {
		return "", fmt.Errorf("reading the bootstrap data of %s: %w", f.vm.ref.Value, err)
	}
	if len(objects) == 0 {
		return "", errVMGone
	}
	if err := objects[0].err; err != nil {
		return "", fmt.Errorf("reading the bootstrap data of %s: %w", f.vm.ref.Value, err)
	}
	return text(objects[0].values[path]), nil
}
