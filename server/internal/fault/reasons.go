package fault

import (
	"strings"
	"time"

	"google.golang.org/grpc/codes"

	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

// Reason is why a call failed.
type Reason = lathev1.ErrorReason

// The reasons, under shorter names. errors.proto explains each.
const (
	InvalidRequest        = lathev1.ErrorReason_ERROR_REASON_INVALID_REQUEST
	InvalidSpec           = lathev1.ErrorReason_ERROR_REASON_INVALID_SPEC
	InvalidHandle         = lathev1.ErrorReason_ERROR_REASON_INVALID_HANDLE
	MachineNotFound       = lathev1.ErrorReason_ERROR_REASON_MACHINE_NOT_FOUND
	SpecMismatch          = lathev1.ErrorReason_ERROR_REASON_SPEC_MISMATCH
	NameTaken             = lathev1.ErrorReason_ERROR_REASON_NAME_TAKEN
	NotOwned              = lathev1.ErrorReason_ERROR_REASON_NOT_OWNED
	MachineDeleting       = lathev1.ErrorReason_ERROR_REASON_MACHINE_DELETING
	BootstrapDataRequired = lathev1.ErrorReason_ERROR_REASON_BOOTSTRAP_DATA_REQUIRED
	CreateExpired         = lathev1.ErrorReason_ERROR_REASON_CREATE_EXPIRED
	SiteUnknown           = lathev1.ErrorReason_ERROR_REASON_SITE_UNKNOWN
	SiteChanged           = lathev1.ErrorReason_ERROR_REASON_SITE_CHANGED
	SiteMisconfigured     = lathev1.ErrorReason_ERROR_REASON_SITE_MISCONFIGURED
	SiteUnreachable       = lathev1.ErrorReason_ERROR_REASON_SITE_UNREACHABLE
	SiteUntrusted         = lathev1.ErrorReason_ERROR_REASON_SITE_UNTRUSTED
	SiteLoginRefused      = lathev1.ErrorReason_ERROR_REASON_SITE_LOGIN_REFUSED
	TenantNotAllowed      = lathev1.ErrorReason_ERROR_REASON_TENANT_NOT_ALLOWED
	ScopeNotAllowed       = lathev1.ErrorReason_ERROR_REASON_SCOPE_NOT_ALLOWED
	InlineSiteNotAllowed  = lathev1.ErrorReason_ERROR_REASON_INLINE_SITE_NOT_ALLOWED
	BackendForbidden      = lathev1.ErrorReason_ERROR_REASON_BACKEND_FORBIDDEN
	BackendBusy           = lathev1.ErrorReason_ERROR_REASON_BACKEND_BUSY
	BackendThrottled      = lathev1.ErrorReason_ERROR_REASON_BACKEND_THROTTLED
	BackendError          = lathev1.ErrorReason_ERROR_REASON_BACKEND_ERROR
	QuotaExceeded         = lathev1.ErrorReason_ERROR_REASON_QUOTA_EXCEEDED
	NoCapacity            = lathev1.ErrorReason_ERROR_REASON_NO_CAPACITY
	QueueFull             = lathev1.ErrorReason_ERROR_REASON_QUEUE_FULL
	TooManyStreams        = lathev1.ErrorReason_ERROR_REASON_TOO_MANY_STREAMS
	StreamReset           = lathev1.ErrorReason_ERROR_REASON_STREAM_RESET
	TimedOut              = lathev1.ErrorReason_ERROR_REASON_TIMED_OUT
	Cancelled             = lathev1.ErrorReason_ERROR_REASON_CANCELLED
	Internal              = lathev1.ErrorReason_ERROR_REASON_INTERNAL
	ClusterNotFound       = lathev1.ErrorReason_ERROR_REASON_CLUSTER_NOT_FOUND
	ClusterInUse          = lathev1.ErrorReason_ERROR_REASON_CLUSTER_IN_USE
	ClusterNotReady       = lathev1.ErrorReason_ERROR_REASON_CLUSTER_NOT_READY
	AccessDenied          = lathev1.ErrorReason_ERROR_REASON_ACCESS_DENIED
)

// kinds gives each reason its code and, where waiting helps, its usual retry delay.
var kinds = map[Reason]struct {
	code  codes.Code
	retry time.Duration
}{
	InvalidRequest:        {code: codes.InvalidArgument},
	InvalidSpec:           {code: codes.InvalidArgument},
	InvalidHandle:         {code: codes.InvalidArgument},
	MachineNotFound:       {code: codes.NotFound},
	SpecMismatch:          {code: codes.AlreadyExists},
	NameTaken:             {code: codes.AlreadyExists},
	NotOwned:              {code: codes.FailedPrecondition},
	MachineDeleting:       {code: codes.FailedPrecondition},
	BootstrapDataRequired: {code: codes.FailedPrecondition},
	CreateExpired:         {code: codes.FailedPrecondition},
	SiteUnknown:           {code: codes.FailedPrecondition},
	SiteChanged:           {code: codes.FailedPrecondition},
	SiteMisconfigured:     {code: codes.FailedPrecondition},
	SiteUnreachable:       {code: codes.Unavailable, retry: 2 * time.Second},
	SiteUntrusted:         {code: codes.FailedPrecondition},
	SiteLoginRefused:      {code: codes.FailedPrecondition, retry: time.Minute},
	TenantNotAllowed:      {code: codes.PermissionDenied},
	ScopeNotAllowed:       {code: codes.PermissionDenied},
	InlineSiteNotAllowed:  {code: codes.PermissionDenied},
	BackendForbidden:      {code: codes.PermissionDenied},
	BackendBusy:           {code: codes.Aborted, retry: time.Second},
	BackendThrottled:      {code: codes.ResourceExhausted, retry: 5 * time.Second},
	BackendError:          {code: codes.Unknown},
	QuotaExceeded:         {code: codes.ResourceExhausted, retry: time.Minute},
	NoCapacity:            {code: codes.ResourceExhausted, retry: time.Minute},
	QueueFull:             {code: codes.ResourceExhausted, retry: time.Second},
	TooManyStreams:        {code: codes.ResourceExhausted, retry: 5 * time.Second},
	StreamReset:           {code: codes.Unavailable, retry: 100 * time.Millisecond},
	TimedOut:              {code: codes.DeadlineExceeded},
	Cancelled:             {code: codes.Canceled},
	Internal:              {code: codes.Internal},
	ClusterNotFound:       {code: codes.NotFound},
	ClusterInUse:          {code: codes.FailedPrecondition},
	ClusterNotReady:       {code: codes.FailedPrecondition, retry: 5 * time.Second},
	AccessDenied:          {code: codes.PermissionDenied},
}

// Word returns a reason as callers see it, such as "NOT_OWNED".
func Word(reason Reason) string {
	return strings.TrimPrefix(reason.String(), "ERROR_REASON_")
}
