package template

import (
	"cmp"
	"errors"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/controller/internal/backoff"
	"github.com/cluster-api-lathe/lathe/controller/internal/condition"
	"github.com/cluster-api-lathe/lathe/internal/target"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

// gpuResource is the name under which the cluster autoscaler counts GPUs.
const gpuResource = "nvidia.com/gpu"

// decision is what a reconcile does. The zero value does nothing.
type decision struct {
	valid condition.Condition
	// capacity is nil unless the site has told the machine's size.
	capacity corev1.ResourceList
	nodeInfo infrav1.NodeInfo

	// validate asks the site now, and requeueAt is when to do so otherwise.
	validate  bool
	requeueAt time.Time
	// err is for controller-runtime to log and retry.
	err error
}

func decide(o observed) decision {
	if o.paused {
		return decision{}
	}
	if o.blocked != nil {
		d := decision{valid: condition.FromError(o.blocked).AsUnknown()}
		if _, isExpected := errors.AsType[condition.BlockedError](o.blocked); !isExpected {
			d.err = o.blocked
		}
		return d
	}

	// What the site has said stands through an outage.
	response := o.last.Answer.response
	d := decision{valid: cmp.Or(validCondition(o), condition.FromError(o.last.Err).AsUnknown(), o.site.Outage)}
	if sizes := response.GetCapacities(); len(sizes) > 0 {
		d.capacity = resourceList(sizes[0])
		d.nodeInfo = infrav1.NodeInfo{Architecture: sizes[0].GetArchitecture(), OperatingSystem: "linux"}
	}

	switch {
	case d.valid.IsTrue():
	case o.now.Before(nextCall(o)):
		d.requeueAt = nextCall(o)
	default:
		// An unhealthy site is asked too, since refused credentials are a finding. Without a client, the stream
		// brings another reconcile once it has one.
		d.validate = o.site.Client != nil
	}
	return d
}

// needsAnswer is false of a valid template, and of an invalid one until it is time to ask again.
func needsAnswer(o observed) bool {
	if !o.last.Succeeded() {
		return true
	}
	return !validCondition(o).IsTrue() && !o.now.Before(nextCall(o))
}

// nextCall returns when to ask about a template that is not known to be valid.
func nextCall(o observed) time.Time {
	if o.last.Succeeded() {
		// What an invalid template lacks may appear at its site, unseen by any watch.
		return backoff.Long.Next(o.last.Since, o.last.Ended)
	}
	if o.last.Started.Before(o.site.LiveSince) {
		// The site has recovered since the call failed.
		return time.Time{}
	}
	return o.last.Next(0)
}

// validCondition sums up the errors that a site found, and is unset until it has answered. The LatheCluster reports
// its own.
func validCondition(o observed) condition.Condition {
	response := o.last.Answer.response
	if response == nil {
		return condition.Condition{}
	}
	names := target.Names(o.template.Spec.Template.Spec.Blocks)
	names.Paths["machines[0]"] = "spec.template"
	var mistakes []string
	for _, finding := range response.GetFindings() {
		if finding.GetSeverity() != lathev1.Severity_SEVERITY_ERROR || strings.HasPrefix(finding.GetField(), "cluster") {
			continue
		}
		named := names.Finding(finding)
		mistakes = append(mistakes, named.GetField()+": "+named.GetMessage())
	}
	if len(mistakes) > 0 {
		return condition.InvalidSpec.Trouble("%s", strings.Join(mistakes, "; "))
	}
	return condition.Valid.Good("the site found no mistake")
}

func resourceList(size *lathev1.Capacity) corev1.ResourceList {
	list := corev1.ResourceList{
		corev1.ResourceCPU:    *resource.NewQuantity(int64(size.GetCpus()), resource.DecimalSI),
		corev1.ResourceMemory: *resource.NewQuantity(int64(size.GetMemoryMib())<<20, resource.BinarySI),
		gpuResource:           *resource.NewQuantity(int64(size.GetGpus()), resource.DecimalSI),
	}
	for name, amount := range list {
		if amount.IsZero() {
			delete(list, name)
		}
	}
	return list
}
