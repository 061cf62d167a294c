package imports

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/controller/internal/condition"
	"github.com/cluster-api-lathe/lathe/controller/internal/forklift"
	"github.com/cluster-api-lathe/lathe/controller/internal/owned"
)

// The ways in which a Migration, or one VM of it, ends.
const (
	succeeded = "Succeeded"
	failed    = "Failed"
	canceled  = "Canceled"
)

type migrationStatus struct {
	Conditions forklift.Conditions `json:"conditions"`
	VMs        []vmStatus          `json:"vms"`
}

type vmStatus struct {
	ID         string              `json:"id"`
	Name       string              `json:"name"`
	NewName    string              `json:"newName"`
	Phase      string              `json:"phase"`
	Conditions forklift.Conditions `json:"conditions"`
	Error      struct {
		Reasons []string `json:"reasons"`
	} `json:"error"`
	Pipeline []struct {
		Progress struct {
			Completed int64 `json:"completed"`
			Total     int64 `json:"total"`
		} `json:"progress"`
	} `json:"pipeline"`
}

func (p *pass) migration(cancel []any) *owned.Object {
	spec := forklift.Fields{"plan": forklift.Ref(p.Object.Namespace, p.name())}
	if cutover := p.Object.Spec.Cutover; cutover != nil {
		spec["cutover"] = cutover.ToUnstructured()
	}
	if len(cancel) > 0 {
		spec["cancel"] = cancel
	}
	return forklift.New(forklift.Migration, p.name(), spec)
}

// follow reports on the Migration, and passes a cutover or a cancellation on.
func (p *pass) follow(ctx context.Context, migration *owned.Object) (condition.Condition, error) {
	// This comes after the Migration, so that a crash between the two cannot leave an import that never runs.
	p.Object.Spec.Started = cmp.Or(p.Object.Spec.Started, new(metav1.Now().Rfc3339Copy()))
	read, err := owned.As[struct {
		Status migrationStatus `json:"status"`
	}](migration)
	if err = cmp.Or(err, p.Save(ctx)); err != nil {
		return condition.Condition{}, err
	}
	found := p.report(read.Status)
	if p.finished {
		return found, nil
	}
	var cancel []any
	if p.Object.DeletionTimestamp != nil {
		plan, err := p.keeper.Get(ctx, p.Object, forklift.Plan, p.name())
		if plan == nil {
			// Without its Plan, Forklift does nothing more.
			p.finished = err == nil
			return found, err
		}
		vms, _, _ := unstructured.NestedSlice(plan.Object, "spec", "vms")
		for _, vm := range vms {
			cancel = append(cancel, forklift.Fields{"id": vm.(forklift.Fields)["id"]})
		}
		found = condition.Deleting.Waiting("waiting for Forklift to cancel the import")
	}
	_, err = p.keeper.Apply(ctx, p.Object, p.migration(cancel))
	return found, err
}

func (p *pass) report(status migrationStatus) condition.Condition {
	if len(status.VMs) > 0 {
		p.vms = nil
	}
	var failures []string
	done, percent := 0, int32(0)
	for _, from := range status.VMs {
		vm := describeVM(from)
		if p.vms, percent = append(p.vms, vm), percent+vm.Percent; vm.Phase == succeeded {
			done++
		} else if vm.Error != "" {
			failures = append(failures, vm.Name+": "+vm.Error)
		}
	}
	count, all := fmt.Sprintf("%d of %d VMs have been imported", done, len(p.vms)), status.Conditions
	p.finished = slices.ContainsFunc([]string{succeeded, failed, canceled}, all.Has)
	switch problems := all.In("Critical", "Error"); {
	case all.Has(succeeded) && done == len(p.vms):
		return condition.Imported.Good(count)
	case all.Has(failed):
		return condition.ImportFailed.Trouble("%s", strings.Join(append([]string{count}, failures...), "; "))
	case p.finished:
		return condition.ImportCanceled.Trouble("%s, and the rest were cancelled", count)
	case len(problems) > 0:
		return condition.ForkliftRefused.Trouble("the Migration: %s", problems.Words())
	case p.Object.Spec.Mode == infrav1.ImportWarm && p.Object.Spec.Cutover == nil:
		return condition.WaitingForCutover.Waiting("the disks are copied again and again until spec.cutover is set")
	}
	return condition.Importing.Waiting("%s; %d%% in all", count, percent/int32(max(len(p.vms), 1)))
}

func describeVM(from vmStatus) infrav1.ImportedVM {
	vm := infrav1.ImportedVM{ID: from.ID, Name: from.Name, Phase: from.Phase, Error: condition.Clip(strings.Join(from.Error.Reasons, "; "), 2048)}
	// A disk's step counts in megabytes, and any other as one, so the copying weighs most.
	var completed, total int64
	for _, step := range from.Pipeline {
		completed, total = completed+step.Progress.Completed, total+step.Progress.Total
	}
	vm.Percent = int32(min(99, 100*completed/max(total, 1)))
	for _, end := range []string{succeeded, canceled, failed} {
		if from.Conditions.Has(end) {
			vm.Phase = end
		}
	}
	if vm.Phase == succeeded {
		vm.Percent, vm.VirtualMachine = 100, cmp.Or(from.NewName, from.Name)
	}
	return vm
}
