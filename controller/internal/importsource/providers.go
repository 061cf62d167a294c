package importsource

import (
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/controller/internal/condition"
	"github.com/cluster-api-lathe/lathe/controller/internal/forklift"
	"github.com/cluster-api-lathe/lathe/controller/internal/objects"
	"github.com/cluster-api-lathe/lathe/controller/internal/owned"
	"github.com/cluster-api-lathe/lathe/internal/manifest"
)

var secretKind = corev1.SchemeGroupVersion.WithKind("Secret")

// connect keeps all of Forklift's objects, whatever is wrong with one of them, and sums its verdicts up.
func (p *pass) connect(ctx context.Context) (condition.Condition, error) {
	var (
		verdicts []condition.Condition
		errs     []error
	)
	note := func(found condition.Condition, err error) {
		found, err = p.explain(found, err)
		verdicts, errs = append(verdicts, found), append(errs, err)
	}
	// Until Forklift is there, no credentials are copied.
	note(p.keepDestination(ctx))
	if verdicts[0].Reason == string(condition.ForkliftMissing) {
		return verdicts[0], nil
	}
	note(p.keepSource(ctx))
	for _, host := range p.Object.Spec.Hosts {
		note(p.keepHost(ctx, host))
	}
	errs = append(errs, p.pruneHosts(ctx))
	if i := slices.IndexFunc(verdicts, func(v condition.Condition) bool { return v.Warning }); i >= 0 {
		return verdicts[i], errors.Join(errs...)
	}
	if i := slices.IndexFunc(verdicts, func(v condition.Condition) bool { return !v.IsTrue() }); i >= 0 {
		return verdicts[i], errors.Join(errs...)
	}
	words := []string{"Forklift is connected"}
	for _, found := range verdicts {
		if found.Message != "" && !slices.Contains(words, found.Message) {
			words = append(words, found.Message)
		}
	}
	return condition.Ready.Good(strings.Join(words, "; ")), errors.Join(errs...)
}

func (p *pass) name(role string) string { return forklift.Name(p.Object.Name, role) }

func (p *pass) ref(name string) forklift.Fields { return forklift.Ref(p.Object.Namespace, name) }

func (p *pass) keepDestination(ctx context.Context) (condition.Condition, error) {
	live, err := p.keeper.Apply(ctx, p.Object,
		forklift.New(forklift.Provider, p.name(forklift.Destination), forklift.Fields{"type": "openshift", "url": "", "secret": forklift.Fields{}}))
	if err != nil {
		return condition.Condition{}, err
	}
	return forklift.Judge("this cluster as a destination", live, nil)
}

func (p *pass) keepSource(ctx context.Context) (condition.Condition, error) {
	name, spec := p.name(forklift.Source), p.Object.Spec
	address, err := url.Parse(spec.URL)
	if err != nil || !p.settings.Allows(address.Hostname()) {
		return condition.Condition{}, notAllowed("spec.url", spec.URL)
	}
	address.Path = "/sdk"
	secret, err := p.project(ctx, spec.Login, map[string]string{"url": address.String()}, func(string) string { return name })
	if err != nil {
		return condition.Condition{}, err
	}
	wanted := forklift.Fields{"type": "vsphere", "url": address.String(), "secret": p.ref(name)}
	if image := p.settings.VDDKImage; image != "" {
		wanted["settings"] = forklift.Fields{"vddkInitImage": image}
	}
	live, err := p.keeper.Apply(ctx, p.Object, forklift.New(forklift.Provider, name, wanted))
	if err != nil {
		return condition.Condition{}, err
	}
	found, err := forklift.Judge("vCenter", live, secret)
	if found.IsTrue() {
		p.provider = live
	}
	return found, err
}

func notAllowed(field, address string) error {
	return condition.BlockedError{Condition: condition.InvalidSpec.Trouble("%s: %q is malformed, or not among the controller's --import-addresses", field, address)}
}

func (p *pass) keepHost(ctx context.Context, host infrav1.TransferHost) (condition.Condition, error) {
	if _, err := netip.ParseAddr(host.Address); err != nil || !p.settings.Allows(host.Address) {
		return condition.Condition{}, notAllowed("spec.hosts", host.Address)
	}
	provider := p.name(forklift.Source)
	// A Host does not say which Secret it has tested. So each version gets another name, which changes the Host's generation.
	secret, err := p.project(ctx, host.Login, map[string]string{"provider": provider, "ip": host.Address}, func(version string) string {
		return p.name(host.ID + "-" + manifest.Digest([]any{version, host.Login})[:8])
	})
	if err != nil {
		return condition.Condition{}, err
	}
	live, err := p.keeper.Apply(ctx, p.Object, forklift.New(forklift.Host, p.name(host.ID), forklift.Fields{
		"id": host.ID, "ipAddress": host.Address, "provider": p.ref(provider), "secret": p.ref(secret.GetName()),
	}))
	if err != nil {
		return condition.Condition{}, err
	}
	return forklift.Judge("host "+host.ID, live, nil)
}

// project copies a user's Secret in the form that Forklift reads. It has none of the labels with which Forklift's
// webhook would refuse a wrong password, and so leave the last good one standing.
func (p *pass) project(ctx context.Context, login infrav1.Login, data map[string]string, name func(version string) string) (*owned.Object, error) {
	own, err := objects.Find[corev1.Secret](ctx, p.Client, p.Object.Namespace, login.SecretName)
	if err != nil {
		return nil, err
	}
	if own == nil {
		return nil, condition.BlockedError{Condition: condition.WaitingForSecret.Waiting("waiting for Secret %s to exist in this namespace", login.SecretName)}
	}
	text := func(key string) string {
		return strings.TrimSuffix(strings.TrimSuffix(string(own.Data[key]), "\n"), "\r")
	}
	data["user"], data["password"], data["insecureSkipVerify"] = cmp.Or(text("username"), text("user")), text("password"), strconv.FormatBool(login.Insecure)
	if data["user"] == "" || data["password"] == "" {
		return nil, condition.BlockedError{Condition: condition.InvalidSecret.Trouble("Secret %s needs the keys username and password", login.SecretName)}
	}
	if login.CA != "" {
		// Forklift before 2.12 reads only the second.
		data["ca.crt"], data["cacert"] = login.CA, login.CA
	}
	secret, encoded := owned.Empty(secretKind), forklift.Fields{}
	for key, value := range data {
		encoded[key] = base64.StdEncoding.EncodeToString([]byte(value))
	}
	secret.Object["data"] = encoded
	secret.SetName(name(own.ResourceVersion))
	p.projected = append(p.projected, secret)
	return p.keeper.Apply(ctx, p.Object, secret)
}

// pruneHosts finds Hosts and Secrets each by their owner, so that neither is lost track of when the other has gone.
func (p *pass) pruneHosts(ctx context.Context) error {
	keep := append(p.projected, owned.Named(secretKind, p.name(forklift.Source)))
	for _, host := range p.Object.Spec.Hosts {
		keep = append(keep, owned.Named(forklift.Host, p.name(host.ID)))
	}
	hosts, err := p.keeper.List(ctx, p.Object, forklift.Host)
	if err != nil {
		return err
	}
	for _, host := range hosts {
		if slices.ContainsFunc(keep, func(kept *owned.Object) bool { return kept.GetName() == host.GetName() }) {
			name, _, _ := unstructured.NestedString(host.Object, "spec", "secret", "name")
			keep = append(keep, owned.Named(secretKind, name))
		}
	}
	return p.keeper.Prune(ctx, p.Object, keep, forklift.Host, secretKind)
}
