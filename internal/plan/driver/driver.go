// Package driver describes each platform's own cloud controller manager and CSI driver: its versions, the credentials
// that it takes, and its objects in the workload cluster. It reads no cluster.
//
// The default versions here reach running clusters, so they must not change. A newer default for a Kubernetes version
// that already has one must be recorded in a plan's spec.made, as kube-vip's lease is.
package driver

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode/utf8"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
)

// maxCredential is the most bytes that one key of a credentials Secret may have.
const maxCredential = 64 << 10

// The names of images in a plan.
const (
	driverImage      = "driver"
	syncerImage      = "syncer"
	provisionerImage = "provisioner"
	attacherImage    = "attacher"
	resizerImage     = "resizer"
	registrarImage   = "registrar"
)

// Driver is a cloud controller manager or a CSI driver.
type Driver struct {
	// Chart is nil unless upstream publishes one. It returns the chart for a Kubernetes minor version such as "1.34", with
	// no version if there is no default for that.
	Chart func(minor string) infrav1.Chart
	// Images is nil for a chart. It returns every image by name, with "" for one that has no default.
	Images func(minor string) map[string]string

	// RequiredKeys must be in the credentials Secret, and optionalKeys may be.
	RequiredKeys []string
	optionalKeys []string
	// checkCredentials returns what else is wrong with the credentials, or "". It is optional.
	checkCredentials func(credentials map[string]string) string
	// HasOwnIdentity is true of a driver that also works without a credentials Secret.
	HasOwnIdentity bool
	// NeedsCloudController is true of a CSI driver that reads what the cloud controller writes on each Node.
	NeedsCloudController bool

	// Base returns the objects that are the same in every cluster. It is nil for a chart.
	Base func() []runtime.Object
	// Configured returns the config, and the workloads that read it.
	Configured func(Input) []runtime.Object
}

// Input is what a driver's objects are made of.
type Input struct {
	// Cluster is bound to its site, and has site settings.
	Cluster *infrav1.LatheCluster
	// Credentials has only the driver's own keys. It is empty if the plan names no Secret.
	Credentials map[string]string
	Images      map[string]string
	PodRanges   []string
	// Proxy has the variables that send requests through the plan's proxy, if it has one.
	Proxy []corev1.EnvVar
}

// CloudControllers and CSIDrivers have the drivers, by backend.
var (
	CloudControllers = map[string]Driver{"vsphere": vsphereCloudController, "oci": ociCloudController, "kubevirt": kubeVirtCloudController}
	CSIDrivers       = map[string]Driver{"vsphere": vsphereCSI, "oci": ociCSI, "kubevirt": kubeVirtCSI}
)

// HasDefaults reports whether the drivers whose versions follow Kubernetes' have one for a minor version.
func HasDefaults(minor string) bool {
	return vsphereChartVersions[minor] != "" && ociVersions[minor] != ""
}

// ReadCredentials picks the driver's keys from a Secret's data. Each problem names a key, and never quotes a value.
func (d Driver) ReadCredentials(data map[string][]byte) (credentials map[string]string, problems []string) {
	credentials = map[string]string{}
	for _, key := range slices.Concat(d.RequiredKeys, d.optionalKeys) {
		// A Secret that was made from a file has the file's last line end.
		value := strings.TrimRight(string(data[key]), "\r\n")
		switch {
		case value == "" && slices.Contains(d.RequiredKeys, key):
			problems = append(problems, "the key "+key+" is missing or empty")
		case len(value) > maxCredential:
			problems = append(problems, fmt.Sprintf("the key %s has more than %d bytes", key, maxCredential))
		case !utf8.ValidString(value), strings.ContainsRune(value, 0):
			problems = append(problems, "the key "+key+" is not text in UTF-8")
		case value != "":
			credentials[key] = value
		}
	}
	if len(problems) > 0 || d.checkCredentials == nil {
		return credentials, problems
	}
	if problem := d.checkCredentials(credentials); problem != "" {
		problems = append(problems, problem)
	}
	return credentials, problems
}

// withSidecars adds the images of Kubernetes' CSI sidecars, except for those that a driver pins itself.
func withSidecars(own map[string]string) map[string]string {
	images := map[string]string{
		provisionerImage: sidecarRegistry + "csi-provisioner:v5.2.0",
		attacherImage:    sidecarRegistry + "csi-attacher:v4.9.0",
		resizerImage:     sidecarRegistry + "csi-resizer:v1.13.2",
		registrarImage:   sidecarRegistry + "csi-node-driver-registrar:v2.13.0",
	}
	maps.Copy(images, own)
	return images
}
