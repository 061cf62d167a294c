// Package verdict turns what workers say into conditions.
package verdict

import (
	"cmp"
	"fmt"
	"strings"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

// Verdict is a condition without its type. The zero value says nothing, and leaves a condition as it is.
type Verdict struct {
	Status          metav1.ConditionStatus
	Reason, Message string
	// Trouble is something that a person should look at.
	Trouble bool
}

// Given is false of the zero value.
func (v Verdict) Given() bool { return v.Status != "" }

// True is true of a verdict that all is well.
func (v Verdict) True() bool { return v.Status == metav1.ConditionTrue }

// AsUnknown is for a hindrance that says nothing about a thing which exists.
func (v Verdict) AsUnknown() Verdict {
	if v.Given() {
		v.Status = metav1.ConditionUnknown
	}
	return v
}

// Reason is one of the controller's own reasons. A worker's reasons show in camel case beside these.
type Reason string

// Good says that all is well.
func (r Reason) Good(message string) Verdict { return good.say(string(r), message) }

// Waiting says that something is yet to happen.
func (r Reason) Waiting(format string, args ...any) Verdict {
	return waiting.say(string(r), fmt.Sprintf(format, args...))
}

// Trouble says that something is wrong.
func (r Reason) Trouble(format string, args ...any) Verdict {
	return trouble.say(string(r), fmt.Sprintf(format, args...))
}

const maxMessage = 4000

func (r row) say(reason, message string) Verdict {
	return Verdict{Status: r.status, Reason: reason, Message: Clip(message, maxMessage), Trouble: r.trouble}
}

// Clip cuts text to a number of bytes.
func Clip(text string, limit int) string {
	if len(text) <= limit {
		return text
	}
	return strings.ToValidUTF8(text[:limit-3], "") + "..."
}

func lookUp(state, reason, message string) Verdict {
	return cmp.Or(table[reason], table[state], unknown).say(camel(cmp.Or(reason, state)), message)
}

func camel(word string) string {
	var out strings.Builder
	for part := range strings.FieldsFuncSeq(word, func(r rune) bool { return (r < 'A' || r > 'Z') && (r < '0' || r > '9') }) {
		out.WriteString(part[:1] + strings.ToLower(part[1:]))
	}
	return cmp.Or(out.String(), "Unknown")
}

// OfMachine is the Provisioned condition.
func OfMachine(m *lathev1.Machine) Verdict {
	v := lookUp(m.GetState().String(), m.GetReason(), m.GetMessage())
	if duplicates := m.GetDuplicates(); len(duplicates) > 0 {
		v.Message = Clip(v.Message+"; duplicates, which go with it: "+strings.Join(duplicates, ", "), maxMessage)
	}
	return v
}

// OfBootstrap is the Bootstrapped condition.
func OfBootstrap(b *lathev1.BootstrapStatus) Verdict {
	return lookUp(b.GetState().String(), b.GetReason(), b.GetMessage())
}

// OfCluster is a cluster's Ready condition.
func OfCluster(c *lathev1.Cluster) Verdict {
	return lookUp(c.GetState().String(), c.GetReason(), c.GetMessage())
}

// OfHealth is for a site whose watch is not working.
func OfHealth(health *lathev1.SiteHealth) Verdict {
	if health.GetReason() == "" {
		return unknown.say(string(WorkerUnreachable), cmp.Or(health.GetMessage(), "the worker is still connecting to the site"))
	}
	return unknown.say(camel(health.GetReason()), health.GetMessage())
}

// OfError is for a call that failed. It says nothing for nil.
func OfError(err error) Verdict {
	if err == nil {
		return Verdict{}
	}
	failure := status.Convert(err)
	for _, detail := range failure.Details() {
		if info, ok := detail.(*errdetails.ErrorInfo); ok {
			return lookUp("", info.GetReason(), failure.Message())
		}
	}
	if failure.Code() == codes.DeadlineExceeded {
		return lookUp("", "TIMED_OUT", "the worker did not answer in time")
	}
	return unknown.say(string(WorkerUnreachable), failure.Message())
}

// MayTakeEffect is true of an error after which the call may yet build something.
func MayTakeEffect(err error) bool { return OfError(err).Status == metav1.ConditionUnknown }

// IsExternal is true of a machine whose failure says nothing about its spec.
func IsExternal(m *lathev1.Machine) bool { return table[m.GetReason()].external }
