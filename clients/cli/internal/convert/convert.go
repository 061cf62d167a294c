// Package convert turns the manifests of the KubeVirt, OCI and vSphere providers into Lathe's. docs/moving-in.md
// says what becomes of what.
package convert

import (
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/internal/yamllimit"
)

// Options change what is printed.
type Options struct {
	// Site, if set, is the one site in the workers' config that everything uses.
	Site string
	// Live limits the output to machine templates, each of which can join a cluster that the old provider still runs.
	Live bool
}

// Result is the converted text, and what the user should know about it.
type Result struct {
	Text string
	// Losses are the fields and objects that Lathe has no equivalent of.
	Losses []Message
	// Notes say what the user still has to do, and what works differently in Lathe.
	Notes []Message
}

// Message is a loss or a note about one field, or about a whole object if Path is empty.
type Message struct{ Object, Path, Text string }

func (m Message) String() string {
	return strings.Join(slices.DeleteFunc([]string{m.Object, m.Path, m.Text}, func(part string) bool { return part == "" }), ": ")
}

// provider describes a Cluster API provider whose objects can be converted.
type provider struct {
	backend, prefix string
	versions        []string
	// cluster and machine fill a Lathe spec from the old one.
	cluster, machine func(*conversion)
	// helpers are the kinds, such as identities, whose content is folded into the objects that refer to them.
	helpers []string
}

var providers []*provider

// The conversion functions refer to providers, so setting it in its declaration would be an initialization cycle.
func init() {
	providers = []*provider{
		{
			backend:  "kubevirt",
			prefix:   "Kubevirt",
			versions: []string{"v1alpha1"},
			cluster:  kubevirtCluster,
			machine:  kubevirtMachine,
		},
		{
			backend:  "oci",
			prefix:   "OCI",
			versions: []string{"v1beta1", "v1beta2"},
			cluster:  ociCluster,
			machine:  ociMachine,
			helpers:  []string{"OCIClusterIdentity"},
		},
		{
			backend:  "vsphere",
			prefix:   "VSphere",
			versions: []string{"v1alpha3", "v1alpha4", "v1beta1", "v1beta2"},
			cluster:  vsphereCluster,
			machine:  vsphereMachine,
			helpers:  []string{"VSphereClusterIdentity", "VSphereDeploymentZone", "VSphereFailureDomain"},
		},
	}
}

var group = infrav1.GroupVersion.Group

// latheKind returns the provider of an old kind, or nil, and the Lathe kind that replaces it, or "" if none does.
func latheKind(kind string) (*provider, string) {
	for _, p := range providers {
		// Case is ignored here, so that a misspelt kind is reported and not passed on as some other provider's.
		if strings.HasPrefix(strings.ToLower(kind), p.backend) {
			rest := strings.TrimPrefix(kind, p.prefix)
			if slices.Contains([]string{"Cluster", "ClusterTemplate", "Machine", "MachineTemplate"}, rest) {
				return p, "Lathe" + rest
			}
			return p, ""
		}
	}
	return nil, ""
}

// converter holds the state of one call of Convert.
type converter struct {
	Options
	Result
	*index
	variables *variables
	sites     []*namedSite
	// sitesByName and sitesByWanted have the same sites as sites.
	sitesByName   map[string][]*namedSite
	sitesByWanted map[string][]*namedSite
	// copies has a trial's copies of the input's objects. See newTrial.
	copies map[*object]*object
	// notedOnce has the texts that addNoteOnce has added.
	notedOnce map[string]bool
	// patchPaths has the place in the input of each JSON patch, or of the one that it was split from.
	patchPaths map[*yaml.Node]*step
	// patchWork limits the YAML that is parsed and converted again for patches of whole blocks.
	patchWork yamllimit.Counter
}

func newConverter(options Options, objects *index, masked *variables) *converter {
	return &converter{
		Options:       options,
		index:         objects,
		variables:     masked,
		sitesByName:   map[string][]*namedSite{},
		sitesByWanted: map[string][]*namedSite{},
		copies:        map[*object]*object{},
		notedOnce:     map[string]bool{},
		patchPaths:    map[*yaml.Node]*step{},
		patchWork:     yamllimit.Counter{MaxNodes: maxPatchNodes},
	}
}

