package chaos

import (
	"strings"
	"sync"
	"testing"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/cluster-api-lathe/lathe/internal/sim/capi"
	"github.com/cluster-api-lathe/lathe/internal/sim/kubevirt"
	"github.com/cluster-api-lathe/lathe/test/internal/rig"
)

// stage is what all seeds share, each in a namespace of its own.
type stage struct {
	cluster    *kubevirt.Cluster
	management rig.Management
	guests     *capi.Guests

	mu sync.Mutex
	// booted has the ids of the guests that have come up, by their host name.
	booted map[string]sets.Set[string]
}

func newStage(t *testing.T) *stage {
	s := &stage{guests: capi.NewGuests(), booted: map[string]sets.Set[string]{}}
	s.cluster = rig.KubeVirt(t, kubevirt.Options{BootTime: bootTime, OnBoot: s.onBoot})
	s.management = rig.Manage(t, s.cluster, s.guests, s.cluster.Kubeconfig)
	return s
}

// controllerFlags give the controller its own seed's objects.
func (r *run) controllerFlags() []string {
	return []string{"--namespace", r.name, "--call-timeout", "5s", "--imports=false"}
}

// onBoot notes a guest, and gives Nodes to the machines that Cluster API knows.
func (s *stage) onBoot(name, id string) {
	if strings.Contains(name, string(managed)) {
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
