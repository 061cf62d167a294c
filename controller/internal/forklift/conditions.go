package forklift

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"github.com/cluster-api-lathe/lathe/controller/internal/condition"
	"github.com/cluster-api-lathe/lathe/controller/internal/owned"
)

// Condition is Forklift's own kind. A problem is one that is true, and Ready is absent until it is.
type Condition struct {
	Type       string   `json:"type"`
	Status     string   `json:"status"`
	Category   string   `json:"category"`
	Message    string   `json:"message"`
	Suggestion string   `json:"suggestion"`
	Items      []string `json:"items"`
}

// Text returns all that the condition says.
func (c Condition) Text() string {
	text := cmp.Or(c.Message, c.Type)
	if len(c.Items) > 0 {
		text += " (" + strings.Join(c.Items, ", ") + ")"
	}
	return strings.TrimSpace(text + " " + c.Suggestion)
}

// Conditions are one object's or VM's.
type Conditions []Condition

// Has is true if a condition of the type holds.
func (all Conditions) Has(kind string) bool {
	return slices.ContainsFunc(all, func(c Condition) bool { return c.Type == kind && c.Status == "True" })
}

// In returns the conditions of some categories that hold.
func (all Conditions) In(categories ...string) Conditions {
	return slices.DeleteFunc(slices.Clone(all), func(c Condition) bool { return c.Status != "True" || !slices.Contains(categories, c.Category) })
}

// Text returns all that the conditions say.
func (all Conditions) Text() string {
	texts := make([]string, len(all))
	for i, c := range all {
		texts[i] = c.Text()
	}
	return strings.Join(texts, "; ")
}

// commonStatus is the part of a status that all of Forklift's kinds have.
type commonStatus struct {
	ObservedGeneration    int64      `json:"observedGeneration"`
	SecretResourceVersion string     `json:"secretResourceVersion"`
	Conditions            Conditions `json:"conditions"`
}

// Forklift has one condition for several causes, which only its message tells apart.
var (
	aboutTrust = regexp.MustCompile(`(?i)x509|certificate|thumbprint`)
	aboutLogin = regexp.MustCompile(`(?i)incorrect user name or password|InvalidLogin`)
)

// Readiness returns the result of Forklift's test of an object. It is Unknown until Forklift has tested the latest
// spec and, unless secret is nil, that version of the object's Secret. The subject names the object in messages.
func Readiness(subject string, object, secret *owned.Object) condition.Condition {
	untested := condition.NotTested.Waiting("Forklift has not tested %s yet", subject).AsUnknown()
	if object == nil {
		return untested
	}
	typed, err := owned.As[struct {
		Status commonStatus `json:"status"`
	}](object)
	if err != nil {
		return condition.FromError(err)
	}
	status := typed.Status
	secretChanged := secret != nil && status.SecretResourceVersion != secret.GetResourceVersion()
	if secretChanged || status.ObservedGeneration != object.GetGeneration() {
		return untested
	}
	problems := status.Conditions.In("Critical", "Error")
	if len(problems) > 0 {
		return reasonOf(problems).Trouble("%s: %s", subject, problems.Text())
	}
	if !status.Conditions.Has("Ready") {
		return untested
	}
	return condition.Ready.Good(status.Conditions.In("Warn").Text())
}

func reasonOf(problems Conditions) condition.Reason {
	switch {
	case problems.Has("ConnectionAuthFailed"):
		return condition.LoginRefused
	case !problems.Has("ConnectionTestFailed"):
		return condition.ForkliftRefused
	case aboutLogin.MatchString(problems.Text()):
		return condition.LoginRefused
	case aboutTrust.MatchString(problems.Text()):
		return condition.Untrusted
	}
	return condition.ConnectionFailed
}

// Summary returns the first condition that is a warning, or else the first that is not true. It is unset if all are true.
func Summary(all []condition.Condition) condition.Condition {
	var waiting condition.Condition
	for _, c := range all {
		if c.Warning {
			return c
		}
		if !c.IsTrue() && !waiting.IsSet() {
			waiting = c
		}
	}
	return waiting
}