// Convert converts YAML or JSON manifests. It fails only for text that cannot be parsed or is over a limit. What it
// cannot convert is listed in the result's Losses.
func Convert(text []byte, options Options) (Result, error) {
	cv := newConverter(options, newIndex(), &variables{})
	documents, err := cv.read(text)
	if err != nil {
		return Result{}, err
	}
	for _, o := range cv.objects {
		cv.classify(o)
	}
	cv.relate()
	for _, o := range cv.objects {
		if o.kind == "ClusterClass" && !cv.Live {
			cv.prepareForPatches(o)
		}
	}
	if err := cv.convertAll(); err != nil {
		return Result{}, err
	}
	for _, o := range cv.objects {
		if o.provider == nil && !cv.Live {
			cv.rewriteReferences(o)
			cv.noteExtraResource(o)
		}
	}
	for _, o := range cv.objects {
		cv.reportLeftovers(o)
	}
	cv.addVSphereNotes()
	cv.Text, err = cv.print(documents)
	if err != nil {
		return Result{}, err
	}
	for _, messages := range [][]Message{cv.Losses, cv.Notes} {
		for i, message := range messages {
			messages[i] = Message{
				Object: cv.variables.unmask(message.Object),
				Path:   cv.variables.unmask(message.Path),
				Text:   cv.variables.unmask(message.Text),
			}
		}
	}
	return cv.Result, nil
}

// convertAll sets the output of each cluster and machine. The outputs have a limit of their own, since each machine can
// get a copy of its cluster's settings.
func (cv *converter) convertAll() error {
	var clusters, machines []*object
	for _, o := range cv.objects {
		if o.isMachine() {
			machines = append(machines, o)
		} else if o.isCluster() && !cv.Live {
			clusters = append(clusters, o)
		}
	}
	counter := yamllimit.Counter{MaxNodes: maxNodes}
	// Clusters go before machines, which add their scope to the site that their cluster was given.
	for _, o := range slices.Concat(clusters, machines) {
		o.output = cv.convert(o).object
		if err := counter.Add(o.output); err != nil {
			return fmt.Errorf("the result: %w", err)
		}
	}
	return nil
}

// classify sets an object's provider and new kind, or reports why it is left as it is.
func (cv *converter) classify(o *object) {
	apiGroup, version, _ := strings.Cut(o.root.at("apiVersion").peek(), "/")
	p, newKind := latheKind(o.kind)
	if p == nil || !strings.HasSuffix(apiGroup, group) {
		return
	}
	o.provider = p
	keep := func(format string, args ...any) { o.reportLoss("is left as it is: "+format, args...) }
	switch {
	case apiGroup != group:
		keep("Lathe has no equivalent of the supervisor API")
	case !slices.Contains(p.versions, version):
		keep("its version %q is none of %s", version, strings.Join(p.versions, ", "))
	case slices.Contains(p.helpers, o.kind):
		o.helper = true
	case newKind == "LatheMachine" && o.root.at("spec.providerID").hasValue():
		if !cv.Live {
			keep("Lathe adopts no machine that exists; replace it from a template")
		}
	case newKind != "":
		o.newKind = newKind
	case strings.Contains(o.kind, "MachinePool"):
		keep("Lathe has no machine pools, and a pool needs its own provider's cluster; use a MachineDeployment")
	default:
		keep("Lathe has no equivalent of this kind")
	}
}

// reportLeftovers reports as lost each field of a converted object that no rule has read, and each helper that nothing uses.
func (cv *converter) reportLeftovers(o *object) {
	switch {
	case o.output != nil:
		o.root.reportUnread()
		cv.validate(o)
	case !o.helper || cv.Live:
		// The object is passed on or left out whole.
	case o.used:
		o.root.at("spec").reportUnread()
	default:
		o.reportLoss("is left as it is: it would become part of a cluster, and none in the input uses it")
	}
}
