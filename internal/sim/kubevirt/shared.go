package kubevirt

import (
	"fmt"
	"os"
	"sync"
	"time"
)

// Shared is a cluster that the tests of one package share, since a control plane takes seconds to start.
type Shared struct {
	once    sync.Once
	cluster *Cluster
	err     error
}

// Get starts the cluster on first use.
func (s *Shared) Get() (*Cluster, error) {
	s.once.Do(func() { s.cluster, s.err = Start(Options{BootTime: 20 * time.Millisecond}) })
	return s.cluster, s.err
}

// Close stops the cluster, if it was started.
func (s *Shared) Close() {
	if s.cluster == nil {
		return
	}
	if err := s.cluster.Close(); err != nil {
		fmt.Fprintln(os.Stderr, "stopping the shared cluster:", err)
	}
}
