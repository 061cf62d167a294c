package workers

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

func hang(ctx context.Context) (string, error) {
	<-ctx.Done()
	return "", ctx.Err()
}

func TestACallThatTimesOutIsAFailure(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		woken := make(chan Urgency)
		session := (&Hub{ctx: t.Context()}).NewSession(func(urgency Urgency) { woken <- urgency })
		Go(session, time.Minute, hang, func(string, error) {})
		<-woken
		session.Collect()
		assert.ErrorIs(t, session.Err, context.DeadlineExceeded)
	})
}

func TestACallThatShutdownCutsShortIsNoFailure(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, shutDown := context.WithCancel(t.Context())
		session := (&Hub{ctx: ctx}).NewSession(func(Urgency) {})
		Go(session, time.Minute, hang, func(string, error) {})
		shutDown()
		synctest.Wait()
		session.Collect()
		assert.NoError(t, session.Err)
		assert.True(t, session.Busy(), "no other call may start, since this one's effect is unknown")
	})
}
