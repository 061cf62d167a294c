package commands

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
)

const (
	importPoll = 500 * time.Millisecond
	barWidth   = 20
)

func (a *app) importCommand() *cobra.Command {
	return commandGroup(
		"import",
		"Import VMware VMs into KubeVirt, through Forklift",
		a.importVMsCommand(),
		a.importStartCommand(),
		a.importStatusCommand(),
		a.importCutoverCommand(),
		a.importCancelCommand(),
		a.importRetryCommand(),
	)
}

// objectCommand returns a command that connects to the management cluster, and takes one object's name as its argument.
func (a *app) objectCommand(
	use, short string,
	run func(ctx context.Context, m *managementCluster, name string) error,
) *cobra.Command {
	m := &managementCluster{}
	command := &cobra.Command{
		Use:               use,
		Short:             short,
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: a.runLocally(func(ctx context.Context, args []string) error {
			if err := m.connect(); err != nil {
				return err
			}
			return run(ctx, m, args[0])
		}),
	}
	m.addFlags(command)
	return command
}

func (a *app) importVMsCommand() *cobra.Command {
	command := a.objectCommand(
		"vms [NAMESPACE/]SOURCE",
		"List the VMs of a LatheImportSource",
		func(ctx context.Context, m *managementCluster, name string) error {
			var source infrav1.LatheImportSource
			vms, err := m.readVMs(ctx, name, &source)
			if apierrors.IsNotFound(err) {
				// The controller may have replaced the inventory's ConfigMaps between two reads.
				vms, err = m.readVMs(ctx, name, &source)
			}
			if err != nil {
				return err
			}
			current := meta.FindStatusCondition(source.Status.Conditions, "InventoryCurrent")
			if current != nil && current.Status != metav1.ConditionTrue {
				_, _ = fmt.Fprintln(a.stderr, "This list may be stale:", sanitize(current.Message))
			}
			rows := [][]string{{"ID", "NAME", "POWER", "CPUS", "MEMORY", "DISKS", "NETWORKS", "CONCERNS"}}
			for _, vm := range vms {
				rows = append(rows, []string{
					vm.ID,
					vm.Name,
					vm.PowerState,
					fmt.Sprint(vm.CPUs),
					fmt.Sprint(vm.MemoryMiB, "Mi"),
					fmt.Sprint(vm.DiskGiB, "Gi"),
					strings.Join(vm.Networks, ", "),
					strings.Join(vm.Concerns, "; "),
				})
			}
			return showValue(a, rows, vms)
		},
	)
	command.Example = "  lathe import vms old"
	return command
}

// readVMs reads a LatheImportSource into source, and returns the VMs in its inventory's ConfigMaps.
func (m *managementCluster) readVMs(
	ctx context.Context,
	name string,
	source *infrav1.LatheImportSource,
) ([]infrav1.SourceVM, error) {
	if err := m.read(ctx, name, source); err != nil {
		return nil, err
	}
	if source.Status.Inventory == nil {
		return nil, exitError{
			code:  exitUnavailable,
			error: fmt.Errorf("the source has no list of VMs yet: %s", readiness(source.Status.Conditions)),
		}
	}
	all := []infrav1.SourceVM{}
	for _, pageName := range source.Status.Inventory.Pages {
		var (
			page corev1.ConfigMap
			vms  []infrav1.SourceVM
		)
		if err := m.Get(ctx, client.ObjectKey{Namespace: source.Namespace, Name: pageName}, &page); err != nil {
			return nil, err
		}
		if err := json.Unmarshal([]byte(page.Data[infrav1.InventoryKey]), &vms); err != nil {
			return nil, err
		}
		all = append(all, vms...)
	}
	return all, nil
}

func readiness(conditions []metav1.Condition) string {
	ready := meta.FindStatusCondition(conditions, infrav1.ReadyCondition)
	if ready == nil {
		return "the controller has not seen it yet"
	}
	return ready.Reason + ": " + ready.Message
}

func (a *app) importStatusCommand() *cobra.Command {
	var w waitFlags
	command := a.objectCommand(
		"status [NAMESPACE/]NAME",
		"Show how far an import has come",
		func(ctx context.Context, m *managementCluster, name string) error {
			return a.showImport(ctx, m, name, w)
		},
	)
	command.Example = "  lathe import status web --wait"
	w.addFlags(command, false, "the import has ended")
	return command
}

