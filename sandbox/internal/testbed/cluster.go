package testbed

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"al.essio.dev/pkg/shellescape"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/internal/safetext"
)

const (
	// planFile is the name of demoPlan's copy in the sandbox's directory.
	planFile = "plan.yaml"
	// clusterTimeout is several times what the cluster takes on two cores.
	clusterTimeout = 15 * time.Minute
)

//go:embed manifests/plan.yaml
var demoPlan []byte

var demoCluster = client.ObjectKey{Namespace: "default", Name: "demo"}

const clusterIsReady = `
Every Node is Ready. In another terminal, as root:

  %[1]s --kubeconfig %[2]s get nodes

Its LatheClusterPlan and Machines are in the management cluster:

  %[1]s --kubeconfig %[3]s get latheclusterplans,machines

Ctrl-C removes everything.
`

// buildCluster applies the demo's plan, shows its progress, and keeps the cluster until ctx ends.
func buildCluster(ctx context.Context, s *Sandbox, began time.Time) error {
	plan := &infrav1.LatheClusterPlan{}
	if err := yaml.UnmarshalStrict(demoPlan, plan); err != nil {
		return err
	}
	if err := s.Management.Client.Create(ctx, plan); err != nil {
		return fmt.Errorf("applying the plan: %w", err)
	}
	fmt.Printf("plan: %s\nlog: %s\nboot logs: %s\n\n", filepath.Join(s.dir, planFile), logFile(), s.Guests.LogDir())

	p := progress{reader: s.Management.Client, began: began, shown: map[string]string{}}
	err := wait.PollUntilContextTimeout(ctx, time.Second, clusterTimeout, true, p.show)
	if ctx.Err() != nil {
		return nil //nolint:nilerr // Ctrl-C is not a failure.
	}
	if err != nil {
		dir, saveErr := s.SaveLogs("cluster-logs")
		return errors.Join(fmt.Errorf("waiting for the cluster: %w; the logs are in %s", err, dir), saveErr)
	}
	workloadKubeconfig := filepath.Join(s.dir, kubeconfigFile(demoCluster))
	fmt.Printf(
		clusterIsReady,
		shellescape.Quote(s.Kubectl()),
		shellescape.Quote(workloadKubeconfig),
		shellescape.Quote(s.Kubeconfig),
	)
	<-ctx.Done()
	return nil
}

// progress prints a line for each change in a plan or one of its Machines.
type progress struct {
	reader client.Reader
	began  time.Time
	// shown has the last state that was printed for the plan and for each Machine.
	shown map[string]string
}

// show prints what has changed, and reports whether the plan and all its Nodes are ready.
func (p progress) show(ctx context.Context) (bool, error) {
	var plan infrav1.LatheClusterPlan
	if err := p.reader.Get(ctx, demoCluster, &plan); err != nil {
		return false, err
	}
	var machines clusterv1.MachineList
	if err := p.reader.List(ctx, &machines, client.MatchingLabels{clusterv1.ClusterNameLabel: demoCluster.Name}); err != nil {
		return false, err
	}
	for _, machine := range machines.Items {
		p.print("machine "+machine.Name, machineState(machine))
	}
	ready := meta.FindStatusCondition(plan.Status.Conditions, "Ready")
	if ready == nil {
		return false, nil
	}
	p.print("plan "+plan.Name, ready.Reason)
	notReady := func(machine clusterv1.Machine) bool { return !isNodeReady(machine) }
	return ready.Status == metav1.ConditionTrue && !slices.ContainsFunc(machines.Items, notReady), nil
}

func (p progress) print(subject, state string) {
	if p.shown[subject] != state {
		p.shown[subject] = state
		fmt.Printf("%4.0fs  %s: %s\n", time.Since(p.began).Seconds(), subject, safetext.Line(state))
	}
}

func machineState(machine clusterv1.Machine) string {
	switch {
	case isNodeReady(machine):
		return "Node is Ready"
	case machine.Status.NodeRef.IsDefined():
		return "Node has joined"
	case machine.Spec.ProviderID != "":
		return "VM is running"
	}
	// Cluster API mirrors the LatheMachine's message in this condition, so it says why a VM is stuck.
	infrastructure := meta.FindStatusCondition(machine.Status.Conditions, clusterv1.MachineInfrastructureReadyCondition)
	if infrastructure != nil && infrastructure.Status == metav1.ConditionFalse && infrastructure.Message != "" {
		return infrastructure.Message
	}
	return "waiting for its VM"
}

// isNodeReady reads the condition in which Cluster API mirrors the Node's own.
func isNodeReady(machine clusterv1.Machine) bool {
	return meta.IsStatusConditionTrue(machine.Status.Conditions, clusterv1.MachineNodeReadyCondition)
}
