package commands

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"
	"sigs.k8s.io/yaml"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/internal/manifest"
	"github.com/cluster-api-lathe/lathe/internal/plan"
	"github.com/cluster-api-lathe/lathe/internal/protofile"
	"github.com/cluster-api-lathe/lathe/internal/safetext"
)

func (a *app) planCommand() *cobra.Command {
	return commandGroup("plan", "Work with LatheClusterPlans", a.planInitCommand(), a.planRenderCommand(), a.planDiffCommand(), a.planStatusCommand())
}

func (a *app) planRenderCommand() *cobra.Command {
	var file string
	command := &cobra.Command{
		Use:     "render -f FILE",
		Short:   "Print the objects that a LatheClusterPlan makes, with no cluster at hand",
		Example: "  lathe plan render -f plan.yaml",
		Args:    cobra.NoArgs,
		RunE: a.runLocally(func(context.Context, []string) error {
			wanted, err := a.readPlan(file)
			if err != nil {
				return err
			}
			return a.render(wanted)
		}),
	}
	addPlanFileFlag(command, &file)
	return command
}

func addPlanFileFlag(command *cobra.Command, file *string) {
	command.Flags().StringVarP(file, "file", "f", "", "the plan's `file`; - reads standard input")
	_ = command.MarkFlagRequired("file") // The flag exists.
}

func (a *app) readPlan(file string) (*infrav1.LatheClusterPlan, error) {
	data, err := a.read(file, protofile.MaxSize)
	if err != nil {
		return nil, err
	}
	return parsePlan(file, data)
}

// parsePlan returns the only LatheClusterPlan among a file's objects. The others are ignored.
func parsePlan(file string, data []byte) (*infrav1.LatheClusterPlan, error) {
	objects, err := manifest.ReadItems(data)
	if err != nil {
		return nil, invalid("%s: %v", displayName(file), err)
	}
	plans := slices.DeleteFunc(objects, func(object *manifest.Object) bool { return object.GetKind() != "LatheClusterPlan" })
	if len(plans) != 1 {
		return nil, invalid("%s: it has %d LatheClusterPlans, and must have one", displayName(file), len(plans))
	}
	wanted := &infrav1.LatheClusterPlan{}
	if err := manifest.Decode(plans[0], wanted); err != nil {
		return nil, invalid("%s: %v", displayName(file), err)
	}
	return wanted, nil
}

func (a *app) render(wanted *infrav1.LatheClusterPlan) error {
	objects := plan.Render(wanted, nil)
	var problems []error
	for _, finding := range objects.Findings {
		problems = append(problems, fmt.Errorf("%s: %s", finding.Field, finding.Message))
	}
	if len(problems) > 0 {
		return invalid("%v", errors.Join(problems...))
	}
	for _, name := range plan.Secrets(wanted.Spec) {
		_, _ = fmt.Fprintf(a.stderr, "The copy of Secret %s is left out: only the controller reads it.\n", sanitize(name))
	}
	for _, name := range objects.LeftOut {
		_, _ = fmt.Fprintf(a.stderr, "Secret %s, with a built-in driver's config, is left out: only the controller has the site's settings.\n", sanitize(name))
	}
	for _, object := range objects.All() {
		if err := a.printObject(object); err != nil {
			return err
		}
	}
	return nil
}

// printObject prints an object as a YAML document, in kubectl's style unless that would leave a control character unescaped.
func (a *app) printObject(object *manifest.Object) error {
	compact, err := json.Marshal(object)
	if err != nil {
		return err
	}
	text, err := yaml.JSONToYAML([]byte(safetext.Escape(string(compact))))
	if err != nil {
		return err
	}
	var document bytes.Buffer
	if !safetext.NeedsEscaping(string(text)) {
		document.WriteString("---\n" + string(text))
	} else if err := jsonToYAML(&document, compact); err != nil {
		return err
	}
	_, err = document.WriteTo(a.stdout)
	return err
}