func progressBar(percent int32) string {
	filled := min(max(int(percent), 0), 100) * barWidth / 100
	return fmt.Sprintf("[%s%s] %3d%%", strings.Repeat("#", filled), strings.Repeat(".", barWidth-filled), percent)
}

func (a *app) showImport(ctx context.Context, m *managementCluster, name string, w waitFlags) error {
	var object infrav1.LatheImport
	err := m.read(ctx, name, &object)
	if err == nil && w.wait {
		err = a.awaitImport(ctx, m, name, w, &object)
	}
	if object.Name == "" || ctx.Err() != nil {
		return err
	}
	rows := [][]string{{"VM", "PHASE", "PROGRESS", "VIRTUALMACHINE", "ERROR", "NOTE"}}
	for _, vm := range object.Status.VMs {
		rows = append(rows, []string{cmp.Or(vm.Name, vm.ID), vm.Phase, progressBar(vm.Percent), vm.VirtualMachine, vm.Error, noteOn(vm)})
	}
	if err == nil && hasEnded(&object) && !meta.IsStatusConditionTrue(object.Status.Conditions, infrav1.ReadyCondition) {
		err = exitError{code: exitFailed, error: errors.New("the import did not succeed")}
	}
	for _, warning := range object.Status.Warnings {
		_, _ = fmt.Fprintln(a.stderr, "Warning:", sanitize(warning))
	}
	if refusal := refusedRequest(&object); refusal != "" {
		_, _ = fmt.Fprintln(a.stderr, "Warning:", sanitize(refusal))
	}
	power := meta.FindStatusCondition(object.Status.Conditions, infrav1.SourcePoweredOffCondition)
	if power != nil && !object.Status.Finished {
		_, _ = fmt.Fprintln(a.stderr, sanitize(power.Message))
	}
	_, _ = fmt.Fprintln(a.stderr, sanitize(readiness(object.Status.Conditions)))
	printErr := showValue(a, rows, object.Status)
	return errors.Join(printErr, err)
}

func noteOn(vm infrav1.ImportedVM) string {
	switch {
	case !vm.SourcePoweredOff:
		return vm.Message
	case vm.Message == "":
		return "the source VM is off"
	}
	return "the source VM is off; " + vm.Message
}

// refusedRequest returns why the controller refuses the current spec.cancel or spec.retry, if it does.
func refusedRequest(object *infrav1.LatheImport) string {
	accepted := meta.FindStatusCondition(object.Status.Conditions, infrav1.RequestsAcceptedCondition)
	if accepted == nil || accepted.Status != metav1.ConditionFalse || accepted.ObservedGeneration != object.Generation {
		return ""
	}
	return accepted.Message
}

// hasEnded is false for a finished import whose retry the controller has yet to take up.
func hasEnded(object *infrav1.LatheImport) bool {
	retry := object.Spec.Retry
	retryWaits := retry != nil && retry.Attempt > object.Status.Attempt && refusedRequest(object) == ""
	return object.Status.Finished && !retryWaits
}

// awaitImport polls a LatheImport into object until it has finished. It fails early if the import cannot start without
// an edit.
func (a *app) awaitImport(ctx context.Context, m *managementCluster, name string, w waitFlags, object *infrav1.LatheImport) error {
	progress := a.newProgressForNames([]string{name}, true)
	began := time.Now()
	defer progress.stop()
	for !hasEnded(object) {
		percent := int32(0)
		for _, vm := range object.Status.VMs {
			percent += vm.Percent
		}
		state := readiness(object.Status.Conditions)
		progress.set(name, progressBar(percent/int32(max(len(object.Status.VMs), 1)))+"  "+state)
		switch {
		case needsEdit(object):
			return errCannotStart
		case w.timeout > 0 && time.Since(began) > w.timeout:
			return exitError{code: exitTimedOut, error: fmt.Errorf("the import goes on after --timeout %s", w.timeout)}
		}
		sleep(ctx, importPoll, nil)
		if err := ctx.Err(); err != nil {
			return err
		}
		var next infrav1.LatheImport
		if err := m.read(ctx, name, &next); err != nil {
			return err
		}
		*object = next
	}
	return nil
}
