// Package convert turns the manifests of the KubeVirt, OCI and vSphere providers into Lathe's. docs/moving-in.md
// says what becomes of what.
package convert

import (
	"slices"
	"strings"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
)

// Options change what is printed.
type Options struct {
	// Site, if set, is the one site in the workers' config that everything uses.
	Site string
	// Live gives only machine templates, each able to join the old provider's running cluster.
	Live bool
}

// Result is a conversion.
type Result struct {
	Text string
	// Losses have no equivalent, and Notes tell of what is left to do or works differently.
	Losses, Notes []Remark
}

// Remark is about one field, or with no Path about a whole object.
type Remark struct{ Object, Path, Text string }

func (r Remark) String() string {
	return strings.Join(slices.DeleteFunc([]string{r.Object, r.Path, r.Text}, func(part string) bool { return part == "" }), ": ")
}

// provider is one of those whose objects are read.
type provider struct {
	backend, prefix string
	versions        []string
	// cluster and machine fill a Lathe spec from the old one.
	cluster, machine func(*job)
	// helpers are the kinds that become parts of others.
	helpers []string
}

var providers []*provider

// The rules refer back to this list, so it cannot be a variable's own value.
func init() {
	providers = []*provider{
		{"kubevirt", "Kubevirt", []string{"v1alpha1"}, kubevirtCluster, kubevirtMachine, nil},
		{"oci", "OCI", []string{"v1beta1", "v1beta2"}, ociCluster, ociMachine, []string{"OCIClusterIdentity"}},
		{
			"vsphere", "VSphere",
			[]string{"v1alpha3", "v1alpha4", "v1beta1", "v1beta2"},
			vsphereCluster, vsphereMachine,
			[]string{"VSphereClusterIdentity", "VSphereDeploymentZone", "VSphereFailureDomain"},
		},
	}
}

var group = infrav1.GroupVersion.Group

// latheKind returns a kind's provider, and what the kind becomes. That is "" for one that has no object of its own.
func latheKind(kind string) (*provider, string) {
	for _, p := range providers {
		// A kind in the wrong case must not pass for another provider's.
		if strings.HasPrefix(strings.ToLower(kind), p.backend) {
			if rest := strings.TrimPrefix(kind, p.prefix); slices.Contains([]string{"Cluster", "ClusterTemplate", "Machine", "MachineTemplate"}, rest) {
				return p, "Lathe" + rest
			}
			return p, ""
		}
	}
	return nil, ""
}

// run is one conversion.
type run struct {
	Options
	Result
	variables *variables
	objects   []*object
	sites     []*namedSite
}

// Convert returns an error only for text that cannot be read.
func Convert(text []byte, options Options) (Result, error) {
	r := &run{Options: options, variables: &variables{}}
	documents, err := r.read(text)
	if err != nil {
		return Result{}, err
	}
	for _, o := range r.objects {
		r.classify(o)
	}
	for _, o := range r.objects {
		if o.kind == "ClusterClass" && !r.Live {
			r.expectPatches(o)
		}
	}
	for _, o := range r.objects {
		if o.becomes != "" && !o.isMachine() && !r.Live {
			o.output = r.convert(o).object
		}
	}
	for _, o := range r.objects {
		if o.isMachine() {
			o.output = r.convert(o).object
		}
	}
	for _, o := range r.objects {
		if o.provider == nil && !r.Live {
			r.followReferences(o)
		}
	}
	for _, o := range r.objects {
		r.account(o)
	}
	if r.Text, err = r.print(documents); err != nil {
		return Result{}, err
	}
	for _, remarks := range [][]Remark{r.Losses, r.Notes} {
		for i, remark := range remarks {
			remarks[i] = Remark{r.variables.restore(remark.Object), r.variables.restore(remark.Path), r.variables.restore(remark.Text)}
		}
	}
	return r.Result, nil
}

// classify finds out whose an object is, and what becomes of it.
func (r *run) classify(o *object) {
	apiGroup, version, _ := strings.Cut(o.root.at("apiVersion").peek(), "/")
	p, becomes := latheKind(o.kind)
	if p == nil || !strings.HasSuffix(apiGroup, group) {
		return
	}
	o.provider = p
	keep := func(format string, args ...any) { o.lose("is left as it is: "+format, args...) }
	switch {
	case apiGroup != group:
		keep("Lathe has no equivalent of the supervisor API")
	case !slices.Contains(p.versions, version):
		keep("its version %q is none of %s", version, strings.Join(p.versions, ", "))
	case slices.Contains(p.helpers, o.kind):
		o.helper = true
	case becomes == "LatheMachine" && o.root.at("spec.providerID").has():
		if !r.Live {
			keep("Lathe adopts no machine that exists; replace it from a template")
		}
	case becomes != "":
		o.becomes = becomes
	case strings.Contains(o.kind, "MachinePool"):
		keep("Lathe has no machine pools, and a pool needs its own provider's cluster; use a MachineDeployment")
	default:
		keep("Lathe has no equivalent of this kind")
	}
}

// account lists whatever nothing has read.
func (r *run) account(o *object) {
	switch {
	case o.output != nil:
		o.root.unread()
		r.validate(o)
	case !o.helper || r.Live:
	case o.needed:
		o.root.at("spec").unread()
	default:
		o.lose("is left as it is: it would become part of a cluster, and none in the input uses it")
	}
}
