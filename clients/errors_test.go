package clients_test

import (
	"errors"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/cluster-api-lathe/lathe/clients"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

func TestSeverityNeedsNoKnowledgeOfTheReason(t *testing.T) {
	newError := func(domain string, metadata map[string]string) error {
		info := &errdetails.ErrorInfo{Reason: "FROM_A_LATER_RELEASE", Domain: domain, Metadata: metadata}
		detailed, err := status.New(codes.FailedPrecondition, "refused").WithDetails(info)
		require.NoError(t, err)
		return fmt.Errorf("wrapped: %w", detailed.Err())
	}
	const domain = "lathe.cluster.x-k8s.io"
	trouble := map[string]string{"severity": "TROUBLE"}

	assert.Equal(t, lathev1.ReasonSeverity_REASON_SEVERITY_TROUBLE, clients.Severity(newError(domain, trouble)))
	for _, err := range []error{nil, errors.New("plain"), newError(domain, nil), newError("example.com", trouble)} {
		assert.Equal(t, lathev1.ReasonSeverity_REASON_SEVERITY_UNSPECIFIED, clients.Severity(err), "%v", err)
	}
}
