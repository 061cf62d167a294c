package backoff

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"
	"k8s.io/apimachinery/pkg/types"
)

var (
	start  = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)
	object = types.NamespacedName{Namespace: "team", Name: "a"}
)

func TestTheDelayDoublesUpToTheLimitAndStartsAnewAfterASuccess(t *testing.T) {
	var history History[string, int]
	now := start
	attempt := func(err error) float64 {
		history.Record(object, "inputs", "create", Attempt[int]{Err: err, Ended: now})
		next := history.GetOrReset(object, "inputs")["create"].Next(3 * time.Second)
		delay := next.Sub(now)
		now = next
		return delay.Seconds()
	}
	refused := errors.New("refused")
	for _, want := range []float64{0.5, 0.5, 1, 2, 4, 8, 16, 32, 60, 60} {
		assert.Equal(t, want, attempt(refused))
	}
	assert.Equal(t, 3.0, attempt(nil))
	assert.Equal(t, 0.5, attempt(refused))
}

func TestAWorkersRetryDelayIsKept(t *testing.T) {
	refusal, err := status.New(codes.ResourceExhausted, "full").WithDetails(&errdetails.RetryInfo{RetryDelay: durationpb.New(time.Hour)})
	require.NoError(t, err)
	attempt := Attempt[int]{Err: refusal.Err(), Since: start, Ended: start}
	assert.Equal(t, start.Add(time.Hour), attempt.Next(0))
}

func TestOtherInputsAreTriedAtOnce(t *testing.T) {
	var history History[string, int]
	history.Record(object, "old", "create", Attempt[int]{Err: errors.New("refused"), Ended: start})
	assert.Zero(t, history.GetOrReset(object, "new")["create"].Next(time.Second))
	assert.Empty(t, history.GetOrReset(object, "old"), "going back to the old inputs does not bring their answers back")
}
