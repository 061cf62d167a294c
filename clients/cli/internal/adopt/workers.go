package adopt

import (
	"context"
	"errors"
	"fmt"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"

	"github.com/cluster-api-lathe/lathe/clients"
	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/internal/target"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

const (
	controlPlaneRole = "ControlPlane"

	maxTries = 4
	// A call is not repeated if the worker asks for a longer delay than maxRetryDelay.
	minRetryDelay = 300 * time.Millisecond
	maxRetryDelay = 10 * time.Second
)

// WorkerError is a call to a worker that has failed.
type WorkerError struct {
	// Cause is the gRPC error. It is not wrapped, so that the messages around it are not taken for the worker's.
	Cause error
	text  string
}

func (e *WorkerError) Error() string { return e.text }

func hasReason(err error, reason lathev1.ErrorReason) bool {
	failed, isFromWorker := errors.AsType[*WorkerError](err)
	return isFromWorker && clients.Reason(failed.Cause) == reason
}

// call makes an RPC, and repeats it a few times if the error is transient.
func call[Request, Response any](
	ctx context.Context, r *run, rpc func(context.Context, Request, ...grpc.CallOption) (*Response, error), request Request,
) (*Response, error) {
	for try := 1; ; try++ {
		if err := r.checkMayWrite(ctx); err != nil {
			return nil, err
		}
		response, err := rpc(ctx, request)
		if err == nil {
			return response, nil
		}
		delay := clients.RetryDelay(err)
		isTransient := delay > 0 || status.Code(err) == codes.Unavailable
		if !isTransient || delay > maxRetryDelay || try == maxTries {
			return nil, &WorkerError{Cause: err, text: r.FormatError(err)}
		}
		sleep(ctx, max(delay, minRetryDelay))
	}
}

// resolve returns what the controller puts in its calls for a site and scope.
func (r *run) resolve(ctx context.Context, j *journal, site infrav1.Site, scope string) (target.Target, error) {
	where := target.Target{Site: site.Name, Tenant: r.Namespace, Scope: scope}
	if site.SecretName == "" {
		return where, nil
	}
	var secret corev1.Secret
	err := r.Kubernetes.Get(ctx, r.key(site.SecretName), &secret)
	if err != nil {
		return where, err
	}
	where.Inline, where.Backend, err = target.Inline(site, j.provider().backend(), secret.Data)
	if err != nil {
		return where, fmt.Errorf("its Secret %s: %w", site.SecretName, err)
	}
	return where, nil
}

// clusterSpecAt returns the cluster's spec if it applies to machines at a site and scope, and otherwise nil.
func (j *journal) clusterSpecAt(site infrav1.Site, scope string) (*lathev1.ClusterSpec, error) {
	cluster := j.Cluster.Spec
	if scope != cluster.Scope || !equality.Semantic.DeepEqual(site, cluster.Site) {
		return nil, nil
	}
	return target.ClusterSpec(cluster)
}

// callAdopt sends the spec and the cluster that the controller would send with a Create. The site is the binding's.
func (r *run) callAdopt(
	ctx context.Context, j *journal, m *adoptedMachine, binding *infrav1.Binding, validateOnly bool,
) (*lathev1.AdoptMachineResponse, error) {
	where, err := r.resolve(ctx, j, binding.Site, binding.Scope)
	if err != nil {
		return nil, err
	}
	spec, err := target.MachineSpec(m.Object.Spec)
	if err != nil {
		return nil, err
	}
	spec.FailureDomain = m.FailureDomain
	if m.ControlPlane {
		spec.Role = controlPlaneRole
	}
	cluster := &lathev1.ClusterInfo{Name: j.Cluster.Spec.Binding.Name, InfrastructureKind: kindOf(j.Cluster)}
	cluster.Spec, err = j.clusterSpecAt(j.placeOf(m.Object.Spec))
	if err != nil {
		return nil, err
	}
	if cluster.Spec != nil {
		cluster.WorkerGroup = m.WorkerGroup
	}
	return call(ctx, r, r.Workers.Machines.Adopt, &lathev1.AdoptMachineRequest{
		Ref:          where.Ref(binding),
		InlineSite:   where.Inline,
		Handle:       binding.Handle,
		ProviderId:   m.Object.Spec.ProviderID,
		Spec:         spec,
		Cluster:      cluster,
		ValidateOnly: validateOnly,
	})
}

// bindingOf returns the binding of the machine's LatheMachine, whose site the user may have changed, or else the journal's.
func (r *run) bindingOf(ctx context.Context, m *adoptedMachine) (*infrav1.Binding, error) {
	live, err := getLive(ctx, r, m.Object)
	if ignoreAbsent(err) != nil {
		return nil, err
	}
	if live.Labels[adoptedLabel] == r.Cluster && live.Spec.Binding != nil {
		return live.Spec.Binding, nil
	}
	return m.Object.Spec.Binding, nil
}

func (r *run) release(ctx context.Context, j *journal, m *adoptedMachine) error {
	binding, err := r.bindingOf(ctx, m)
	if err != nil {
		return err
	}
	where, err := r.resolve(ctx, j, binding.Site, binding.Scope)
	if err != nil {
		return err
	}
	request := &lathev1.ReleaseMachineRequest{Ref: where.Ref(binding), InlineSite: where.Inline, Handle: binding.Handle}
	_, err = call(ctx, r, r.Workers.Machines.Release, request)
	// Someone else has marked the machine, so Adopt did not.
	if hasReason(err, lathev1.ErrorReason_ERROR_REASON_NOT_OWNED) {
		r.printf("  Machine %s has another owner's marks, which stay", m.Machine)
		return nil
	}
	return err
}

// releaseMachines releases every machine, since a killed Adopt may have marked one that has no LatheMachine.
func (r *run) releaseMachines(ctx context.Context, j *journal) error {
	for _, m := range j.Machines {
		if err := r.release(ctx, j, m); err != nil {
			return fmt.Errorf("the VM of Machine %s: %w", m.Machine, err)
		}
	}
	return nil
}
