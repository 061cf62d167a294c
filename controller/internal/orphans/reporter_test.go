package orphans

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/events"
	clocktesting "k8s.io/utils/clock/testing"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/controller/internal/objects"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

const grace = time.Minute

// scene is a stream with one machine, and a Cluster whose owner id that has.
type scene struct {
	vm      *lathev1.Machine
	cluster *clusterv1.Cluster
	// cached objects are in the API server too. uncached ones are only there.
	cached, uncached []client.Object
	watchFilter      string
}

func newScene() *scene {
	return &scene{
		vm:      &lathev1.Machine{Ref: &lathev1.Ref{Tenant: "team", Owner: "prod/uid", Name: "a"}, ProviderId: "vsphere://1"},
		cluster: &clusterv1.Cluster{ObjectMeta: metav1.ObjectMeta{Namespace: "team", Name: "prod", UID: "uid"}},
	}
}

// latheMachine has the scene's machine, until a change says otherwise.
func latheMachine(change func(*infrav1.LatheMachine)) *infrav1.LatheMachine {
	object := &infrav1.LatheMachine{ObjectMeta: metav1.ObjectMeta{Namespace: "team", Name: "a"}}
	object.Spec.ProviderID = "vsphere://1"
	object.Spec.Binding = &infrav1.Binding{Name: "a", Owner: "prod/uid"}
	change(object)
	return object
}

func withLatheMachine(change func(*infrav1.LatheMachine)) func(*scene) {
	return func(s *scene) { s.cached = append(s.cached, latheMachine(change)) }
}

func unchanged(*infrav1.LatheMachine) {}

type countingReader struct {
	client.Reader
	lists int
}

func (r *countingReader) List(ctx context.Context, list client.ObjectList, options ...client.ListOption) error {
	r.lists++
	return r.Reader.List(ctx, list, options...)
}

type bench struct {
	*reporter
	t        *testing.T
	clock    *clocktesting.FakeClock
	recorder *events.FakeRecorder
	live     *countingReader
}

func (s *scene) start(t *testing.T) *bench {
	scheme := runtime.NewScheme()
	require.NoError(t, clusterv1.AddToScheme(scheme))
	require.NoError(t, infrav1.AddToScheme(scheme))
	store := func() *fake.ClientBuilder {
		return fake.NewClientBuilder().WithScheme(scheme).WithObjects(s.cluster).WithObjects(s.cached...)
	}
	b := &bench{
		t:        t,
		clock:    clocktesting.NewFakeClock(time.Now()),
		recorder: events.NewFakeRecorder(100),
		live:     &countingReader{Reader: store().WithObjects(s.uncached...).Build()},
	}
	env := objects.Env{Client: store().Build(), APIReader: b.live, Events: b.recorder, Clock: b.clock, WatchFilter: s.watchFilter}
	b.reporter = newReporter(env, grace)
	return b
}

// scanFor lets some time pass, during which the streams show the given machines.
func (b *bench) scanFor(duration time.Duration, machines ...*lathev1.Machine) {
	for range duration / scanInterval {
		require.NoError(b.t, b.scan(b.t.Context(), machines))
		b.clock.Step(scanInterval)
	}
}

func (b *bench) counted() int {
	return b.collector.counts[client.ObjectKey{Namespace: "team", Name: "prod"}]
}

