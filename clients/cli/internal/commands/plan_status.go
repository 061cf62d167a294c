package commands

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/cluster-api-lathe/lathe/clients/cli/internal/liveplan"
)

// statusPause is the least time between two reads of a plan's objects, so that a busy cluster is not listed without rest.
const statusPause = 200 * time.Millisecond

func (a *app) planStatusCommand() *cobra.Command {
	var (
		w         waitFlags
		namespace string
	)
	command := a.objectCommand(
		"status [NAMESPACE/]NAME",
		"Show a plan's phases, its groups, and the machines that are not ready",
		func(ctx context.Context, m *managementCluster, name string) error {
			if namespace != "" {
				m.namespace = namespace
			}
			key := m.key(name)
			switch {
			case key.Namespace == "" || key.Name == "":
				return invalid("%q is neither NAME nor NAMESPACE/NAME", name)
			case namespace != "" && key.Namespace != namespace:
				return invalid("--namespace is %q, but the name has the namespace %q", namespace, key.Namespace)
			case w.timeout < 0:
				return invalid("--timeout cannot be negative")
			}
			return a.showPlanStatus(ctx, m, key, w)
		},
	)
	command.Example = "  lathe plan status prod\n  lathe plan status team-a/prod --wait --timeout 1h"
	command.Flags().StringVarP(&namespace, "namespace", "n", "", "the plan's `namespace` (default: the context's)")
	w.addFlags(command, false, "the plan's latest spec is ready")
	return command
}

func (a *app) showPlanStatus(ctx context.Context, m *managementCluster, key client.ObjectKey, w waitFlags) error {
	status, err := liveplan.ReadStatus(ctx, m, key)
	if err != nil {
		return withKubeExitCode(fmt.Errorf("namespace %s: %w", key.Namespace, err))
	}
	if w.wait {
		status, err = a.awaitPlan(ctx, m, status, w.timeout)
	}
	if status == nil || ctx.Err() != nil {
		return err
	}
	if printErr := a.printPlanStatus(status); printErr != nil {
		return printErr
	}
	return err
}

// awaitPlan prints a plan's changes until it is ready or cannot become so. It returns the last status, or nil if that
// can no longer be read.
func (a *app) awaitPlan(ctx context.Context, m *managementCluster, status *liveplan.Status, timeout time.Duration) (*liveplan.Status, error) {
	if timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, timeout)
		defer cancel()
	}
	key := client.ObjectKey{Namespace: status.Namespace, Name: status.Name}
	changed, stop := liveplan.Watch(ctx, m, key)
	defer stop()
	lines := planProgress{progress: a.newProgressForNames(liveplan.Phases, false), unready: map[string]bool{}}
	defer lines.stop()
	for {
		lines.show(status)
		switch {
		case status.Ready:
			return status, nil
		case status.Deleting:
			return status, exitError{code: exitFailed, error: errors.New("the plan is being deleted")}
		case status.Invalid:
			return status, invalid("the plan is invalid: %s", sanitize(status.Message))
		}
		sleep(ctx, statusPause, nil)
		select {
		case <-changed:
		case <-ctx.Done():
		}
		next, err := liveplan.ReadStatus(ctx, m, key)
		err = withKubeExitCode(err)
		switch {
		case err == nil:
			status = next
		case ctx.Err() != nil:
			return status, exitError{code: exitTimedOut, error: fmt.Errorf("gave up after %s, at: %s", timeout, sanitize(status.Message))}
		case exitCode(err) == exitNotFound, exitCode(err) == exitDenied:
			return nil, err
		default:
			// A management cluster that rolls its own control plane is away for a moment.
			lines.set("management cluster", "trying again: "+err.Error())
		}
	}
}

// planProgress prints what has changed in a plan's status.
type planProgress struct {
	*progress
	// unready has the machines that were last shown as not ready.
	unready map[string]bool
}

func (p planProgress) show(status *liveplan.Status) {
	if status.Paused {
		p.set(status.Name, "is paused")
	}
	for _, phase := range status.Phases {
		if !phase.Stale {
			p.set(phase.Name, fmt.Sprintf("%s %s: %s", phase.Status, phase.Reason, phase.Message))
		}
	}
	for _, group := range status.Groups {
		if group.Name != "" {
			p.set(group.Name, fmt.Sprintf("%d desired, %d current, %d ready, %d up to date", group.Desired, group.Current, group.Ready, group.UpToDate))
		}
	}
	gone := maps.Clone(p.unready)
	for _, machine := range status.Machines {
		delete(gone, machine.Name)
		if !machine.Ready {
			p.set(machine.Name, joinNonEmpty(": ", machine.Phase, machine.Message))
			p.unready[machine.Name] = true
		} else if p.unready[machine.Name] {
			p.set(machine.Name, "is ready")
			delete(p.unready, machine.Name)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(gone)) {
		p.set(name, "is gone")
		delete(p.unready, name)
	}
}

func (a *app) printPlanStatus(status *liveplan.Status) error {
	if a.output != "table" {
		return showValue(a, nil, status)
	}
	state := "is not ready: " + status.Message
	if status.Ready {
		state = "is ready at " + status.Version + "."
	}
	heading := []string{fmt.Sprintf("Plan %s/%s %s", status.Namespace, status.Name, state)}
	if status.Paused {
		heading = append(heading, "The plan or its Cluster is paused, so nothing is applied and the phases may be out of date.")
	}
	if err := a.printLines(heading...); err != nil {
		return err
	}
	for _, rows := range planStatusTables(status) {
		if len(rows) == 1 {
			continue
		}
		if err := a.printSection(rows); err != nil {
			return err
		}
	}
	return nil
}

// planStatusTables returns the tables of a status, each with its header.
func planStatusTables(status *liveplan.Status) [][][]string {
	phases := [][]string{{"PHASE", "STATUS", "REASON", "MESSAGE"}}
	for _, phase := range status.Phases {
		state := string(phase.Status)
		if phase.Stale {
			state += " (earlier spec)"
		}
		phases = append(phases, []string{phase.Name, state, phase.Reason, phase.Message})
	}
	groups := [][]string{{"GROUP", "OBJECT", "FAILURE DOMAIN", "DESIRED", "CURRENT", "READY", "UP-TO-DATE"}}
	for _, g := range status.Groups {
		groups = append(groups, []string{
			g.Group, g.Name, g.FailureDomain, fmt.Sprint(g.Desired), fmt.Sprint(g.Current), fmt.Sprint(g.Ready), fmt.Sprint(g.UpToDate),
		})
	}
	machines := [][]string{{"MACHINE NOT READY", "PHASE", "WHY"}}
	for _, machine := range status.Machines {
		if !machine.Ready {
			machines = append(machines, []string{machine.Name, machine.Phase, machine.Message})
		}
	}
	findings := [][]string{{"FINDING", "FIELD", "MESSAGE", "ADVICE"}}
	for _, finding := range status.Findings {
		severity := "error"
		if finding.Warning {
			severity = "warning"
		}
		findings = append(findings, []string{severity, finding.Field, finding.Message, finding.Advice})
	}
	return [][][]string{phases, groups, machines, findings}
}
