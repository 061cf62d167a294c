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
	MarksRemoved          = lathev1.ErrorReason_ERROR_REASON_MARKS_REMOVED
	MarkedAsTemplate      = lathev1.ErrorReason_ERROR_REASON_MARKED_AS_TEMPLATE
	PowerRefused          = lathev1.ErrorReason_ERROR_REASON_POWER_REFUSED
	PowerConflict         = lathev1.ErrorReason_ERROR_REASON_POWER_CONFLICT
	ConsoleUnavailable    = lathev1.ErrorReason_ERROR_REASON_CONSOLE_UNAVAILABLE
	AdoptRefused          = lathev1.ErrorReason_ERROR_REASON_ADOPT_REFUSED
	ReleaseRefused        = lathev1.ErrorReason_ERROR_REASON_RELEASE_REFUSED
	AddressTaken          = lathev1.ErrorReason_ERROR_REASON_ADDRESS_TAKEN
)

// The severities of errors. Every severity except unknown guarantees that the failed call will not take effect later.
// The exception is a power request that has been stored, and whose start lacks capacity or quota.
const (
	progress = lathev1.ReasonSeverity_REASON_SEVERITY_PROGRESS
	trouble  = lathev1.ReasonSeverity_REASON_SEVERITY_TROUBLE
	unknown  = lathev1.ReasonSeverity_REASON_SEVERITY_UNKNOWN
)

// kinds gives each reason its code, its severity and, where waiting helps, its usual retry delay.
var kinds = map[Reason]struct {
	code     codes.Code
	severity lathev1.ReasonSeverity
	retry    time.Duration
}{
	InvalidRequest:        {code: codes.InvalidArgument, severity: trouble},
	InvalidSpec:           {code: codes.InvalidArgument, severity: trouble},
	InvalidHandle:         {code: codes.InvalidArgument, severity: unknown},
	MachineNotFound:       {code: codes.NotFound, severity: unknown},
	SpecMismatch:          {code: codes.AlreadyExists, severity: trouble},
	NameTaken:             {code: codes.AlreadyExists, severity: trouble},
	NotOwned:              {code: codes.FailedPrecondition, severity: trouble},
	MachineDeleting:       {code: codes.FailedPrecondition, severity: progress},
	BootstrapDataRequired: {code: codes.FailedPrecondition, severity: progress},
	CreateExpired:         {code: codes.FailedPrecondition, severity: trouble},
	SiteUnknown:           {code: codes.FailedPrecondition, severity: unknown},
	SiteChanged:           {code: codes.FailedPrecondition, severity: unknown},
	SiteMisconfigured:     {code: codes.FailedPrecondition, severity: unknown},
	SiteUnreachable:       {code: codes.Unavailable, severity: unknown, retry: 2 * time.Second},
	SiteUntrusted:         {code: codes.FailedPrecondition, severity: unknown},
	SiteLoginRefused:      {code: codes.FailedPrecondition, severity: unknown, retry: time.Minute},
	TenantNotAllowed:      {code: codes.PermissionDenied, severity: unknown},
	ScopeNotAllowed:       {code: codes.PermissionDenied, severity: unknown},
	InlineSiteNotAllowed:  {code: codes.PermissionDenied, severity: unknown},
	BackendForbidden:      {code: codes.PermissionDenied, severity: unknown},
	BackendBusy:           {code: codes.Aborted, severity: unknown, retry: time.Second},
	BackendThrottled:      {code: codes.ResourceExhausted, severity: unknown, retry: 5 * time.Second},
	BackendError:          {code: codes.Unknown, severity: unknown},
	QuotaExceeded:         {code: codes.ResourceExhausted, severity: trouble, retry: time.Minute},
	NoCapacity:            {code: codes.ResourceExhausted, severity: trouble, retry: time.Minute},
	QueueFull:             {code: codes.ResourceExhausted, severity: progress, retry: time.Second},
	TooManyStreams:        {code: codes.ResourceExhausted, severity: unknown, retry: 5 * time.Second},
	StreamReset:           {code: codes.Unavailable, severity: unknown, retry: 100 * time.Millisecond},
	TimedOut:              {code: codes.DeadlineExceeded, severity: unknown},
	Cancelled:             {code: codes.Canceled, severity: unknown},
	Internal:              {code: codes.Internal, severity: unknown},
	ClusterNotFound:       {code: codes.NotFound, severity: unknown},
	ClusterInUse:          {code: codes.FailedPrecondition, severity: trouble},
	ClusterNotReady:       {code: codes.FailedPrecondition, severity: progress, retry: 5 * time.Second},
	AccessDenied:          {code: codes.PermissionDenied, severity: unknown},
	MarksRemoved:          {code: codes.FailedPrecondition, severity: unknown},
	MarkedAsTemplate:      {code: codes.FailedPrecondition, severity: unknown},
	PowerRefused:          {code: codes.FailedPrecondition, severity: trouble},
	PowerConflict:         {code: codes.Aborted, severity: progress},
	ConsoleUnavailable:    {code: codes.FailedPrecondition, severity: trouble},
	AdoptRefused:          {code: codes.FailedPrecondition, severity: trouble},
	ReleaseRefused:        {code: codes.FailedPrecondition, severity: trouble},
	AddressTaken:          {code: codes.FailedPrecondition, severity: trouble, retry: 15 * time.Second},
}

// Word returns a reason as callers see it, such as "NOT_OWNED".
func Word(reason Reason) string {
	return strings.TrimPrefix(reason.String(), "ERROR_REASON_")
}
