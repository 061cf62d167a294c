package capi

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	eventsv1 "k8s.io/api/events/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	virt "kubevirt.io/api/core/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/internal/manifest"
	"github.com/cluster-api-lathe/lathe/internal/testutil/wait"
)

const (
	lathe     = "apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1"
	core      = "apiVersion: cluster.x-k8s.io/v1beta2"
	onVSphere = "site: {name: vsphere}, controlPlaneEndpoint: {host: 192.0.2.10}"
	vsphereVM = "vsphere: {template: ubuntu-2404}"
	ociVM     = "oci: {image: ubuntu-2404, shape: VM.Standard.E5.Flex, vnic: {subnet: nodes}}"
	virtVM    = "kubevirt: {virtualMachineTemplate: {spec: {template: {spec: {domain: {memory: {guest: 1Gi}, devices: {}}}}}}}"
	withData  = "bootstrap: {dataSecretName: $-data}"
	// noData names a config that no provider fills.
	noData = "bootstrap: {configRef: {apiGroup: bootstrap.cluster.x-k8s.io, kind: KubeadmConfig, name: none}}"
)

// expand puts the lab's name for each $ that does not name a plan's image.
func (l *lab) expand(text string) string {
	return strings.NewReplacer("$(", "$(", "$", l.name).Replace(text)
}

func (l *lab) tryApply(text string) error { return l.create([]byte(l.expand(text))) }

func (l *lab) create(text []byte) error {
	for _, object := range must(manifest.Read(text)) {
		object.SetNamespace(l.name)
		if err := l.Create(l.Context(), object); err != nil {
			return err
		}
	}
	return nil
}

func (l *lab) apply(text string) {
	l.Helper()
	require.NoError(l, l.tryApply(text))
}

// example applies a file of deploy/examples, with its cluster named after the lab.
func (l *lab) example(name string) {
	text := string(must(os.ReadFile(root + "/deploy/examples/" + name + ".yaml")))
	text = strings.ReplaceAll(text, "[echo, hello]", "[echo, planted-marker]")
	text = regexp.MustCompile(`(?i)(name: )`+name+`\b`).ReplaceAllString(text, "${1}"+l.name)
	require.NoError(l, l.create([]byte(strings.ReplaceAll(text, "site: {name: "+l.name+"}", "site: {name: "+name+"}"))))
}

func ref(kind, name string) string {
	return fmt.Sprintf("infrastructureRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: %s, name: %s}", kind, name)
}

// addCluster makes Cluster $ with a LatheCluster, and the bootstrap Secret $-data.
func (l *lab) addCluster(spec string) {
	l.Helper()
	l.apply("{" + lathe + ", kind: LatheCluster, metadata: {name: $}, spec: {" + spec + "}}")
	l.addBareCluster(ref("LatheCluster", "$"))
}

func (l *lab) addBareCluster(spec string) {
	l.apply("{" + core + ", kind: Cluster, metadata: {name: $}, spec: {" + spec + "}}")
	l.apply(`{apiVersion: v1, kind: Secret, metadata: {name: $-data}, stringData: {value: ` + strconv.Quote(bootstrapData) + "}}")
}

// addMachine makes a Machine and its LatheMachine. A name that ends in "cp" is the control plane's.
func (l *lab) addMachine(name, machineSpec, spec string) {
	l.Helper()
	l.apply("{" + lathe + ", kind: LatheMachine, metadata: {name: " + name + "}, spec: {" + spec + "}}")
	l.addOwner(name, machineSpec)
}

func (l *lab) addOwner(name, machineSpec string) {
	labels := ""
	if strings.HasSuffix(name, "cp") {
		labels = `, labels: {cluster.x-k8s.io/control-plane: ""}`
	}
	l.apply("{" + core + ", kind: Machine, metadata: {name: " + name + labels + "}, spec: {clusterName: $, " + machineSpec + ", " + ref("LatheMachine", name) + "}}")
}

type pointer[T any] interface {
	*T
	client.Object
}

// find returns nil for an object that is not there.
func find[T any, P pointer[T]](l *lab, name string) P {
	object := P(new(T))
	err := l.Get(l.Context(), client.ObjectKey{Name: l.expand(name)}, object)
	if apierrors.IsNotFound(err) {
		return nil
	}
	require.NoError(l, err)
	return object
}

func named[T any, P pointer[T]](l *lab, name string) P {
	object := P(new(T))
	object.SetName(l.expand(name))
	return object
}

func tryPatch[T any, P pointer[T]](l *lab, name, change string, options ...client.PatchOption) error {
	return l.Patch(l.Context(), named[T, P](l, name), l.mergePatch(change), options...)
}

func (l *lab) mergePatch(change string) client.Patch {
	return client.RawPatch(types.MergePatchType, must(yaml.YAMLToJSON([]byte(l.expand(change)))))
}

func patch[T any, P pointer[T]](l *lab, name, change string) {
	l.Helper()
	require.NoError(l, tryPatch[T, P](l, name, change))
}

