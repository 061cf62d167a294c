package vcenter

import (
	"cmp"
	"reflect"
	"slices"
	"time"

	"github.com/vmware/govmomi/simulator"
	"github.com/vmware/govmomi/vim25/mo"
	"github.com/vmware/govmomi/vim25/types"
)

// maxEndedTasks is how many tasks that have ended vCenter lists as recent.
const maxEndedTasks = 200

// userDomain comes before a user's name in a task. vCenter spells users so in govmomi's simulator/vpx/root_folder.go.
const userDomain = `VSPHERE.LOCAL\`

type taskList struct {
	ended     []*mo.Task
	lastChain int32
}

var descriptionIDs = map[string]string{
	"CloneVM_Task":    "VirtualMachine.clone",
	"ReconfigVM_Task": "VirtualMachine.reconfigure",
	"UpgradeVM_Task":  "VirtualMachine.upgradeVirtualHardware",
	"PowerOnVM_Task":  "VirtualMachine.powerOn",
	"PowerOffVM_Task": "VirtualMachine.powerOff",
	"ResetVM_Task":    "VirtualMachine.reset",
	"Destroy_Task":    "VirtualMachine.destroy",
	"ShutdownGuest":   "VirtualMachine.shutdownGuest",

	"CreateSnapshot_Task":          "VirtualMachine.createSnapshot",
	"CreateSnapshotEx_Task":        "VirtualMachine.createSnapshotEx",
	"RevertToCurrentSnapshot_Task": "VirtualMachine.revertToCurrentSnapshot",
	"RevertToSnapshot_Task":        "vm.Snapshot.revert",
	"Rename_Task":                  "VirtualMachine.rename",
	"MoveIntoFolder_Task":          "Folder.moveInto",
	"RegisterVM_Task":              "Folder.registerVm",

	"ReconfigureComputeResource_Task": "ClusterComputeResource.reconfigureEx",
}

// atOnce is a channel that is always ready.
var atOnce = func() chan struct{} {
	ready := make(chan struct{})
	close(ready)
	return ready
}()

// startTask accepts work on a VM, and does it after the call has been answered.
func (v *VCenter) startTask(method string, ref moref, work func(*simulator.VirtualMachine) types.BaseMethodFault) *mo.Task {
	return v.startWork(method, ref, func() types.BaseMethodFault {
		vm, isVM := v.objects.Get(ref).(*simulator.VirtualMachine)
		if !isVM {
			return &types.NotSupported{}
		}
		if fault := v.checkAvailable(vm); fault != nil {
			return fault
		}
		return work(vm)
	})
}

// startTaskWithResult is startWork for work that makes an object. It returns the task's id.
func (v *VCenter) startTaskWithResult(method string, ref moref, work func() (moref, types.BaseMethodFault)) moref {
	var task *mo.Task
	task = v.startWork(method, ref, func() types.BaseMethodFault {
		made, fault := work()
		if fault == nil {
			task.Info.Result = made
		}
		return fault
	})
	return task.Self
}

// startWork is startTask for any object.
func (v *VCenter) startWork(method string, ref moref, work func() types.BaseMethodFault) *mo.Task {
	v.lastChain++
	task := &mo.Task{Info: types.TaskInfo{
		Name: method, DescriptionId: descriptionIDs[method], Entity: &ref, State: types.TaskInfoStateRunning,
		Reason: &types.TaskReasonUser{UserName: userDomain + Username}, QueueTime: time.Now(), EventChainId: v.lastChain,
	}}
	v.objects.Put(task)
	task.Info.Key, task.Info.Task = task.Self.Value, task.Self
	for _, list := range v.taskLists(task) {
		*list = append(*list, task.Self)
	}

	failure, ready := v.failedTasks[method], v.heldTasks[method]
	delete(v.failedTasks, method)
	failure = cmp.Or(failure, v.failingTasks[method])
	if ready == nil {
		ready = atOnce
	}
	later(v, ready, func() {
		if failure == nil {
			var fault types.BaseMethodFault = &types.ManagedObjectNotFound{Obj: ref}
			if v.objects.Get(ref) != nil {
				fault = v.chosenFault(task)
			}
			if fault == nil {
				fault = work()
			}
			if fault != nil {
				failure = &types.LocalizedMethodFault{Fault: fault, LocalizedMessage: messageFor(fault)}
			}
		}
		v.endTask(task, failure)
	})
	return task
}

// messageFor returns the text of a task's fault. vCenter words a SystemError as a fixed prefix and its reason: see the
// response quoted in https://github.com/vmware/govmomi/pull/767. Other faults get their type's name here.
func messageFor(fault types.BaseMethodFault) string {
	if system, ok := fault.(*types.SystemError); ok {
		return "A general system error occurred: " + system.Reason
	}
	return reflect.TypeOf(fault).Elem().Name()
}

func (v *VCenter) endTask(task *mo.Task, failure *types.LocalizedMethodFault) {
	v.removePlaceholder(task.Self)
	task.Info.State, task.Info.Error, task.Info.CompleteTime = types.TaskInfoStateSuccess, failure, new(time.Now())
	if failure != nil {
		task.Info.State = types.TaskInfoStateError
	}
	v.changes.touch(task.Self)
	v.ended = append(v.ended, task)
	v.keepEndedTasks(maxEndedTasks)
}

// ForgetTasks drops the tasks that have ended, as vCenter does after ten minutes.
func (v *VCenter) ForgetTasks() { v.locked(func() { v.keepEndedTasks(0) }) }

func (v *VCenter) keepEndedTasks(count int) {
	for ; len(v.ended) > count; v.ended = v.ended[1:] {
		task := v.ended[0]
		for _, list := range v.taskLists(task) {
			*list = slices.DeleteFunc(*list, func(ref moref) bool { return ref == task.Self })
		}
		v.objects.Remove(v.admin(), task.Self)
	}
}

// taskLists returns the recentTask properties in which a task belongs.
func (v *VCenter) taskLists(task *mo.Task) []*[]moref {
	lists := []*[]moref{&v.objects.Get(*v.content.TaskManager).(*simulator.TaskManager).RecentTask}
	if vm, ok := v.objects.Get(*task.Info.Entity).(*simulator.VirtualMachine); ok {
		lists = append(lists, &vm.RecentTask)
	}
	return lists
}
