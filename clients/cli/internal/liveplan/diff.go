package liveplan

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	bootstrapv1 "sigs.k8s.io/cluster-api/api/bootstrap/kubeadm/v1beta2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/internal/plan"
)

// Diff is what an edit of a plan does. Scripts read its JSON form, which docs/plan-commands.md describes.
type Diff struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	// Exists is false for a new plan, which has no Fields.
	Exists bool          `json:"exists"`
	Fields []FieldChange `json:"fields"`
	// Refusals say why the plan would not take the edit. If there are any, there are no Groups and no Machines.
	Refusals []infrav1.Finding `json:"refusals"`
	Groups   []GroupChange     `json:"groups"`
	Machines []MachineChange   `json:"machines"`
	Notes    []string          `json:"notes"`
}

// GroupChange is what becomes of the KubeadmControlPlane or of a MachineDeployment.
type GroupChange struct {
	Name        string `json:"name"`
	Added       bool   `json:"added,omitempty"`
	Removed     bool   `json:"removed,omitempty"`
	OldReplicas int32  `json:"oldReplicas"`
	NewReplicas int32  `json:"newReplicas"`
	// Deletes is how many machines a scale-down deletes, which Cluster API chooses from DeletesAmong.
	Deletes      int      `json:"deletes,omitempty"`
	DeletesAmong []string `json:"deletesAmong,omitempty"`
}

// Action is what becomes of a machine.
type Action string

// The actions. Keep is only for a machine that would go without the edit.
const (
	Replace Action = "Replace"
	Delete  Action = "Delete"
	Keep    Action = "Keep"
)

// MachineChange is what becomes of one Machine.
type MachineChange struct {
	Name    string   `json:"name"`
	Group   string   `json:"group"`
	Action  Action   `json:"action"`
	Reasons []string `json:"reasons"`
	// UnderWay is true of a machine that also goes without the edit.
	UnderWay bool `json:"underWay,omitempty"`
}

// ErrDefaultsUnknown is for a plan whose machines cannot be worked out until the controller has written spec.made.
var ErrDefaultsUnknown = errors.New("the controller has not recorded the plan's defaults in spec.made yet; try again once it has")

// differ has what Cluster API's decisions about machines rest on.
type differ struct {
	state
	now time.Time
	// machineSets and configs are by name.
	machineSets map[string]*clusterv1.MachineSet
	configs     map[string]*bootstrapv1.KubeadmConfig
}

// Compare says what would happen if a plan's spec became that of edited. Its only writes are dry runs.
func Compare(ctx context.Context, c client.Client, edited *infrav1.LatheClusterPlan, now time.Time) (*Diff, error) {
	d := &differ{now: now}
	if err := d.read(ctx, c, client.ObjectKeyFromObject(edited)); err != nil {
		return nil, err
	}
	// The lists are not nil, so that a script can loop over each.
	diff := &Diff{
		Namespace: edited.Namespace, Name: edited.Name, Exists: d.plan != nil,
		Fields: []FieldChange{}, Refusals: []infrav1.Finding{}, Groups: []GroupChange{}, Machines: []MachineChange{}, Notes: []string{},
	}
	next, err := d.edit(edited)
	if err != nil {
		return nil, err
	}
	trial := &dryRun{client: c, diff: diff}
	if err := trial.tryPlan(ctx, next); err != nil {
		return nil, err
	}
	if d.plan != nil {
		changes, err := changedSpecFields(d.plan, next)
		if err != nil {
			return nil, err
		}
		diff.Fields = append(diff.Fields, changes...)
	}

	objects, err := d.render(next)
	if err != nil {
		return nil, err
	}
	diff.Refusals = append(diff.Refusals, objects.Findings...)
	if len(diff.Refusals) > 0 {
		return diff, nil
	}
	if why := d.whyIdle(next); why != "" {
		diff.Notes = append(diff.Notes, why)
		return diff, nil
	}
	applied, err := trial.tryObjects(ctx, next, objects.All())
	if err != nil || len(diff.Refusals) > 0 {
		return diff, err
	}

	before, err := d.judgeWithoutEdit(ctx, c)
	if err != nil {
		return nil, err
	}
	after, err := d.judgeRendered(applied)
	if err != nil {
		return nil, err
	}
	d.addGroups(diff, before, after)
	diff.Notes = append(diff.Notes, d.notes(next, diff.Fields)...)
	return diff, nil
}

