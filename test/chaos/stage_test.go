package chaos

import (
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/cluster-api-lathe/lathe/internal/sim/capi"
	"github.com/cluster-api-lathe/lathe/internal/sim/kubevirt"
	"github.com/cluster-api-lathe/lathe/internal/testutil/guesttest"
	"github.com/cluster-api-lathe/lathe/test/internal/rig"
)

// stage is the Kubernetes cluster of one or more runs, each of which has a namespace of its own.
type stage struct {
	cluster    *kubevirt.Cluster
	management rig.Management
	guests     *capi.Guests
	importStage
	// collectsGarbage means that Kubernetes's garbage collector runs, without which plans and imports leave objects.
	collectsGarbage bool
	// kinds has all that a namespace can hold, but for events.
	kinds []schema.GroupVersionKind

	mu sync.Mutex
	// booted has the ids of the guests that have come up, by their host name.
	booted map[string]sets.Set[string]
}

func newStage(t *testing.T) *stage {
	s := &stage{guests: capi.NewGuests(), booted: map[string]sets.Set[string]{}}
	s.cluster = rig.KubeVirt(t, kubevirt.Options{BootTime: bootTime, OnBoot: s.onBoot})
	s.management = rig.Manage(t, s.cluster, s.guests, s.cluster.Kubeconfig, capi.Bootstrap, capi.ControlPlane)
	s.startForklift(t)
	s.kinds = s.namespacedKinds(t)
	// The garbage collector starts last, because it looks for new kinds only every 30 seconds.
	err := s.cluster.CollectGarbage(s.management.KubeconfigFile)
	s.collectsGarbage = err == nil
	if !s.collectsGarbage {
		require.Nil(t, results, "a result that is kept must cover plans and imports: %v", err)
		require.NoError(t, guesttest.LeaveOut("the chaos run's plans and imports", "kube-controller-manager on PATH or from micromamba"))
	}
	return s
}

// controllerFlags give the controller its own seed's objects.
func (r *run) controllerFlags() []string {
	return append([]string{"--namespace", r.name, "--call-timeout", "5s"}, r.importFlags...)
}

// onBoot notes a guest, and gives Nodes to the machines that Cluster API knows.
func (s *stage) onBoot(name, id string) {
	if strings.Contains(name, string(managed)) || strings.Contains(name, string(planned)) {
		s.guests.Booted(name, id)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.booted[name] = s.booted[name].Union(sets.New(id))
}

func (s *stage) guestsBooted(name string) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.booted[name].Len()
}

// guestsNamed returns the host name of each guest that has come up and whose name has a prefix.
func (s *stage) guestsNamed(prefix string) (names []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for name, ids := range s.booted {
		if strings.HasPrefix(name, prefix) {
			names = append(names, slices.Repeat([]string{name}, ids.Len())...)
		}
	}
	return names
}
