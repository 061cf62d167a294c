package machine

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"google.golang.org/protobuf/types/known/timestamppb"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

func createdAt(at time.Time) func(*lathev1.Machine) {
	return func(report *lathev1.Machine) { report.CreatedAt = timestamppb.New(at) }
}

func TestADeletionWithoutAHandleLeavesALaterVM(t *testing.T) {
	younger := createdAt(now.Add(time.Minute))
	unanswered := func(o *observed) { o.object.Spec.Binding.NotAfter = metav1.NewTime(now.Add(time.Minute)) }
	runCases(t, []decideCase{
		{"made after the deletion", given(bound, deleted, event(vm(stateRunning, "RUNNING", younger))), "", "RemoveFinalizer"},
		{"made before it", given(bound, deleted, event(vm(stateRunning, "RUNNING", createdAt(now)))), "False Deleting", "Delete"},
		{"made by its own late Create", given(bound, unanswered, deleted, event(vm(stateRunning, "RUNNING", younger))), "False Deleting", "Delete"},
		{"left by a refused Create", given(bound, deleted, event(vm(stateProvisioning, "STARTING", younger))), "False Deleting", "Delete"},
		{"not known during an outage", given(bound, deleted, outage), "Unknown SiteUnreachable", ""},
	})
}

func TestAProviderIDThatIsOnlyTheNameDoesNotVouchForAVM(t *testing.T) {
	const id = "kubevirt://a"
	running := vm(stateRunning, "RUNNING", providerID(id), bootstrapAt("SUCCEEDED", "CONFIRMED"), createdAt(now.Add(-time.Hour)))
	onKubeVirt := func(o *observed) {
		up(o)
		o.object.Spec.ProviderID = id
		event(running)(o)
	}
	sameHandle := func(o *observed) { o.site.Report.Handle = o.handle() }
	runCases(t, []decideCase{
		{"the stream has the saved handle", given(onKubeVirt, sameHandle), "True Ready", ""},
		{"it has another", given(onKubeVirt), "True Ready", "Get"},
		{"the saved one names the VM too", given(onKubeVirt, answered(getVM, running)), "True Ready", ""},
		{"the saved one's VM is gone", given(onKubeVirt, refused(getVM, "MACHINE_NOT_FOUND", "TROUBLE")), "False Vanished", "MarkForRemediation"},
		{"Get fails", given(onKubeVirt, refused(getVM, "QUEUE_FULL", "PROGRESS")), "True Ready", "Get in 500ms"},
	})
}

func TestAVMThatADeletionLeavesIsAnnounced(t *testing.T) {
	d := decide(observeWith(bound, deleted, event(vm(stateRunning, "RUNNING", createdAt(now.Add(time.Second))))))
	assert.True(t, d.event.Warning)
	assert.Contains(t, d.event.Message, "lathe machine orphans")
}