// read leaves the differ empty if there is no such plan.
func (d *differ) read(ctx context.Context, c client.Reader, key client.ObjectKey) error {
	live := &infrav1.LatheClusterPlan{}
	err := c.Get(ctx, key, live)
	if apierrors.IsNotFound(err) {
		return nil
	}
	if err != nil {
		return err
	}
	d.state, err = readState(ctx, c, live)
	if err != nil {
		return err
	}
	var (
		sets    clusterv1.MachineSetList
		configs bootstrapv1.KubeadmConfigList
	)
	if err := listOfCluster(ctx, c, live, &sets, &configs); err != nil {
		return err
	}
	d.machineSets = byName(sets.Items)
	d.configs = byName(configs.Items)
	return nil
}

// edit returns the live plan with the file's spec. It keeps spec.made, which the controller wrote and a file lacks.
func (d *differ) edit(edited *infrav1.LatheClusterPlan) (*infrav1.LatheClusterPlan, error) {
	if d.plan == nil {
		name := metav1.ObjectMeta{Namespace: edited.Namespace, Name: edited.Name, Labels: edited.Labels}
		return &infrav1.LatheClusterPlan{ObjectMeta: name, Spec: *edited.Spec.DeepCopy()}, nil
	}
	next := d.plan.DeepCopy()
	next.Spec = *edited.Spec.DeepCopy()
	next.Spec.Made = cmp.Or(next.Spec.Made, d.plan.Spec.Made.DeepCopy())
	if next.Spec.Made == nil && d.cluster != nil {
		return nil, ErrDefaultsUnknown
	}
	return next, nil
}

// render returns a plan's objects as the controller makes them, with the forbidden changes among their findings.
func (d *differ) render(wanted *infrav1.LatheClusterPlan) (*plan.Objects, error) {
	objects := plan.Render(wanted, nil)
	// Without their status, the MachineDeployments hold up no scale-down, so the objects have the replicas that they end with.
	settled := slices.Clone(d.deployments)
	for i := range settled {
		settled[i].Status = clusterv1.MachineDeploymentStatus{}
	}
	if err := objects.FitToLive(wanted, d.latheCluster, d.controlPlane, settled); err != nil {
		return nil, err
	}
	if d.cluster == nil {
		return objects, nil
	}
	forbidden, err := objects.ForbiddenChanges(wanted, d.cluster, d.controlPlane, d.deployments)
	objects.Findings = append(objects.Findings, forbidden...)
	return objects, err
}

// judgeWithoutEdit returns the verdicts that hold if the plan stays as it is. A valid plan may not have reached its live
// objects yet, as when the worker groups wait for the control plane's upgrade.
func (d *differ) judgeWithoutEdit(ctx context.Context, c client.Client) (verdicts, error) {
	if d.plan == nil {
		return nil, nil
	}
	// The objects of a ready plan are as planned, and those of a plan that is not valid stay as they are.
	if !d.holds(infrav1.ValidCondition) || d.holds(infrav1.ReadyCondition) {
		return d.judgeAll(d.controlPlane, d.deployments)
	}
	objects, err := d.render(d.plan)
	if err != nil {
		return nil, err
	}
	trial := &dryRun{client: c, diff: &Diff{}}
	applied, err := trial.tryObjects(ctx, d.plan, objects.All())
	if err != nil {
		return nil, err
	}
	return d.judgeRendered(applied)
}

// holds reports whether one of the live plan's conditions is True for its latest spec.
func (d *differ) holds(conditionType string) bool {
	c := meta.FindStatusCondition(d.plan.Status.Conditions, conditionType)
	return c != nil && c.Status == metav1.ConditionTrue && c.ObservedGeneration == d.plan.Generation
}
