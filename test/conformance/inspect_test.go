package conformance

import (
	"encoding/base64"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// reasonCodes repeats errors.proto, so that the worker's own table is not its judge.
var reasonCodes = map[codes.Code][]string{
	codes.InvalidArgument: {"INVALID_REQUEST", "INVALID_SPEC", "INVALID_HANDLE"},
	codes.NotFound:        {"MACHINE_NOT_FOUND", "CLUSTER_NOT_FOUND"},
	codes.AlreadyExists:   {"SPEC_MISMATCH", "NAME_TAKEN"},
	codes.FailedPrecondition: {
		"NOT_OWNED", "MACHINE_DELETING", "BOOTSTRAP_DATA_REQUIRED", "CREATE_EXPIRED", "SITE_UNKNOWN",
		"SITE_CHANGED", "SITE_MISCONFIGURED", "SITE_UNTRUSTED", "SITE_LOGIN_REFUSED", "CLUSTER_IN_USE", "CLUSTER_NOT_READY",
	},
	codes.Unavailable:       {"SITE_UNREACHABLE", "STREAM_RESET"},
	codes.PermissionDenied:  {"TENANT_NOT_ALLOWED", "SCOPE_NOT_ALLOWED", "INLINE_SITE_NOT_ALLOWED", "BACKEND_FORBIDDEN", "ACCESS_DENIED"},
	codes.Aborted:           {"BACKEND_BUSY"},
	codes.ResourceExhausted: {"BACKEND_THROTTLED", "QUOTA_EXCEEDED", "NO_CAPACITY", "QUEUE_FULL", "TOO_MANY_STREAMS"},
	codes.Unknown:           {"BACKEND_ERROR"},
	codes.DeadlineExceeded:  {"TIMED_OUT"},
	codes.Canceled:          {"CANCELLED"},
}

type details struct {
	reason, domain string
	retry          time.Duration
	fields         []string
}

func detailsOf(err error) details {
	var d details
	for _, detail := range status.Convert(err).Details() {
		switch detail := detail.(type) {
		case *errdetails.ErrorInfo:
			d.reason, d.domain = detail.GetReason(), detail.GetDomain()
		case *errdetails.RetryInfo:
			d.retry = detail.GetRetryDelay().AsDuration()
		case *errdetails.BadRequest:
			for _, violation := range detail.GetFieldViolations() {
				d.fields = append(d.fields, violation.GetField())
			}
		}
	}
	return d
}

// refused requires an error with a reason, which names at least the given fields.
func (e *env) refused(err error, reason string, fields ...string) details {
	e.Helper()
	require.Error(e, err, "expected %s", reason)
	d := detailsOf(err)
	require.Equal(e, reason, d.reason, "%v", err)
	if len(fields) > 0 {
		require.Subset(e, d.fields, fields, "%v", err)
	}
	return d
}

func (e *env) allRefused(errs map[string]error, reason string) {
	e.Helper()
	for call, err := range errs {
		assert.Equal(e, reason, detailsOf(err).reason, "%s answered: %v", call, err)
	}
}

func (e *env) inspectError(method string, err error) {
	s, d := status.Convert(err), detailsOf(err)
	assert.Contains(e, reasonCodes[s.Code()], d.reason, "%s gave no documented reason for its code: %v", method, err)
	assert.Equal(e, "lathe.cluster.x-k8s.io", d.domain, "%s: %v", method, err)
	assert.NotEmpty(e, s.Message(), method)
	if s.Code() == codes.InvalidArgument {
		assert.NotEmpty(e, d.fields, "%s named no field: %v", method, err)
	}
	e.inspectText("the error of "+method, fmt.Sprint(s.Message(), s.Details()))
}

// addSecret adds a text to search for, in the forms that a careless log or message would give it.
func (e *env) addSecret(secret string) {
	quoted := strconv.Quote(secret)
	e.secrets = append(e.secrets, secret, quoted[1:len(quoted)-1], base64.RawStdEncoding.EncodeToString([]byte(secret[:len(secret)/3*3])))
}

func (e *env) inspectText(where, text string) {
	for _, secret := range e.secrets {
		// The failure quotes neither, since on a user's site the secret is real.
		if strings.Contains(text, secret) {
			e.Errorf("%s holds a credential or bootstrap data", where)
			return
		}
	}
}
