package clients

import (
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/status"

	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

const errorDomain = "lathe.cluster.x-k8s.io"

// Reason returns why a worker refused a call. It is ERROR_REASON_UNSPECIFIED for nil, for an error that no
// worker sent, and for a reason that is newer than this package. The error may be wrapped.
func Reason(err error) lathev1.ErrorReason {
	info := detail[*errdetails.ErrorInfo](err)
	if info.GetDomain() != errorDomain {
		return lathev1.ErrorReason_ERROR_REASON_UNSPECIFIED
	}
	return lathev1.ErrorReason(lathev1.ErrorReason_value["ERROR_REASON_"+info.GetReason()])
}

// Severity returns how grave a worker says that an error is, even if its reason is newer than this package. Any
// severity but UNKNOWN promises that the call has no later effect. UNSPECIFIED promises nothing:
// it is returned for nil, for an error that no worker sent, and for a worker of an older release. The error may be
// wrapped.
func Severity(err error) lathev1.ReasonSeverity {
	info := detail[*errdetails.ErrorInfo](err)
	if info.GetDomain() != errorDomain {
		return lathev1.ReasonSeverity_REASON_SEVERITY_UNSPECIFIED
	}
	return lathev1.ReasonSeverity(lathev1.ReasonSeverity_value["REASON_SEVERITY_"+info.GetMetadata()["severity"]])
}

// RetryDelay returns how long the worker asks its caller to wait before repeating the call, or zero if it
// does not ask.
func RetryDelay(err error) time.Duration {
	return max(0, detail[*errdetails.RetryInfo](err).GetRetryDelay().AsDuration())
}

// BadField is one field that a worker refused.
type BadField struct {
	// Path has the proto's field names, as in "spec.vsphere.interfaces[1].network".
	Path string
	// Problem says what is wrong, for a person.
	Problem string
}

// BadFields returns the request's fields that the worker refused, if it named any.
func BadFields(err error) []BadField {
	var fields []BadField
	for _, violation := range detail[*errdetails.BadRequest](err).GetFieldViolations() {
		fields = append(fields, BadField{Path: violation.GetField(), Problem: violation.GetDescription()})
	}
	return fields
}

func detail[T any](err error) (none T) {
	for _, candidate := range status.Convert(err).Details() {
		if found, ok := candidate.(T); ok {
			return found
		}
	}
	return none
}
