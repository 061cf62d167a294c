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

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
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

func TestARefusalNamesTheObjectsFields(t *testing.T) {
	spec := infrav1.LatheMachineSpec{
		Blocks:             infrav1.Blocks{"oci": []byte(`{"vnic": {"subnet": "control_plane"}}`)},
		StaticAddresses:    make([]infrav1.StaticAddress, 1),
		AddressesFromPools: make([]infrav1.PoolAddress, 1),
	}
	for message, want := range map[string]string{
		"spec.oci.shape_config.memory_gb: is too small":              "spec.oci.shapeConfig.memoryGB: is too small",
		"spec.oci.vnic.public_ip: subnet control_plane is private":   "spec.oci.vnic.publicIp: subnet control_plane is private",
		"spec.endpoint.host: is required":                            "spec.controlPlaneEndpoint.host: is required",
		"spec.failure_domain: is not among cluster.spec.oci.subnets": "the Machine's spec.failureDomain: is not among the LatheCluster's spec.oci.subnets",
		"spec.static_addresses[0].gateway: is wrong":                 "spec.staticAddresses[0].gateway: is wrong",
		"spec.static_addresses[1].interface: is 3":                   "spec.addressesFromPools[0].interface: is 3",
		"bootstrap.check: needs cloud-init":                          "spec.sshCheck: needs cloud-init",
		"inline_site.kubevirt.kubeconfig_data: is no kubeconfig":     "key kubeconfig of the site's Secret: is no kubeconfig",
	} {
		failure, err := status.New(codes.InvalidArgument, message).WithDetails(&errdetails.ErrorInfo{Reason: "INVALID_SPEC"})
		require.NoError(t, err)
		assert.Equal(t, want, FromMachineError(failure.Err(), spec).Message)
	}
}
