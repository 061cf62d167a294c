package remediation

import (
	"context"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/workqueue"
	controlplanev1 "sigs.k8s.io/cluster-api/api/controlplane/kubeadm/v1beta2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/controller/internal/objects"
)

// A KubeadmControlPlane looks at a Node when its Machine changes, as it does when the Node turns Ready. But the Node
// keeps its unreachable taint for some seconds more, so the pods' conditions stay Unknown until the next resync. For
// those ten minutes the cured Machine would not be Ready, and no other could be rebooted. So the Machine is touched
// until the control plane has seen its pods.

const (
	// promptAnnotation has the time at which a control plane was last prompted to look at a cured Machine.
	promptAnnotation = "lathe.cluster.x-k8s.io/health-lookup"
	promptInterval   = 10 * time.Second
	// promptPeriod is how long after the cure the prompts end.
	promptPeriod = 5 * time.Minute
)

// cureReconciler reconciles the Machine of a request that has been deleted.
type cureReconciler struct{ env objects.Env }

func addCureController(mgr manager.Manager, env objects.Env) error {
	// Cluster API deletes the request first, and only then says that the Machine has passed its check.
	afterDeletion := handler.Funcs{
		DeleteFunc: func(_ context.Context, deleted event.DeleteEvent, queue workqueue.TypedRateLimitingInterface[reconcile.Request]) {
			queue.AddAfter(reconcile.Request{NamespacedName: client.ObjectKeyFromObject(deleted.Object)}, promptInterval)
		},
	}
	return builder.ControllerManagedBy(mgr).Named("latheremediation-cure").
		Watches(&infrav1.LatheRemediation{}, afterDeletion).
		Complete(cureReconciler{env: env})
}

func (r cureReconciler) Reconcile(ctx context.Context, key reconcile.Request) (reconcile.Result, error) {
	machine, err := objects.Find[clusterv1.Machine](ctx, r.env.APIReader, key.Namespace, key.Name)
	if err != nil || machine == nil || !r.env.MatchesWatchFilter(machine) {
		return reconcile.Result{}, err
	}
	cluster, err := objects.Find[clusterv1.Cluster](ctx, r.env.Client, key.Namespace, machine.Spec.ClusterName)
	if err != nil {
		return reconcile.Result{}, fmt.Errorf("reading the Cluster: %w", err)
	}
	now := r.env.Clock.Now()
	if objects.Paused(machine, cluster) || !needsPrompt(machine, now) {
		return reconcile.Result{}, nil
	}

	touched := machine.DeepCopy()
	metav1.SetMetaDataAnnotation(&touched.ObjectMeta, promptAnnotation, now.UTC().Format(time.RFC3339))
	err = r.env.Client.Patch(ctx, touched, client.MergeFrom(machine))
	objects.LogAction(ctx, "PromptControlPlane", err)
	return reconcile.Result{RequeueAfter: promptInterval}, nil
}

// needsPrompt is true of a cured Machine whose control plane has not seen its pods again.
func needsPrompt(machine *clusterv1.Machine, now time.Time) bool {
	conditions := machine.Status.Conditions
	pod := meta.FindStatusCondition(conditions, controlplanev1.KubeadmControlPlaneMachineAPIServerPodHealthyCondition)
	if !util.IsControlPlaneMachine(machine) || machine.DeletionTimestamp != nil || pod == nil || pod.Status != metav1.ConditionUnknown {
		return false
	}
	check := meta.FindStatusCondition(conditions, clusterv1.MachineHealthCheckSucceededCondition)
	return check != nil && check.Status == metav1.ConditionTrue && now.Before(check.LastTransitionTime.Add(promptPeriod))
}
