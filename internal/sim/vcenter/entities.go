package vcenter

import (
	"github.com/vmware/govmomi/simulator"
	"github.com/vmware/govmomi/vim25/methods"
	"github.com/vmware/govmomi/vim25/mo"
	"github.com/vmware/govmomi/vim25/soap"
	"github.com/vmware/govmomi/vim25/types"
)

// This file renames and moves VMs, and turns them into templates and back. The faults are those that the vSphere Web
// Services API reference lists for each method.

// ByID returns what selects the VM with an id, in every method of VCenter that takes a VM's name. No VM has it as
// its name, because vCenter escapes the slashes in names.
func ByID(id string) string { return "id/" + id }

// Rename changes a VM's name. Its files keep theirs.
func (v *VCenter) Rename(name, newName string) error {
	return v.onVM(name, func(vm *simulator.VirtualMachine) types.BaseMethodFault { return v.rename(vm, newName) })
}

// Move puts a VM in the folder at a path, and makes the folder if it is missing.
func (v *VCenter) Move(name string, folder ...string) error {
	return v.onVM(name, func(vm *simulator.VirtualMachine) types.BaseMethodFault { return v.move(vm, v.folder(folder)) })
}

// MarkAsTemplate turns a VM that is off into a template.
func (v *VCenter) MarkAsTemplate(name string) error { return v.onVM(name, v.markAsTemplate) }

// MarkAsVM turns a template into a VM in the first cluster.
func (v *VCenter) MarkAsVM(name string) error {
	return v.onVM(name, func(vm *simulator.VirtualMachine) types.BaseMethodFault {
		return v.markAsVM(vm, &types.MarkAsVirtualMachine{Pool: *v.cluster().ResourcePool})
	})
}

func (a *api) RenameTask(_ *simulator.Context, req *types.Rename_Task) soap.HasFault {
	task := a.v.startWork("Rename_Task", req.This, func() types.BaseMethodFault {
		return a.v.rename(a.v.objects.Get(req.This).(mo.Entity), req.NewName)
	})
	return &methods.Rename_TaskBody{Res: &types.Rename_TaskResponse{Returnval: task.Self}}
}

func (v *VCenter) rename(object mo.Entity, name string) types.BaseMethodFault {
	entity := object.Entity()
	if name == "" || entity.Parent == nil {
		return &types.InvalidName{Name: name}
	}
	if folder, ok := v.objects.Get(*entity.Parent).(*simulator.Folder); ok {
		if fault := v.checkNameIsFree(folder, name, entity.Self); fault != nil {
			return fault
		}
	}
	if vm, ok := object.(*simulator.VirtualMachine); ok {
		return v.reconfigure(vm, types.VirtualMachineConfigSpec{Name: name})
	}
	v.objects.Update(v.admin(), object, []types.PropertyChange{{Name: "name", Val: name}})
	return nil
}

// checkNameIsFree returns DuplicateName if something in the folder, other than self, has the name.
func (v *VCenter) checkNameIsFree(folder *simulator.Folder, name string, self moref) types.BaseMethodFault {
	namesake := v.objects.FindByName(name, folder.ChildEntity)
	if namesake == nil || namesake.Reference() == self {
		return nil
	}
	return &types.DuplicateName{Name: name, Object: namesake.Reference()}
}

func (a *api) MoveIntoFolderTask(_ *simulator.Context, req *types.MoveIntoFolder_Task) soap.HasFault {
	task := a.v.startWork("MoveIntoFolder_Task", req.This, func() types.BaseMethodFault {
		for _, ref := range req.List {
			if a.v.objects.Get(ref) == nil {
				return &types.ManagedObjectNotFound{Obj: ref}
			}
			vm, isVM := a.v.objects.Get(ref).(*simulator.VirtualMachine)
			if !isVM {
				return &types.NotSupported{}
			}
			if fault := a.v.move(vm, req.This); fault != nil {
				return fault
			}
		}
		return nil
	})
	return &methods.MoveIntoFolder_TaskBody{Res: &types.MoveIntoFolder_TaskResponse{Returnval: task.Self}}
}

// move keeps container views right. govmomi's would leave the VM in the views of its old folder, and put it twice in others.
func (v *VCenter) move(vm *simulator.VirtualMachine, to moref) types.BaseMethodFault {
	folder := v.objects.Get(to).(*simulator.Folder)
	if fault := v.checkNameIsFree(folder, vm.Name, vm.Self); fault != nil {
		return fault
	}
	simulator.RemoveReference(&v.objects.Get(*vm.Parent).(*simulator.Folder).ChildEntity, vm.Self)
	v.objects.Remove(v.admin(), vm.Self)
	v.putInFolder(vm, folder)
	return nil
}

func (v *VCenter) putInFolder(vm *simulator.VirtualMachine, folder *simulator.Folder) {
	// A view takes a new object only if it finds it among a folder's children.
	folder.ChildEntity = append(folder.ChildEntity, vm.Self)
	v.objects.PutEntity(folder, vm)
	v.changes.touch(vm.Self)
}

func (a *api) MarkAsTemplate(_ *simulator.Context, req *types.MarkAsTemplate) soap.HasFault {
	if fault := a.v.markAsTemplate(a.v.objects.Get(req.This).(*simulator.VirtualMachine)); fault != nil {
		return refuse("", fault)
	}
	return &methods.MarkAsTemplateBody{Res: &types.MarkAsTemplateResponse{}}
}

func (v *VCenter) markAsTemplate(vm *simulator.VirtualMachine) types.BaseMethodFault {
	pool := vm.ResourcePool
	if fault := faultOf(vm.MarkAsTemplate(&types.MarkAsTemplate{This: vm.Self})); fault != nil {
		return fault
	}
	simulator.RemoveReference(&v.objects.Get(*pool).(*simulator.ResourcePool).Vm, vm.Self)
	return v.moveChangeVersion(vm)
}

func (a *api) MarkAsVirtualMachine(_ *simulator.Context, req *types.MarkAsVirtualMachine) soap.HasFault {
	if fault := a.v.markAsVM(a.v.objects.Get(req.This).(*simulator.VirtualMachine), req); fault != nil {
		return refuse("", fault)
	}
	return &methods.MarkAsVirtualMachineBody{Res: &types.MarkAsVirtualMachineResponse{}}
}

func (v *VCenter) markAsVM(vm *simulator.VirtualMachine, req *types.MarkAsVirtualMachine) types.BaseMethodFault {
	pool, exists := v.objects.Get(req.Pool).(*simulator.ResourcePool)
	if !exists {
		return &types.ManagedObjectNotFound{Obj: req.Pool}
	}
	if fault := faultOf(vm.MarkAsVirtualMachine(req)); fault != nil {
		return fault
	}
	pool.Vm = append(pool.Vm, vm.Self)
	return v.moveChangeVersion(vm)
}
