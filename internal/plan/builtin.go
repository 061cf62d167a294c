package plan

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/equality"
	addonsv1 "sigs.k8s.io/cluster-api/api/addons/v1beta2"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/internal/plan/driver"
)

// Live is what only the controller knows of a plan's cluster. Built-in drivers need it.
type Live struct {
	// LatheCluster is nil until the plan has made it.
	LatheCluster *infrav1.LatheCluster
	// Version is the oldest Kubernetes version in the control plane, or "" if it has none yet.
	Version string
}

// hasSiteSettings is false until the site has reported on the cluster, and again just after a clusterctl move.
func (l Live) hasSiteSettings() bool {
	cluster := l.LatheCluster
	return cluster != nil && cluster.Spec.Binding != nil && len(cluster.Status.SiteSettings) > 0
}

// builtInDriver installs the platform's own driver, of those that drivers has by backend.
func (r renderer) builtInDriver(path, name string, wanted *infrav1.Driver, drivers map[string]driver.Driver) {
	backend := r.spec.ControlPlane.Machine.Blocks.Backend()
	own, exists := drivers[backend]
	if !exists {
		r.addFinding(path+".builtIn", "needs a control plane on one of %s", strings.Join(slices.Sorted(maps.Keys(drivers)), ", "))
		return
	}
	r.checkOneSite(path)
	if own.NeedsCloudController && r.spec.CloudController == nil {
		r.addFinding(path+".builtIn", "needs spec.cloudController on %s, since it reads each Node's zone from the labels that that sets", backend)
	}
	addon := infrav1.Addon{Helm: r.driverChart(path, own, wanted), Manifests: wanted.Manifests}
	input := driver.Input{
		Cluster:   r.live.LatheCluster,
		Images:    r.driverImages(path, own, wanted),
		PodRanges: r.clusterNetwork.Pods.CIDRBlocks,
		Proxy:     r.proxyEnv(),
	}
	var hasCredentials bool
	input.Credentials, hasCredentials = r.driverCredentials(path, own, wanted.Credentials)

	// A ClusterResourceSet overwrites all of a resource's objects when one changes. The base is apart from the config,
	// so that a new password does not undo someone's choice of a default StorageClass.
	var resources []addonsv1.ResourceRef
	if own.Base != nil {
		resources = append(resources, addonsv1.ResourceRef{Kind: Secret.Kind, Name: name + "-base"})
		r.Addons = append(r.Addons, r.object(Secret, name+"-base", resourceSetSecret(own.Base())))
	}
	config := name + "-config"
	resources = append(resources, addonsv1.ResourceRef{Kind: Secret.Kind, Name: config})
	if hasCredentials && r.live.hasSiteSettings() {
		r.Addons = append(r.Addons, r.object(Secret, config, resourceSetSecret(own.Configured(input))))
	} else {
		r.LeftOut = append(r.LeftOut, config)
	}
	r.install(path, name, addon, map[string]any{}, resources)
}

// checkOneSite refuses machines that a driver would not find, since its config has only the plan's site and scope.
func (r renderer) checkOneSite(path string) {
	for _, g := range r.groups {
		hasOtherSite := g.machine.Site != nil && !equality.Semantic.DeepEqual(*g.machine.Site, r.spec.Site)
		scope := g.machine.Scope
		if g.machine.Site == nil {
			scope = cmp.Or(scope, r.spec.Scope)
		}
		if hasOtherSite || scope != r.spec.Scope {
			r.addFinding(path+".builtIn", "serves only the plan's own site and scope, and %s.machine has another", g.path)
			return
		}
	}
}

// driverMinor returns the minor version of Kubernetes that decides the drivers' versions. During an upgrade it is still
// the old one, because a cloud controller must not be newer than the API servers.
func (r renderer) driverMinor() string {
	planned := minorOf(r.spec.Version)
	running := minorOf(r.live.Version)
	if driver.HasDefaults(planned) && driver.HasDefaults(running) {
		return running
	}
	return planned
}

// minorOf turns v1.34.3 into 1.34.
func minorOf(version string) string {
	parts := strings.Split(strings.TrimPrefix(version, "v"), ".")
	return strings.Join(parts[:min(len(parts), 2)], ".")
}

// driverChart returns a driver's chart with the user's changes, or nil if it has none.
func (r renderer) driverChart(path string, own driver.Driver, wanted *infrav1.Driver) *infrav1.Chart {
	if own.Chart == nil {
		if wanted.Helm != nil {
			r.addFinding(path+".helm", "cannot go with builtIn here, since this driver has no chart")
		}
		return nil
	}
	usual := own.Chart(r.driverMinor())
	chart := cmp.Or(wanted.Helm, &infrav1.Chart{})
	if chart.Name != "" || chart.Namespace != "" {
		r.addFinding(path+".helm", "takes only repoURL, version and values with builtIn")
	}
	chart.Name = usual.Name
	chart.RepoURL = cmp.Or(chart.RepoURL, usual.RepoURL)
	chart.Version = cmp.Or(chart.Version, usual.Version)
	if chart.Version == "" {
		r.addFinding(path+".helm.version", "is required, since Lathe has no default for Kubernetes %s", r.driverMinor())
		return nil
	}
	return chart
}

// driverImages returns a driver's images with the user's changes.
func (r renderer) driverImages(path string, own driver.Driver, wanted *infrav1.Driver) map[string]string {
	if own.Images == nil {
		if len(wanted.Images) > 0 {
			r.addFinding(path+".images", "cannot be set for a driver that comes from a chart; use helm.version or helm.values")
		}
		return nil
	}
	images := own.Images(r.driverMinor())
	names := slices.Sorted(maps.Keys(images))
	for _, name := range slices.Sorted(maps.Keys(wanted.Images)) {
		if !slices.Contains(names, name) {
			r.addFinding(path+".images", "has %q, and this driver has only %s", name, strings.Join(names, ", "))
		}
		images[name] = string(wanted.Images[name])
	}
	for _, name := range names {
		if images[name] == "" {
			r.addFinding(path+".images."+name, "is required, since Lathe knows no release of this driver for Kubernetes %s", r.driverMinor())
		}
	}
	return images
}

// driverCredentials returns a driver's keys from its Secret. ok is false if they have not been read or cannot be used.
func (r renderer) driverCredentials(path string, own driver.Driver, named *infrav1.Credentials) (credentials map[string]string, ok bool) {
	path += ".credentials"
	if named == nil {
		if !own.HasOwnIdentity {
			r.addFinding(path, "must name a Secret with %s", strings.Join(own.RequiredKeys, " and "))
		}
		return nil, own.HasOwnIdentity
	}
	if named.Namespace != "" {
		r.addFinding(path+".namespace", "cannot go with builtIn")
	}
	data, read := r.secrets[named.SecretName]
	if !read {
		return nil, false
	}
	credentials, problems := own.ReadCredentials(data)
	for _, problem := range problems {
		r.addFinding(path+".secretName", "in Secret %s, %s", named.SecretName, problem)
	}
	return credentials, len(problems) == 0
}
