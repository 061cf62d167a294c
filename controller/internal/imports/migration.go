package imports

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/controller/internal/condition"
	"github.com/cluster-api-lathe/lathe/controller/internal/forklift"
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

// progress turns a Migration's status into the import's.
func progress(object *infrav1.LatheImport, status migrationStatus) decision {
	d := decision{finished: slices.ContainsFunc([]string{succeeded, failed, canceled}, status.Conditions.Has)}
	var failures []string
	var done, percent int
	for _, from := range status.VMs {
		vm := importedVM(from)
		d.vms = append(d.vms, vm)
		percent += int(vm.Percent)
		if vm.Phase == succeeded {
			done++
		} else if vm.Error != "" {
			failures = append(failures, vm.Name+": "+vm.Error)
		}
	}
	// A new Migration lists no VMs yet.
	total := cmp.Or(len(d.vms), len(object.Status.VMs))
	count := fmt.Sprintf("%d of %d VMs have been imported", done, total)
	problems := status.Conditions.In("Critical", "Error")
	switch {
	case status.Conditions.Has(succeeded) && done == total:
		d.ready = condition.Imported.Good(count)
	case status.Conditions.Has(failed):
		d.ready = condition.ImportFailed.Trouble("%s", strings.Join(append([]string{count}, failures...), "; "))
	case d.finished:
		d.ready = condition.ImportCanceled.Trouble("%s, and the rest were cancelled", count)
	case len(problems) > 0:
		d.ready = condition.ForkliftRefused.Trouble("the Migration: %s", problems.Text())
	case object.Spec.Mode == infrav1.ImportWarm && object.Spec.Cutover == nil:
		d.ready = condition.WaitingForCutover.Waiting("the disks are copied again and again until spec.cutover is set")
	default:
		d.ready = condition.Importing.Waiting("%s; %d%% in all", count, percent/max(total, 1))
	}
	return d
}

func importedVM(from vmStatus) infrav1.ImportedVM {
	vm := infrav1.ImportedVM{ID: from.ID, Name: from.Name, Phase: from.Phase, Error: condition.Clip(strings.Join(from.Error.Reasons, "; "), 2048)}
	// A disk's step counts in megabytes, and any other as one, so the copying weighs most.
	var completed, total int64
	for _, step := range from.Pipeline {
		completed += step.Progress.Completed
		total += step.Progress.Total
	}
	vm.Percent = int32(min(99, 100*completed/max(total, 1)))
	for _, end := range []string{succeeded, canceled, failed} {
		if from.Conditions.Has(end) {
			vm.Phase = end
		}
	}
	if vm.Phase == succeeded {
		vm.Percent = 100
		vm.VirtualMachine = cmp.Or(from.NewName, from.Name)
	}
	return vm
}
