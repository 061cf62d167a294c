package kubevirt

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"regexp"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/cluster-api-lathe/lathe/server/internal/backend"
	"github.com/cluster-api-lathe/lathe/server/internal/fault"
)

// interceptedTransport passes each request through the interceptor.
type interceptedTransport struct {
	interceptor backend.Interceptor
	next        http.RoundTripper
}

// lostRequest wraps a transport error and hides its text. If client-go recognized a network error, it would silently
// retry for ten seconds.
type lostRequest struct{ cause error }

func (lostRequest) Error() string { return "the request failed" }

var resourceInPath = regexp.MustCompile(`^.*?/v1[a-z0-9]*/(?:namespaces/[^/]+/)?([-a-z]+)`)

func (m interceptedTransport) RoundTrip(request *http.Request) (response *http.Response, err error) {
	run := m.interceptor.Do
	verb := request.Method
	kind := "namespaces"
	if request.URL.Query().Has("watch") {
		run = m.interceptor.Poll
		verb = "WATCH"
	}
	if match := resourceInPath.FindStringSubmatch(request.URL.Path); match != nil {
		kind = match[1]
	}
	// The request keeps its own context, because its answer is read after the interceptor returns.
	err = run(request.Context(), verb+" "+kind, func(context.Context) (err error) {
		response, err = m.next.RoundTrip(request) //nolint:bodyclose // The caller's job.
		if err == nil && (response.StatusCode >= http.StatusInternalServerError || response.StatusCode == http.StatusTooManyRequests) {
			return errors.New(response.Status)
		}
		return err
	})
	if response == nil {
		return nil, lostRequest{err}
	}
	return response, nil
}

// isAbsent reports whether the API server said that the named object does not exist. It is false for any other 404,
// such as that for a missing CRD.
func isAbsent(err error, name string) bool {
	status, ok := errors.AsType[*apierrors.StatusError](err)
	return ok && apierrors.IsNotFound(err) && !apierrors.IsUnexpectedServerError(err) &&
		status.ErrStatus.Details != nil && status.ErrStatus.Details.Name == name
}

// classify converts the error of a Kubernetes API request to a fault with a reason.
func classify(err error) error {
	if lost, ok := errors.AsType[lostRequest](err); ok {
		return classifyLost(lost.cause)
	}
	status, ok := errors.AsType[*apierrors.StatusError](err)
	if !ok {
		_, isNetworkError := errors.AsType[net.Error](err)
		if isNetworkError || (err != nil && strings.Contains(err.Error(), "reading response body")) {
			return classifyLost(err)
		}
		return err
	}
	words := status.ErrStatus.Message
	switch code := int(status.ErrStatus.Code); {
	case code == http.StatusUnauthorized:
		return fault.New(fault.SiteLoginRefused, "the cluster refused the site's credentials: %s", words)
	case code == http.StatusForbidden && strings.Contains(words, "exceeded quota"):
		return fault.New(fault.QuotaExceeded, "%s", words)
	case code == http.StatusForbidden:
		return fault.New(fault.BackendForbidden, "%s", words)
	case code == http.StatusNotFound && apierrors.IsUnexpectedServerError(err):
		return fault.New(fault.SiteMisconfigured, "KubeVirt is not installed: %s", words)
	case code == http.StatusNotFound, code < http.StatusBadRequest:
		return fault.New(fault.SiteMisconfigured, "%s", words)
	case code == http.StatusConflict:
		return fault.New(fault.BackendBusy, "%s", words)
	case code == http.StatusTooManyRequests:
		seconds, _ := apierrors.SuggestsClientDelay(err)
		return fault.New(fault.BackendThrottled, "%s", words).After(time.Duration(max(seconds, 1)) * time.Second)
	case code > http.StatusInternalServerError, strings.Contains(words, "failed calling webhook"), apierrors.IsServerTimeout(err):
		return fault.New(fault.SiteUnreachable, "%s", words)
	default:
		return fault.New(fault.BackendError, "%s", words)
	}
}

func classifyLost(cause error) error {
	if _, ours := errors.AsType[*fault.Error](cause); ours || errors.Is(cause, context.Canceled) {
		return cause
	}
	if untrusted, ok := errors.AsType[*tls.CertificateVerificationError](cause); ok {
		return fault.New(fault.SiteUntrusted, "the cluster's certificate is not trusted: %v", untrusted.Err)
	}
	return fault.New(fault.SiteUnreachable, "the cluster cannot be reached: %v", cause)
}

var unknownField = regexp.MustCompile(`unknown field "([^"]*)"`)

// refusedTemplate converts the API server's rejection of a VM to INVALID_SPEC, with the template's bad fields. It
// classifies other errors as usual.
func refusedTemplate(err error) error {
	status, ok := errors.AsType[*apierrors.StatusError](err)
	if !ok || (!apierrors.IsInvalid(err) && !apierrors.IsBadRequest(err)) {
		return classify(err)
	}
	var bad fault.Fields
	for _, match := range unknownField.FindAllStringSubmatch(status.ErrStatus.Message, -1) {
		bad.Add(match[1], "the cluster's KubeVirt has no such field")
	}
	if details := status.ErrStatus.Details; details != nil {
		for _, cause := range details.Causes {
			if cause.Field != "" && cause.Field != "<nil>" && cause.Type != metav1.CauseTypeUnexpectedServerResponse {
				bad.Add(cause.Field, "%s", cause.Message)
			}
		}
	}
	if len(bad) == 0 {
		bad.Add("", "%s", status.ErrStatus.Message)
	}
	return bad.Under(templatePath).Err(fault.InvalidSpec)
}