func remove[T any, P pointer[T]](l *lab, name string) {
	l.Helper()
	require.NoError(l, l.Delete(l.Context(), named[T, P](l, name)))
}

func awaitGone[T any, P pointer[T]](l *lab, name string) {
	l.Helper()
	l.await(fmt.Sprintf("%T %s to go", new(T), name), func() string { return wait.Unless(find[T, P](l, name) == nil, "it is there") })
}

// condition reads as "False Reason: message".
func condition(conditions []metav1.Condition, kind string) string {
	found := meta.FindStatusCondition(conditions, kind)
	if found == nil {
		return "absent"
	}
	return fmt.Sprintf("%s %s: %s", found.Status, found.Reason, found.Message)
}

func (l *lab) awaitMatch(what, pattern string, read func() string) {
	l.Helper()
	l.await(what+" to be "+pattern, func() string {
		seen := read()
		return wait.Unless(regexp.MustCompile("^"+l.expand(pattern)).MatchString(seen), seen)
	})
}

func (l *lab) awaitMachine(name, kind, pattern string) (machine *infrav1.LatheMachine) {
	l.Helper()
	l.awaitMatch(name+"'s "+kind, pattern, func() string {
		machine = find[infrav1.LatheMachine](l, name)
		return condition(machine.Status.Conditions, kind)
	})
	return machine
}

func (l *lab) awaitReady(name, pattern string) *infrav1.LatheMachine {
	l.Helper()
	return l.awaitMachine(name, "Ready", pattern)
}

func (l *lab) awaitCluster(pattern string) (cluster *infrav1.LatheCluster) {
	l.Helper()
	l.awaitMatch("the LatheCluster's Ready", pattern, func() string {
		cluster = find[infrav1.LatheCluster](l, "$")
		return condition(cluster.Status.Conditions, "Ready")
	})
	return cluster
}

// running matches the state of a Machine that is up and confirmed.
const running = "^Running True .* True Confirmed"

// state has a Machine's phase and its LatheMachine's conditions.
func (l *lab) state(machine *clusterv1.Machine) string {
	infra := find[infrav1.LatheMachine](l, machine.Spec.InfrastructureRef.Name)
	if infra == nil {
		return machine.Status.Phase
	}
	return machine.Status.Phase + " " + condition(infra.Status.Conditions, "Ready") + " " + condition(infra.Status.Conditions, "Bootstrapped")
}

// awaitRunning waits until there are just so many Machines, each running and confirmed, and returns their names.
func (l *lab) awaitRunning(count int) (names []string) {
	l.Helper()
	l.await(fmt.Sprint(count, " running Machines"), func() string {
		var (
			machines clusterv1.MachineList
			seen     []string
		)
		require.NoError(l, l.List(l.Context(), &machines))
		names = nil
		for _, machine := range machines.Items {
			state := l.state(&machine)
			if seen = append(seen, state); regexp.MustCompile(running).MatchString(state) {
				names = append(names, machine.Name)
			}
		}
		return wait.Unless(len(names) == count && len(seen) == count, seen)
	})
	return names
}

func (l *lab) scale(deployment string, replicas int) {
	patch[clusterv1.MachineDeployment](l, deployment, fmt.Sprintf("spec: {replicas: %d}", replicas))
}

// vms has the name and id of each of the lab's VMs, as the simulators know them.
func (l *lab) vms() (vms []string) {
	for _, vm := range box.VCenter.VMs("") {
		vms = append(vms, vm.Name+" "+vm.ID)
	}
	for _, instance := range box.OCI.Live("instances", "") {
		vms = append(vms, instance.Text("displayName")+" "+instance.Text("id"))
	}
	var list virt.VirtualMachineList
	require.NoError(l, box.KubeVirt.Client.List(l.Context(), &list))
	for _, vm := range list.Items {
		vms = append(vms, vm.Name+" "+string(vm.UID))
	}
	slices.Sort(vms)
	return slices.DeleteFunc(vms, func(vm string) bool { return !strings.HasPrefix(vm, l.name) })
}

func (l *lab) deleteCluster() {
	l.Helper()
	remove[clusterv1.Cluster](l, "$")
	awaitGone[clusterv1.Cluster](l, "$")
	require.Empty(l, l.vms())
}

// events has the type and reason of each of the controller's events on a LatheMachine, with repeats.
func (l *lab) events(name string) (events []string) {
	var list eventsv1.EventList
	require.NoError(l, l.List(l.Context(), &list))
	for _, event := range list.Items {
		if event.Regarding.Kind == "LatheMachine" && event.Regarding.Name == l.expand(name) {
			if events = append(events, event.Type+" "+event.Reason); event.Series != nil {
				events = append(events, event.Type+" "+event.Reason)
			}
		}
	}
	return events
}

func (l *lab) node(name string) *corev1.Node { return find[corev1.Node](l, name) }
