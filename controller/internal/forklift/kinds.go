// Package forklift knows Forklift's objects, its conditions and its inventory service. Nothing here contacts vCenter.
package forklift

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/cluster-api-lathe/lathe/controller/internal/condition"
	"github.com/cluster-api-lathe/lathe/controller/internal/owned"
	"github.com/cluster-api-lathe/lathe/internal/target"
)

var group = schema.GroupVersion{Group: "forklift.konveyor.io", Version: "v1beta1"}

// Forklift's kinds.
var (
	Provider   = group.WithKind("Provider")
	Host       = group.WithKind("Host")
	NetworkMap = group.WithKind("NetworkMap")
	StorageMap = group.WithKind("StorageMap")
	Plan       = group.WithKind("Plan")
	Migration  = group.WithKind("Migration")
)

// Fields is a part of an object's spec.
type Fields = map[string]any

// New returns an object to apply.
func New(kind schema.GroupVersionKind, name string, spec Fields) *owned.Object {
	object := owned.Named(kind, name)
	object.Object["spec"] = spec
	return object
}

// Ref is how Forklift's objects name each other.
func Ref(namespace, name string) Fields { return Fields{"namespace": namespace, "name": name} }

// Name is that of an owner's object for some role. The hash keeps "a" with role "b-c" apart from "a-b" with role "c".
func Name(owner, role string) string {
	return target.Distinct(owner+"-"+strings.ToLower(role), owner+"/"+role)
}

// The roles of a source's two Providers.
const (
	Source      = "source"
	Destination = "destination"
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

// Words has all that the condition says.
func (c Condition) Words() string {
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

// Words has all that the conditions say.
func (all Conditions) Words() string {
	texts := make([]string, len(all))
	for i, c := range all {
		texts[i] = c.Words()
	}
	return strings.Join(texts, "; ")
}

// Status is what all of Forklift's kinds have.
type Status struct {
	ObservedGeneration    int64      `json:"observedGeneration"`
	SecretResourceVersion string     `json:"secretResourceVersion"`
	Conditions            Conditions `json:"conditions"`
}

// Forklift has one condition for several causes, which only its message tells apart.
var (
	aboutTrust = regexp.MustCompile(`(?i)x509|certificate|thumbprint`)
	aboutLogin = regexp.MustCompile(`(?i)incorrect user name or password|InvalidLogin`)
)

// Judge gives Forklift's verdict on an object's latest spec and, unless that is nil, on its Secret as it is now.
func Judge(what string, object, secret *owned.Object) (condition.Condition, error) {
	read, err := owned.As[struct {
		Status Status `json:"status"`
	}](object)
	status, untested := read.Status, condition.NotTested.Waiting("Forklift has not tested %s yet", what).AsUnknown()
	if err != nil || status.ObservedGeneration != object.GetGeneration() || secret != nil && status.SecretResourceVersion != secret.GetResourceVersion() {
		return untested, err
	}
	problems, reason := status.Conditions.In("Critical", "Error"), condition.ForkliftRefused
	switch {
	case len(problems) == 0 && status.Conditions.Has("Ready"):
		return condition.Ready.Good(status.Conditions.In("Warn").Words()), nil
	case len(problems) == 0:
		return untested, nil
	case problems.Has("ConnectionAuthFailed"), problems.Has("ConnectionTestFailed") && aboutLogin.MatchString(problems.Words()):
		reason = condition.LoginRefused
	case problems.Has("ConnectionTestFailed") && aboutTrust.MatchString(problems.Words()):
		reason = condition.Untrusted
	case problems.Has("ConnectionTestFailed"):
		reason = condition.ConnectionFailed
	}
	return reason.Trouble("%s: %s", what, problems.Words()), nil
}
