package driver

import (
	"net/netip"
	"strconv"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/internal/sitesettings"
)

// vsphereCAKey is the file in a driver's config directory with the site's CA certificates.
const vsphereCAKey = "ca.pem"

var vsphereKeys = []string{"username", "password"}

// vsphereChartVersions has the chart's version for each minor version of Kubernetes.
var vsphereChartVersions = map[string]string{"1.32": "1.32.2", "1.33": "1.33.0", "1.34": "1.34.0", "1.35": "1.35.1", "1.36": "1.36.0"}

// vsphereCloudController is kubernetes/cloud-provider-vsphere. By default its chart writes no config, and mounts the
// ConfigMap cloud-config. The chart's own config would not do: it has no port, one datacenter, and a key for the CA that the
// program ignores. The program restarts when its config changes, and watches its Secret.
var vsphereCloudController = Driver{
	Chart: func(minor string) infrav1.Chart {
		return infrav1.Chart{RepoURL: "https://kubernetes.github.io/cloud-provider-vsphere", Name: "vsphere-cpi", Version: vsphereChartVersions[minor]}
	},
	RequiredKeys: vsphereKeys,
	Configured:   vsphereCloudControllerObjects,
}

type vsphereCloudConfig struct {
	Global struct {
		SecretName      string `yaml:"secretName"`
		SecretNamespace string `yaml:"secretNamespace"`
	} `yaml:"global"`
	VCenter map[string]vCenterConfig `yaml:"vcenter"`
	Nodes   struct {
		ExcludeInternal string `yaml:"excludeInternalNetworkSubnetCidr,omitempty"`
		ExcludeExternal string `yaml:"excludeExternalNetworkSubnetCidr,omitempty"`
	} `yaml:"nodes,omitempty"`
}

type vCenterConfig struct {
	Server      string   `yaml:"server"`
	Port        int      `yaml:"port"`
	Datacenters []string `yaml:"datacenters"`
	CAFile      string   `yaml:"caFile,omitempty"`
	Thumbprint  string   `yaml:"thumbprint,omitempty"`
	Insecure    bool     `yaml:"insecureFlag,omitempty"`
	IPFamily    []string `yaml:"ipFamily,omitempty"`
}

func vsphereCloudControllerObjects(in Input) []runtime.Object {
	site := in.Cluster.Status.SiteSettings
	// The more usual keys start with the server's name, which rules out an IPv6 address.
	login := secret(metav1.NamespaceSystem, "vsphere-cloud-secret", map[string]string{
		"server_0":   site[sitesettings.Server],
		"username_0": in.Credentials["username"],
		"password_0": in.Credentials["password"],
	})

	port, _ := strconv.Atoi(site[sitesettings.Port]) // It comes from a URL, and 0 stands for the default.
	vCenter := vCenterConfig{
		Server:      site[sitesettings.Server],
		Port:        port,
		Datacenters: strings.Split(site[sitesettings.Datacenters], "\n"),
		Thumbprint:  site[sitesettings.Thumbprint],
		Insecure:    site[sitesettings.Insecure] == "true",
		IPFamily:    ipFamilies(in.PodRanges),
	}
	files := map[string]string{}
	if ca := site[sitesettings.CA]; ca != "" {
		files[vsphereCAKey] = ca
		vCenter.CAFile = configDir + "/" + vsphereCAKey
	}

	config := vsphereCloudConfig{VCenter: map[string]vCenterConfig{vCenter.Server: vCenter}}
	config.Global.SecretName = login.Name
	config.Global.SecretNamespace = login.Namespace
	// The machine that holds kube-vip's address reports it among its own, and it must not become that Node's.
	if virtualIP, err := netip.ParseAddr(in.Cluster.Spec.ControlPlaneEndpoint.Host); err == nil {
		only := netip.PrefixFrom(virtualIP, virtualIP.BitLen()).String()
		config.Nodes.ExcludeInternal = only
		config.Nodes.ExcludeExternal = only
	}
	files["vsphere.conf"] = toYAML(config)
	return []runtime.Object{login, configMap(metav1.NamespaceSystem, "cloud-config", files)}
}

// ipFamilies returns the family of each range, in the cloud controller's spelling.
func ipFamilies(ranges []string) (families []string) {
	for _, each := range ranges {
		if strings.Contains(each, ":") {
			families = append(families, "ipv6")
		} else {
			families = append(families, "ipv4")
		}
	}
	return families
}
