package operator

import (
	"cmp"
	"context"
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/client-go/tools/events"
	clocktesting "k8s.io/utils/clock/testing"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

// brokenAPI fails every read: with the context's error, as a real client does, or else as a server that is down.
type brokenAPI struct{ client.Reader }

func (brokenAPI) Get(ctx context.Context, _ client.ObjectKey, _ client.Object, _ ...client.GetOption) error {
	return cmp.Or(ctx.Err(), errors.New("connection refused"))
}

func TestAFailureIsAnEventUnlessTheOperatorIsStopping(t *testing.T) {
	embedded, err := readManifests(usual)
	require.NoError(t, err)
	recorder := events.NewFakeRecorder(1)
	broken := operator{Options: usual, live: brokenAPI{}, events: recorder, clock: clocktesting.NewFakePassiveClock(start), manifests: embedded}
	first := embedded.objects[0]
	for name, test := range map[string]struct {
		reconciler reconcile.Reconciler
		request    reconcile.Request
		reason     string
	}{
		"a shipped object": {repairer{operator: broken}, requestFor(first.GetKind(), first.GetName()), "RepairFailed"},
		"a renamed role":   {repairer{operator: broken}, requestFor("ClusterRole", "lathe-controller"), "RepairFailed"},
		"the certificates": {issuer{operator: broken}, certificatesRequest, "CertificatesFailed"},
	} {
		t.Run(name, func(t *testing.T) {
			ctx, stop := context.WithCancel(t.Context())
			defer stop()
			_, err := test.reconciler.Reconcile(ctx, test.request)
			require.ErrorContains(t, err, "connection refused")
			require.Len(t, recorder.Events, 1)
			assert.Contains(t, <-recorder.Events, "Warning "+test.reason)

			stop()
			_, err = test.reconciler.Reconcile(ctx, test.request)
			require.ErrorIs(t, err, context.Canceled)
			for range len(recorder.Events) {
				t.Errorf("stopping made the event %q", <-recorder.Events)
			}
		})
	}
}
