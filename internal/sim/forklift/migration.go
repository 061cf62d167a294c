package forklift

import (
	"context"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	virt "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

const (
	stepTime = 300 * time.Millisecond
	// A disk is copied in so many steps.
	copySteps = int64(4)
)

// migrate advances a Migration by one step. Writing the status triggers the next reconcile, and so the next step.
func (f *Forklift) migrate(ctx context.Context, migration *object) (fields, error) {
	if text(migration, "status", "completed") != "" {
		return nil, nil
	}
	plan := empty("Plan")
	if err := f.follow(ctx, migration, plan, "plan"); err != nil {
		return nil, client.IgnoreNotFound(err)
	}
	time.Sleep(stepTime)
	copied := int64(0)
	if before := items(migration, "status", "vms"); len(before) > 0 {
		copied, _, _ = unstructured.NestedInt64(items(before[0], "pipeline")[0].Object, "progress", "completed")
	}
	copied = min(copied+1, copySteps)
	waits := text(plan, "spec", "type") == "warm" && text(migration, "spec", "cutover") == ""
	var (
		vms  []any
		ends []string
	)
	for _, wanted := range items(plan, "spec", "vms") {
		vm := f.find(plan.GetNamespace(), text(wanted, "id"))
		status := fields{"id": vm.ID, "name": vm.Name, "phase": "CopyDisks", "pipeline": []any{
			fields{"name": "DiskTransfer", "progress": fields{"completed": copied, "total": copySteps}},
		}}
		end := ""
		switch {
		case slices.ContainsFunc(items(migration, "spec", "cancel"), func(ref *object) bool { return text(ref, "id") == vm.ID }):
			end = "Canceled"
		case copied < copySteps || waits:
		case strings.HasPrefix(vm.Name, "broken"):
			end, status["error"] = "Failed", fields{"phase": "ConvertGuest", "reasons": []any{"Guest conversion failed. See pod logs for details."}}
		default:
			end = "Succeeded"
			if err := f.finish(ctx, plan, vm, status); err != nil {
				return nil, err
			}
		}
		vms = append(vms, status)
		ends = append(ends, end)
		if end != "" {
			status["phase"], status["conditions"] = "Completed", []any{condition(end, "Advisory", "The VM migration has ended.")}
		}
	}
	status := fields{"vms": vms, "conditions": []any{condition("Running", "Advisory", "The migration is RUNNING.")}}
	for _, end := range []string{"Canceled", "Succeeded", "Failed"} {
		if slices.Contains(ends, end) && !slices.Contains(ends, "") {
			status["completed"], status["conditions"] = time.Now().UTC().Format(time.RFC3339), []any{condition(end, "Advisory", "The migration has ended.")}
		}
	}
	return status, nil
}

// finish powers the source off, and makes a VirtualMachine that nothing owns.
func (f *Forklift) finish(ctx context.Context, plan *object, from *VM, status fields) error {
	// It may be off already, or not the simulator's.
	_ = f.vcenter.PowerOff(from.Name)
	vm := &virt.VirtualMachine{Spec: virt.VirtualMachineSpec{RunStrategy: new(virt.RunStrategyHalted), Template: &virt.VirtualMachineInstanceTemplateSpec{}}}
	vm.Namespace, vm.Name, vm.Labels = text(plan, "spec", "targetNamespace"), strings.NewReplacer(" ", "-", "_", "-").Replace(strings.ToLower(from.Name)), map[string]string{"vmID": from.ID}
	vm.Spec.Template.Spec.Domain.Memory = &virt.Memory{Guest: resource.NewQuantity(from.MemoryMB<<20, resource.BinarySI)}
	if vm.Name != from.Name {
		status["newName"] = vm.Name
	}
	return client.IgnoreAlreadyExists(f.kubevirt.Create(ctx, vm))
}
