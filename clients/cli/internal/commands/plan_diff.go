package commands

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	utilnet "k8s.io/apimachinery/pkg/util/net"

	"github.com/cluster-api-lathe/lathe/clients/cli/internal/liveplan"
)

// maxValueLength is how many characters of a changed value a person is shown. JSON and YAML have all of it.
const maxValueLength = 120

func (a *app) planDiffCommand() *cobra.Command {
	var (
		m               managementCluster
		file, namespace string
	)
	command := &cobra.Command{
		Use:   "diff -f FILE",
		Short: "Show what an edit of a plan changes, and which machines it replaces",
		Long: "Compare a file with the LatheClusterPlan of its name in the management cluster, and show the changed fields and the\n" +
			"machines that Cluster API would replace or delete. Nothing is changed. No site is asked: 'lathe validate -f' does that.",
		Example: "  lathe plan diff -f plan.yaml\n  lathe plan diff -f plan.yaml -n team-a -o json",
		Args:    cobra.NoArgs,
		RunE:    a.runLocally(func(ctx context.Context, _ []string) error { return a.diffPlan(ctx, &m, file, namespace) }),
	}
	addPlanFileFlag(command, &file)
	command.Flags().StringVarP(&namespace, "namespace", "n", "", "the plan's `namespace` (default: the file's, else the context's)")
	m.addFlags(command)
	return command
}

func (a *app) diffPlan(ctx context.Context, m *managementCluster, file, namespace string) error {
	edited, err := a.readPlan(file)
	if err != nil {
		return err
	}
	if edited.Name == "" {
		return invalid("%s: metadata.name is required", displayName(file))
	}
	if namespace != "" && edited.Namespace != "" && namespace != edited.Namespace {
		return invalid("--namespace is %q, but %s has metadata.namespace %q", namespace, displayName(file), edited.Namespace)
	}
	if err := m.connect(); err != nil {
		return err
	}
	edited.Namespace = cmp.Or(edited.Namespace, namespace, m.namespace)
	diff, err := liveplan.Compare(ctx, m, edited, time.Now())
	if err != nil {
		return withKubeExitCode(err)
	}
	if a.output == "table" {
		err = a.printDiff(diff)
	} else {
		err = showValue(a, nil, diff)
	}
	if err == nil && len(diff.Refusals) > 0 {
		return invalid("the plan would be refused, and would apply nothing")
	}
	return err
}

// withKubeExitCode gives an error from the management cluster the exit code that fits it.
func withKubeExitCode(err error) error {
	code := exitOther
	switch {
	case err == nil:
		return nil
	case meta.IsNoMatchError(err):
	case apierrors.IsNotFound(err):
		code = exitNotFound
	case apierrors.IsForbidden(err), apierrors.IsUnauthorized(err):
		code = exitDenied
	case errors.Is(err, liveplan.ErrDefaultsUnknown), apierrors.IsServiceUnavailable(err), utilnet.IsConnectionRefused(err):
		code = exitUnavailable
	}
	return exitError{code: code, error: err}
}

func (a *app) printDiff(diff *liveplan.Diff) error {
	name := diff.Namespace + "/" + diff.Name
	var fields []string
	switch {
	case !diff.Exists:
		fields = append(fields, "Plan "+name+" does not exist yet.")
	case len(diff.Fields) == 0:
		fields = append(fields, "The edit changes no field of plan "+name+".")
	default:
		fields = append(fields, "The edit changes plan "+name+":")
	}
	for _, field := range diff.Fields {
		fields = append(fields, "  "+describeFieldChange(field))
	}
	if err := a.printLines(fields...); err != nil {
		return err
	}

	if len(diff.Machines) > 0 {
		rows := [][]string{{"MACHINE", "ACTION", "REASON"}}
		for _, machine := range diff.Machines {
			action := strings.ToLower(string(machine.Action))
			if machine.UnderWay {
				action += " (under way)"
			}
			rows = append(rows, []string{machine.Name, action, strings.Join(machine.Reasons, "; ")})
		}
		if err := a.printSection(rows); err != nil {
			return err
		}
	}

	ending := []string{""}
	for _, group := range diff.Groups {
		if line := describeGroupChange(group); line != "" {
			ending = append(ending, line)
		}
	}
	for _, refusal := range diff.Refusals {
		ending = append(ending, "Refused: "+refusal.Field+": "+refusal.Message)
	}
	if len(diff.Refusals) == 0 {
		ending = append(ending, summarizeDiff(diff))
	}
	return a.printLines(append(ending, diff.Notes...)...)
}

// printLines prints each text on one line, whatever characters it has.
func (a *app) printLines(lines ...string) error {
	var text strings.Builder
	for _, line := range lines {
		text.WriteString(sanitize(line) + "\n")
	}
	_, err := io.WriteString(a.stdout, text.String())
	return err
}

// printSection prints a table after an empty line.
func (a *app) printSection(rows [][]string) error {
	if err := a.printLines(""); err != nil {
		return err
	}
	return a.printTable(rows)
}

func describeFieldChange(field liveplan.FieldChange) string {
	switch {
	case field.Old == nil:
		return fmt.Sprintf("+ %s: %s", field.Path, shortValue(field.New))
	case field.New == nil:
		return fmt.Sprintf("- %s: %s", field.Path, shortValue(field.Old))
	default:
		return fmt.Sprintf("~ %s: %s -> %s", field.Path, shortValue(field.Old), shortValue(field.New))
	}
}

func shortValue(value json.RawMessage) string {
	if runes := []rune(string(value)); len(runes) > maxValueLength {
		return string(runes[:maxValueLength]) + "..."
	}
	return string(value)
}

// describeGroupChange is empty for a group that keeps its size.
func describeGroupChange(group liveplan.GroupChange) string {
	var size, choice string
	switch {
	case group.Added:
		size = fmt.Sprintf("%s is made, with %s.", group.Name, countOf(int(group.NewReplicas), "machine", "machines"))
	case group.Removed:
		size = group.Name + " is deleted."
	case group.OldReplicas != group.NewReplicas:
		size = fmt.Sprintf("%s is scaled from %d to %d.", group.Name, group.OldReplicas, group.NewReplicas)
	}
	if group.Deletes > 0 {
		choice = fmt.Sprintf("Cluster API chooses which %d of the %d up-to-date machines of %s to delete.", group.Deletes, len(group.DeletesAmong), group.Name)
	}
	return joinNonEmpty(" ", size, choice)
}

func summarizeDiff(diff *liveplan.Diff) string {
	counts := map[liveplan.Action]int{}
	for _, machine := range diff.Machines {
		counts[machine.Action]++
	}
	for _, group := range diff.Groups {
		counts[liveplan.Delete] += group.Deletes
	}
	if counts[liveplan.Replace]+counts[liveplan.Delete] == 0 {
		return "No machine is replaced or deleted."
	}
	return fmt.Sprintf("Machines to replace: %d. Machines to delete: %d.", counts[liveplan.Replace], counts[liveplan.Delete])
}
