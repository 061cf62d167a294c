package kubevirt

import (
	"github.com/cluster-api-lathe/lathe/server/internal/backend"
	"github.com/cluster-api-lathe/lathe/server/internal/fault"
)

// marksOf returns a VM's marks, and whether Lathe created the VM. That is false for a VM without marks, and for a copy
// of Lathe's VM.
func marksOf(vm *virtualMachine) (marks, bool) {
	marked, ok := decode[marks](&vm.ObjectMeta, marksKey)
	return marked, ok && marked.Name == vm.Name && !isRestored(vm)
}

// isRestored reports whether a VM has the progress that Lathe wrote on another.
func isRestored(vm *virtualMachine) bool {
	done, _ := decode[progress](&vm.ObjectMeta, progressKey)
	return done.UID != "" && done.UID != vm.UID
}

// asCopy describes a VM that is not the machine called name, if it has that machine's marks.
func asCopy(vm *virtualMachine, name string) []backend.Machine {
	if marked, _ := marksOf(vm); marked.Name == name {
		return []backend.Machine{backend.Copy(marked.Marks, idOf(vm))}
	}
	return nil
}

func idOf(vm *virtualMachine) string { return vm.Namespace + "/" + vm.Name }

// checkMarksIntact is for a VM that has a machine's name, and neither is that machine nor has its marks. It fails if
// the VM was the machine until someone changed it. lookupHint is the machine's UID, or empty.
func checkMarksIntact(vm *virtualMachine, lookupHint string) error {
	_, hasMarks := vm.Annotations[marksKey]
	_, hasPlan := vm.Annotations[planKey]
	_, isReadable := decode[marks](&vm.ObjectMeta, marksKey)
	hasTraces := vm.Labels[machineLabel] == vm.Name || (hasPlan && !hasMarks)
	wasMachine := string(vm.UID) == lookupHint || (hasTraces && !isRestored(vm))
	switch {
	case !wasMachine:
		return nil
	case hasMarks && !isReadable:
		return fault.New(fault.BackendError, "the %s annotation of VM %s is damaged", marksKey, idOf(vm))
	default:
		return backend.MarksRemoved("VM " + idOf(vm))
	}
}
