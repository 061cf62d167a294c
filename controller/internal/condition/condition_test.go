package condition

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

func describe(c Condition) string {
	if c.Warning {
		return fmt.Sprintf("%s %s warning", c.Status, c.Reason)
	}
	return fmt.Sprintf("%s %s", c.Status, c.Reason)
}

func TestTheWorkersSeverityDecidesForAnyReason(t *testing.T) {
	const (
		running = lathev1.MachineState_MACHINE_STATE_RUNNING
		held    = lathev1.MachineState_MACHINE_STATE_HELD
		stopped = lathev1.MachineState_MACHINE_STATE_STOPPED
		failed  = lathev1.MachineState_MACHINE_STATE_FAILED
	)
	for _, test := range []struct {
		state    lathev1.MachineState
		severity lathev1.ReasonSeverity
		want     string
	}{
		{running, severityProgress, "True NewReason"},
		{held, severityProgress, "False NewReason"},
		{running, severityTrouble, "False NewReason warning"},
		{failed, severityExternal, "False NewReason warning"},
		{stopped, severityUnknown, "Unknown NewReason warning"},
		{running, 99, "Unknown NewReason warning"},
		// A worker of an earlier release.
		{running, severityUnspecified, "True NewReason"},
		{held, severityUnspecified, "False NewReason"},
		{stopped, severityUnspecified, "Unknown NewReason warning"},
		{failed, severityUnspecified, "False NewReason warning"},
		{99, severityUnspecified, "Unknown NewReason warning"},
	} {
		got := FromMachine(&lathev1.Machine{State: test.state, Severity: test.severity, Reason: "NEW_REASON"})
		assert.Equal(t, test.want, describe(got), "%s, %s", test.state, test.severity)
	}
}

func TestErrors(t *testing.T) {
	refusal := func(severity string) error {
		info := &errdetails.ErrorInfo{Domain: "lathe.cluster.x-k8s.io", Reason: "NEW_REASON", Metadata: map[string]string{"severity": severity}}
		failure, err := status.New(codes.FailedPrecondition, "no").WithDetails(info)
		require.NoError(t, err)
		return failure.Err()
	}
	for _, test := range []struct {
		err           error
		want          string
		mayTakeEffect bool
	}{
		{nil, " ", false},
		{refusal("PROGRESS"), "False NewReason", false},
		{refusal("TROUBLE"), "False NewReason warning", false},
		{refusal("UNKNOWN"), "Unknown NewReason warning", true},
		{refusal(""), "Unknown NewReason warning", true},
		{status.FromContextError(context.DeadlineExceeded).Err(), "Unknown TimedOut warning", true},
		{status.Error(codes.Unavailable, strings.Repeat("é", 5000)), "Unknown WorkerUnreachable warning", true},
		{errors.New("forbidden"), "Unknown KubernetesError warning", true},
		{BlockedError{WaitingForSecret.Waiting("waiting")}, "False WaitingForSecret", false},
	} {
		got := FromError(test.err)
		assert.Equal(t, test.want, describe(got))
		assert.Equal(t, test.mayTakeEffect, MayTakeEffect(test.err), test.want)
		assert.LessOrEqual(t, len(got.Message), maxMessageLength)
	}
}
