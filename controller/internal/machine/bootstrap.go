package machine

import (
	"cmp"
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/cluster-api-lathe/lathe/controller/internal/condition"
	"github.com/cluster-api-lathe/lathe/controller/internal/objects"
	"github.com/cluster-api-lathe/lathe/controller/internal/workers"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

const (
	// stepDelay leaves a step to the worker that is already taking it. The controller's call is the safety net.
	stepDelay = 3 * time.Second
	// dataPoll is for a bootstrap Secret that is named and missing. Those are not watched.
	dataPoll = 5 * time.Second
)

// formats maps the bootstrap Secret's to the worker's. Any other is delivered unread.
var formats = map[string]string{"": "", "cloud-config": "CloudConfig", "ignition": "Ignition"}

// bootstrap calls Bootstrap when there is news for the worker, or a step that nobody is taking.
func (p *pass) bootstrap(ctx context.Context) (err error) {
	status, m := p.report.GetBootstrap(), p.memory
	lacksData := status.GetState() == lathev1.BootstrapState_BOOTSTRAP_STATE_WAITING
	joined := (hasJoined(p.machine) || m.node != "") && !status.GetConfirmed() && p.report.GetState() == lathev1.MachineState_MACHINE_STATE_RUNNING
	joined = joined && !p.defersConfirmation()
	noData := p.awaitData()
	if lacksData && noData.IsSet() {
		p.bootstrapped = noData
		if p.report.GetState() == lathev1.MachineState_MACHINE_STATE_HELD {
			return nil
		}
	}
	news := lacksData && !noData.IsSet() && !m.sentData || joined && !m.confirmed
	if !news && !joined && p.report.GetNext().GetCall() != lathev1.Call_CALL_BOOTSTRAP {
		return nil
	}
	failure := condition.FromError(p.session.Err)
	if p.hinder(failure); failure.IsSet() && p.bootstrapped.IsTrue() {
		p.bootstrapped.Message += "; the last Bootstrap failed: " + failure.Message
	}
	if !p.ready() || !news && p.Wait(time.Until(p.nextBootstrap())) {
		return nil
	}
	request := &lathev1.BootstrapMachineRequest{NodeJoined: joined}
	if lacksData {
		request.Bootstrap, noData, err = p.readData(ctx)
		if p.bootstrapped = cmp.Or(noData, p.bootstrapped); noData.IsSet() && news {
			return nil
		}
	} else if p.Object.Spec.SSHCheck != nil && !joined {
		request.Bootstrap = &lathev1.BootstrapData{}
		request.Bootstrap.Check, err = p.check(ctx)
	}
	if err == nil {
		p.sendBootstrap(request)
	}
	return err
}

// nextBootstrap keeps to the worker's pace for a check, whose result no event would bring.
func (p *pass) nextBootstrap() time.Time {
	first := max(stepDelay, p.report.GetNext().GetAfter().AsDuration())
	if p.report.GetBootstrap().GetReason() == "CHECKING" {
		return p.nextTry(first, first)
	}
	return p.nextTry(first, time.Minute)
}

func (p *pass) sendBootstrap(request *lathev1.BootstrapMachineRequest) {
	binding, m := p.Object.Spec.Binding, p.memory
	request.Ref, request.InlineSite, request.Handle = p.view.Ref(binding), p.view.Inline, binding.Handle
	m.repeats++
	withData, joined, record := request.GetBootstrap().GetContent() != nil, request.GetNodeJoined(), recorder[*lathev1.BootstrapMachineResponse](p.session, m)
	workers.Call(p.session, p.view.Client.Machines.Bootstrap, request, func(answer *lathev1.BootstrapMachineResponse, err error) {
		record(answer, err)
		if err == nil {
			m.sentData, m.confirmed = m.sentData || withData, m.confirmed || joined
		}
	})
}

// awaitData says why the Machine names no bootstrap Secret, if it does not.
func (p *pass) awaitData() condition.Condition {
	switch {
	case ptr.Deref(p.machine.Spec.Bootstrap.DataSecretName, "") != "":
		return condition.Condition{}
	case !isControlPlane(p.machine) && !objects.HasControlPlane(p.cluster):
		return condition.WaitingForControlPlane.Waiting("waiting for the control plane of Cluster %s to be initialised", p.cluster.Name)
	}
	return condition.WaitingForBootstrapData.Waiting("waiting for the bootstrap provider to make the data of Machine %s", p.machine.Name)
}

// readData returns the bootstrap data with its check, or else why there is none.
func (p *pass) readData(ctx context.Context) (data *lathev1.BootstrapData, none condition.Condition, err error) {
	if none = p.awaitData(); none.IsSet() {
		return nil, none, nil
	}
	name := *p.machine.Spec.Bootstrap.DataSecretName
	secret, err := objects.Find[corev1.Secret](ctx, p.Live, p.Object.Namespace, name)
	switch {
	case err != nil:
		return nil, none, err
	case secret == nil || len(secret.Data["value"]) == 0:
		p.Wait(dataPoll)
		return nil, condition.WaitingForBootstrapData.Waiting("waiting for Secret %s to exist with the key value", name), nil
	}
	format, known := formats[string(secret.Data["format"])]
	if !known {
		format = "Opaque"
	}
	data = &lathev1.BootstrapData{Content: &lathev1.BootstrapData_Data{Data: secret.Data["value"]}, Format: format}
	data.Check, err = p.check(ctx)
	return data, none, err
}
