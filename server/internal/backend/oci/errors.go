package oci

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/oracle/oci-go-sdk/v65/common"

	"github.com/cluster-api-lathe/lathe/server/internal/fault"
)

// quotaRetry is long, because a limit or quota error clears only when someone frees a resource.
const quotaRetry = 5 * time.Minute

// serviceError is an error response from OCI. public is the fault that Lathe's callers see for it.
type serviceError struct {
	status int
	code   string
	words  string
	public *fault.Error
}

func (e *serviceError) Error() string { return e.public.Message }
func (e *serviceError) Unwrap() error { return e.public }

// refusalIn returns the OCI error response in err, or the zero value if err is not one.
func refusalIn(err error) serviceError {
	if refusal, ok := errors.AsType[*serviceError](err); ok {
		return *refusal
	}
	return serviceError{}
}

func hasStatus(err error, status int) bool { return refusalIn(err).status == status }

// isUnseen reports whether OCI answered NotAuthorizedOrNotFound: the resource is gone, or the site may not access it.
// Only a successful list can tell which.
func isUnseen(err error) bool { return refusalIn(err).code == "NotAuthorizedOrNotFound" }

// isEtagMismatch reports whether a resource has changed since the read whose etag a request named.
func isEtagMismatch(err error) bool { return refusalIn(err).code == "NoEtagMatch" }

func isTokenSpent(err error) bool { return refusalIn(err).code == "InvalidatedRetryToken" }

func isBusy(err error) bool { return fault.Is(err, fault.BackendBusy) }

// lacksCapacity reports whether an error message means that OCI is out of capacity. It matches the text, because the
// error code is the same as for any internal error.
func lacksCapacity(words string) bool {
	words = strings.ToLower(words)
	return strings.Contains(words, "out of host capacity") || strings.Contains(words, "out of capacity")
}

func classify(ctx context.Context, operation string, err error) error {
	if _, known := errors.AsType[*fault.Error](err); known || err == nil {
		return err
	}
	var service common.ServiceError
	if errors.As(err, &service) {
		refusal := &serviceError{status: service.GetHTTPStatusCode(), code: service.GetCode(), words: service.GetMessage()}
		refusal.public = fault.New(refusal.reason(), "%s: %s (%d %s, request %s)",
			operation, refusal.words, refusal.status, refusal.code, service.GetOpcRequestID())
		if refusal.public.Reason == fault.QuotaExceeded {
			refusal.public.RetryAfter = quotaRetry
		}
		return refusal
	}
	if ctx.Err() != nil {
		return fmt.Errorf("waiting for OCI's %s: %w", operation, ctx.Err())
	}
	if untrusted, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return fault.New(fault.SiteUntrusted, "OCI's certificate is not trusted: %v", untrusted.Err)
	}
	return fault.New(fault.SiteUnreachable, "OCI's %s got no answer: %v", operation, err)
}

func (e *serviceError) reason() fault.Reason {
	switch {
	case lacksCapacity(e.words):
		return fault.NoCapacity
	case e.code == "LimitExceeded", e.code == "QuotaExceeded":
		return fault.QuotaExceeded
	case e.status == http.StatusUnauthorized:
		return fault.SiteLoginRefused
	case e.status == http.StatusForbidden, e.code == "NotAuthorizedOrNotFound":
		return fault.BackendForbidden
	case e.status == http.StatusNotFound, e.status < http.StatusBadRequest:
		return fault.SiteMisconfigured
	case e.status == http.StatusConflict, e.status == http.StatusPreconditionFailed:
		return fault.BackendBusy
	case e.status == http.StatusTooManyRequests:
		return fault.BackendThrottled
	case e.status >= http.StatusInternalServerError:
		return fault.SiteUnreachable
	default:
		return fault.BackendError
	}
}
