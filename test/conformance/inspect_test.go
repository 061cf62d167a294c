package conformance

import (
	"cmp"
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
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protopath"
	"google.golang.org/protobuf/reflect/protorange"
	"google.golang.org/protobuf/reflect/protoreflect"

	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

// reasonCodes repeats errors.proto, so that the worker's own table is not its judge.
var reasonCodes = map[codes.Code][]string{
	codes.InvalidArgument: {"INVALID_REQUEST", "INVALID_SPEC", "INVALID_HANDLE"},
	codes.NotFound:        {"MACHINE_NOT_FOUND", "CLUSTER_NOT_FOUND"},
	codes.AlreadyExists:   {"SPEC_MISMATCH", "NAME_TAKEN"},
	codes.FailedPrecondition: {
		"NOT_OWNED", "MACHINE_DELETING", "BOOTSTRAP_DATA_REQUIRED", "CREATE_EXPIRED", "SITE_UNKNOWN",
		"SITE_CHANGED", "SITE_MISCONFIGURED", "SITE_UNTRUSTED", "SITE_LOGIN_REFUSED", "CLUSTER_IN_USE", "CLUSTER_NOT_READY",
		"MARKS_REMOVED", "MARKED_AS_TEMPLATE", "POWER_REFUSED", "CONSOLE_UNAVAILABLE", "ADOPT_REFUSED", "RELEASE_REFUSED",
		"ADDRESS_TAKEN",
	},
	codes.Unavailable:       {"SITE_UNREACHABLE", "STREAM_RESET"},
	codes.PermissionDenied:  {"TENANT_NOT_ALLOWED", "SCOPE_NOT_ALLOWED", "INLINE_SITE_NOT_ALLOWED", "BACKEND_FORBIDDEN", "ACCESS_DENIED"},
	codes.Aborted:           {"BACKEND_BUSY", "POWER_CONFLICT"},
	codes.ResourceExhausted: {"BACKEND_THROTTLED", "QUOTA_EXCEEDED", "NO_CAPACITY", "QUEUE_FULL", "TOO_MANY_STREAMS"},
	codes.Unknown:           {"BACKEND_ERROR"},
	codes.DeadlineExceeded:  {"TIMED_OUT"},
	codes.Canceled:          {"CANCELLED"},
}

// reasonSeverities repeats errors.proto too. Every reason that is not here is UNKNOWN.
var reasonSeverities = map[string]string{
	"INVALID_REQUEST":         "TROUBLE",
	"INVALID_SPEC":            "TROUBLE",
	"SPEC_MISMATCH":           "TROUBLE",
	"NAME_TAKEN":              "TROUBLE",
	"NOT_OWNED":               "TROUBLE",
	"QUOTA_EXCEEDED":          "TROUBLE",
	"NO_CAPACITY":             "TROUBLE",
	"CREATE_EXPIRED":          "TROUBLE",
	"CLUSTER_IN_USE":          "TROUBLE",
	"POWER_REFUSED":           "TROUBLE",
	"CONSOLE_UNAVAILABLE":     "TROUBLE",
	"ADOPT_REFUSED":           "TROUBLE",
	"RELEASE_REFUSED":         "TROUBLE",
	"ADDRESS_TAKEN":           "TROUBLE",
	"POWER_CONFLICT":          "PROGRESS",
	"CLUSTER_NOT_READY":       "PROGRESS",
	"MACHINE_DELETING":        "PROGRESS",
	"BOOTSTRAP_DATA_REQUIRED": "PROGRESS",
	"QUEUE_FULL":              "PROGRESS",
}

type details struct {
	reason, domain string
	severity       string
	retry          time.Duration
	fields         []string
}

func detailsOf(err error) details {
	var d details
	for _, detail := range status.Convert(err).Details() {
		switch detail := detail.(type) {
		case *errdetails.ErrorInfo:
			d.reason, d.domain = detail.GetReason(), detail.GetDomain()
			d.severity = detail.GetMetadata()["severity"]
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
	assert.Equal(e, cmp.Or(reasonSeverities[d.reason], "UNKNOWN"), d.severity, "%s: %v", method, err)
	assert.NotEmpty(e, s.Message(), method)
	if s.Code() == codes.InvalidArgument {
		assert.NotEmpty(e, d.fields, "%s named no field: %v", method, err)
	}
	e.inspectText("the error of "+method, fmt.Sprint(s.Message(), s.Details()))
}

// inspectSeverities requires a severity that fits the state in every report that an answer or event holds.
func (e *env) inspectSeverities(where string, message proto.Message) {
	err := protorange.Range(message.ProtoReflect(), func(path protopath.Values) error {
		inner, isMessage := path.Index(-1).Value.Interface().(protoreflect.Message)
		if !isMessage {
			return nil
		}
		switch report := inner.Interface().(type) {
		case *lathev1.Machine:
			assert.NotZero(e, report.GetSeverity(), "%s: %v", where, report)
			isLeftStopped := report.GetState() == stopped && report.GetPower().GetState() != powerInProgress
			if isLeftStopped || report.GetState() == failed {
				assert.NotEqual(e, lathev1.ReasonSeverity_REASON_SEVERITY_PROGRESS, report.GetSeverity(), "%s: %v", where, report)
			}
		case *lathev1.BootstrapStatus:
			assert.NotZero(e, report.GetSeverity(), "%s: %v", where, report)
		case *lathev1.Cluster:
			assert.NotZero(e, report.GetSeverity(), "%s: %v", where, report)
		}
		return nil
	})
	assert.NoError(e, err)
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
