package peers

import (
	"cmp"
	"crypto/sha256"
	"embed"
	"fmt"
	"strings"
	"text/template"

	"github.com/cluster-api-lathe/lathe/internal/sim/oci"
	"github.com/cluster-api-lathe/lathe/internal/sim/vcenter"
)

//go:embed manifests
var manifests embed.FS

// Cluster describes a typical cluster. Only Name is required.
type Cluster struct {
	Name string
	// Version is Kubernetes's. The default is v1.33.4.
	Version string
	// ControlPlanes and Workers are numbers of machines, each 1 by default.
	ControlPlanes, Workers int
	// Image is a vSphere template, a container image or the name of an Oracle Cloud image. The default suits the simulator.
	Image string
	// AddressPool has machines on vSphere claim their addresses, which needs StartIPAM.
	AddressPool bool
	// ClassicBalancer asks for a classic load balancer on Oracle Cloud, in place of a network load balancer.
	ClassicBalancer bool
}

// values are what the files in manifests can use.
type values struct {
	Cluster
	Namespace, Prefix                      string
	Server, Thumbprint, Username, Password string
	Compartment                            string
	// Zones are vSphere's. Their objects are in no namespace, so their names start with the cluster's.
	Zones []string
}

// Manifest returns a cluster's objects, for the provider's namespace. Its KubeadmControlPlane is NAME-control-plane and
// its MachineDeployment NAME-workers, and each has a machine template of the same name. On vSphere, Manifest also makes a
// folder for each of the cluster's two zones.
func (p *Provider) Manifest(cluster Cluster) (string, error) {
	v := values{Cluster: cluster, Namespace: p.options.Namespace, Prefix: definitions[p.backend].prefix}
	v.Version = cmp.Or(v.Version, "v1.33.4")
	v.ControlPlanes = cmp.Or(v.ControlPlanes, 1)
	v.Workers = cmp.Or(v.Workers, 1)
	switch p.backend {
	case "vsphere":
		center := p.options.VCenter
		v.Image = cmp.Or(v.Image, vcenter.Template)
		v.Server = strings.TrimPrefix(center.URL, "https://")
		v.Thumbprint = strings.ReplaceAll(fmt.Sprintf("% X", sha256.Sum256(center.Certificate.Raw)), " ", ":")
		v.Username = vcenter.Username
		v.Password = center.Password()
		v.Zones = []string{v.Name + "-east", v.Name + "-west"}
		for _, zone := range v.Zones {
			center.AddFolder(zone)
		}
	case "kubevirt":
		v.Image = cmp.Or(v.Image, "registry.example.com/ubuntu-2404:"+v.Version)
	case "oci":
		images := p.options.OCI.Live("images", cmp.Or(v.Image, oci.Image))
		if len(images) == 0 {
			return "", fmt.Errorf("there is no image %q", v.Image)
		}
		v.Image = images[0].Text("id")
		v.Compartment = p.options.OCI.Compartment
	}
	files, err := template.ParseFS(manifests, "manifests/cluster.yaml", "manifests/"+p.backend+".yaml")
	if err != nil {
		return "", err
	}
	var text strings.Builder
	err = files.Execute(&text, v)
	return text.String(), err
}
