package kubevirt

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
	"github.com/cluster-api-lathe/lathe/server/internal/backend"
	"github.com/cluster-api-lathe/lathe/server/internal/workertest"
)

const onlyTheEndpoint = `{"status": {"interfaces": [{"name": "default", "ipAddress": "192.0.2.10", "ipAddresses": ["192.0.2.10"]}]}}`

func (l *lab) runBehindEndpoint(name string) {
	l.t.Helper()
	request := l.request(name, plainSpec)
	request.Cluster = l.Cluster("endpoint: {host: 192.0.2.10}")
	require.NoError(l.t, l.send(request))
	l.Await(name, backend.ReasonRunning)
}

func (l *lab) awaitIPs(name string, want ...string) {
	l.t.Helper()
	l.Until(name, "its own addresses", func(m *lathev1.Machine) bool { return slices.Equal(want, workertest.InternalIPs(m)) })
}

func TestTheVirtualIPIsNotTheMachinesAddress(t *testing.T) {
	l := newLab(t)
	l.runBehindEndpoint("a")
	l.patchInstance("a", `{"status": {"interfaces": [{"name": "default", "ipAddress": "192.0.2.10", "ipAddresses": ["192.0.2.10", "192.0.2.7"]}]}}`)
	l.awaitIPs("a", "192.0.2.7")
	assert.Equal(t, []string{"192.0.2.7"}, workertest.InternalIPs(l.another().Bootstrap("a", nil)))
}

func TestAnEndpointThatIsACardsOnlyAddressIsTheMachinesOwn(t *testing.T) {
	l := newLab(t)
	l.runBehindEndpoint("a")
	l.patchInstance("a", onlyTheEndpoint)
	l.awaitIPs("a", "192.0.2.10")
}