func TestWhatIsReported(t *testing.T) {
	for name, change := range map[string]func(*scene){
		"no LatheMachine":                   func(*scene) {},
		"a LatheMachine of an earlier VM":   withLatheMachine(func(m *infrav1.LatheMachine) { m.Spec.ProviderID = "vsphere://0" }),
		"a LatheMachine whose VM vanished":  withLatheMachine(func(m *infrav1.LatheMachine) { m.Status.Failure = &infrav1.Failure{Reason: "Vanished"} }),
		"a LatheMachine of another cluster": withLatheMachine(func(m *infrav1.LatheMachine) { m.Spec.Binding.Owner = "test/uid" }),
		"a LatheMachine with another spec": withLatheMachine(func(m *infrav1.LatheMachine) {
			m.Spec.ProviderID = ""
			m.Status.Conditions = []metav1.Condition{{Type: infrav1.ReadyCondition, Reason: "SpecMismatch"}}
		}),
		"a Cluster that has been moved here": func(s *scene) {
			s.cluster.UID = "new"
			s.cached = append(s.cached, latheMachine(func(m *infrav1.LatheMachine) {
				m.Labels = map[string]string{clusterv1.ClusterNameLabel: "prod"}
				m.Spec.Binding.Name = "b"
			}))
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene()
			change(s)
			b := s.start(t)
			// Two streams show the machine.
			b.scanFor(2*grace, s.vm, s.vm)
			require.Len(t, b.recorder.Events, 1)
			assert.Regexp(t, "^Warning OrphanedMachine .*'lathe machine orphans adopt team/a'.*'lathe machine orphans delete team/a'", <-b.recorder.Events)
			assert.Equal(t, 1, b.counted())
		})
	}
}

func TestWhatIsNotReportedCostsNoRequest(t *testing.T) {
	for name, change := range map[string]func(*scene){
		"a machine with its LatheMachine": withLatheMachine(unchanged),
		"a machine that is being built":   withLatheMachine(func(m *infrav1.LatheMachine) { m.Spec.ProviderID = "" }),
		"a machine that has failed":       withLatheMachine(func(m *infrav1.LatheMachine) { m.Status.Failure = &infrav1.Failure{Reason: "Ended"} }),
		"a LatheMachine without binding":  withLatheMachine(func(m *infrav1.LatheMachine) { m.Spec = infrav1.LatheMachineSpec{} }),
		"a move or an adoption":           func(s *scene) { s.cluster.Spec.Paused = new(true) },
		"a machine made by hand":          func(s *scene) { s.vm.Ref.Owner = "my-program" },
		"another management cluster's":    func(s *scene) { s.vm.Ref.Owner = "prod/another-uid" },
		"another namespace's":             func(s *scene) { s.vm.Ref.Tenant = "other" },
		"another controller's":            func(s *scene) { s.watchFilter = "blue" },
		"a name that a shell acts on":     func(s *scene) { s.vm.Ref.Name = "a;b" },
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene()
			change(s)
			b := s.start(t)
			b.scanFor(2*grace, s.vm)
			assert.Empty(t, b.recorder.Events)
			assert.Zero(t, b.counted())
			assert.Zero(t, b.live.lists)
		})
	}
}

func TestALaggingCacheIsNotBelieved(t *testing.T) {
	s := newScene()
	s.uncached = []client.Object{latheMachine(unchanged)}
	b := s.start(t)
	b.scanFor(3*grace, s.vm)
	assert.Empty(t, b.recorder.Events)
	assert.Zero(t, b.counted())
}

func TestALaggingStreamIsNotBelieved(t *testing.T) {
	s := newScene()
	b := s.start(t)
	b.scanFor(grace, s.vm)
	b.scanFor(2 * grace)
	assert.Empty(t, b.recorder.Events)
}

func TestAReportLastsAsLongAsItsOrphan(t *testing.T) {
	s := newScene()
	b := s.start(t)
	b.scanFor(2*grace, s.vm)
	lists := b.live.lists

	b.scanFor(grace / 2)
	assert.Equal(t, 1, b.counted(), "the stream is broken for a moment")
	b.scanFor(grace, s.vm)
	assert.Len(t, b.recorder.Events, 1)
	assert.Equal(t, lists, b.live.lists)

	b.scanFor(repeatInterval, s.vm)
	assert.Len(t, b.recorder.Events, 2)
	b.scanFor(2 * grace)
	assert.Zero(t, b.counted())
}

func TestAControlPlaneMachineIsReportedWithAWarning(t *testing.T) {
	s := newScene()
	s.vm.Role = "ControlPlane"
	b := s.start(t)
	b.scanFor(2*grace, s.vm)
	require.Len(t, b.recorder.Events, 1)
	assert.Regexp(t, "live etcd member.*--allow-control-plane", <-b.recorder.Events)
}
