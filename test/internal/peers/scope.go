package peers

import (
	"context"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
)

// scope is one reconcile of one object. Changes to the object are saved when it ends.
type scope struct {
	*Provider
	ctx    context.Context
	object *unstructured.Unstructured
}

// save writes what differs from the object as it was read.
func (s *scope) save(read *unstructured.Unstructured) (changed bool, err error) {
	if reflect.DeepEqual(read, s.object) {
		return false, nil
	}
	// Like Cluster API's patch helper, this sends only the difference, and asks for no resource version.
	if err := s.client.Patch(s.ctx, s.object.DeepCopy(), client.MergeFrom(read)); err != nil {
		return true, client.IgnoreNotFound(err)
	}
	return true, client.IgnoreNotFound(s.client.Status().Patch(s.ctx, s.object, client.MergeFrom(read)))
}

// record adds to the provider's Changes.
func (s *scope) record(verb, what, name string) {
	s.changes = append(s.changes, verb+" "+what+" "+name)
}

func (s *scope) isDeleting() bool { return s.object.GetDeletionTimestamp() != nil }

// finalizer returns the name that all three providers give the finalizer of a kind.
func (s *scope) finalizer() string { return strings.ToLower(s.object.GetKind()) + "." + group }

// addFinalizer reports whether the finalizer was missing. It adds none once deletion has begun.
func (s *scope) addFinalizer() (added bool) {
	if s.isDeleting() {
		return false
	}
	return controllerutil.AddFinalizer(s.object, s.finalizer())
}

func (s *scope) removeFinalizer() { controllerutil.RemoveFinalizer(s.object, s.finalizer()) }

// isPaused follows IsPaused in Cluster API's util/annotations. The cluster may be nil.
func (s *scope) isPaused(cluster *clusterv1.Cluster) bool {
	_, annotated := s.object.GetAnnotations()[clusterv1.PausedAnnotation]
	return annotated || (cluster != nil && ptr.Deref(cluster.Spec.Paused, false))
}

func (s *scope) get(name string, into client.Object) error {
	return s.client.Get(s.ctx, client.ObjectKey{Name: name}, into)
}

func (s *scope) getKind(kind schema.GroupVersionKind, name string) (*unstructured.Unstructured, error) {
	object := newObject(kind, name)
	return object, s.get(name, object)
}

func newObject(kind schema.GroupVersionKind, name string) *unstructured.Unstructured {
	object := &unstructured.Unstructured{}
	object.SetGroupVersionKind(kind)
	object.SetName(name)
	return object
}

// ownerName returns the name of an object's owner of a kind, or "". Like the providers, it ignores the owner's UID.
func ownerName(object client.Object, kind string) string {
	for _, owner := range object.GetOwnerReferences() {
		if owner.Kind == kind {
			return owner.Name
		}
	}
	return ""
}

// ownerMachine returns nil for an object without such an owner, and an error if the owner is gone.
func (s *scope) ownerMachine(object client.Object) (*clusterv1.Machine, error) {
	name := ownerName(object, "Machine")
	if name == "" {
		return nil, nil
	}
	machine := &clusterv1.Machine{}
	return machine, s.get(name, machine)
}

// ownerCluster returns nil if the object has no such owner, and an error if the owner is gone.
func (s *scope) ownerCluster() (*clusterv1.Cluster, error) {
	name := ownerName(s.object, "Cluster")
	if name == "" {
		return nil, nil
	}
	cluster := &clusterv1.Cluster{}
	return cluster, s.get(name, cluster)
}

// labelledCluster returns the Cluster that an object's label names, or nil if there is none.
func (s *scope) labelledCluster(object client.Object) (*clusterv1.Cluster, error) {
	name := object.GetLabels()[clusterv1.ClusterNameLabel]
	if name == "" {
		return nil, nil
	}
	cluster := &clusterv1.Cluster{}
	if err := s.get(name, cluster); err != nil {
		return nil, client.IgnoreNotFound(err)
	}
	return cluster, nil
}

// own makes the object an owner of another, but not its controller. It replaces a reference to an earlier namesake, as
// EnsureOwnerRef in Cluster API's util does.
func (s *scope) own(owned client.Object) {
	own := metav1.OwnerReference{APIVersion: s.object.GetAPIVersion(), Kind: s.object.GetKind(), Name: s.object.GetName(), UID: s.object.GetUID()}
	owners := owned.GetOwnerReferences()
	i := slices.IndexFunc(owners, func(other metav1.OwnerReference) bool { return other.Kind == own.Kind && other.Name == own.Name })
	if i < 0 {
		owners = append(owners, own)
	} else {
		owners[i] = own
	}
	owned.SetOwnerReferences(owners)
}

// createOrPatch makes an edit to an object in the provider's namespace, which it creates if need be.
func (s *scope) createOrPatch(object client.Object, edit func()) (created bool, err error) {
	object.SetNamespace(s.options.Namespace)
	result, err := controllerutil.CreateOrPatch(s.ctx, s.client, object, func() error {
		edit()
		return nil
	})
	return result == controllerutil.OperationResultCreated, err
}

// bootstrapSecret returns errWaiting until the machine has its data.
func (s *scope) bootstrapSecret(machine *clusterv1.Machine) (*corev1.Secret, error) {
	if machine.Spec.Bootstrap.DataSecretName == nil {
		return nil, errWaiting
	}
	secret := &corev1.Secret{}
	return secret, s.get(*machine.Spec.Bootstrap.DataSecretName, secret)
}

func isControlPlane(machine *clusterv1.Machine) bool {
	return metav1.HasLabel(machine.ObjectMeta, clusterv1.MachineControlPlaneLabel)
}

// nodes returns a client for a workload cluster's Nodes.
func (s *scope) nodes(cluster string) (corev1client.NodeInterface, error) {
	var secret corev1.Secret
	if err := s.get(cluster+"-kubeconfig", &secret); err != nil {
		return nil, err
	}
	config, err := clientcmd.RESTConfigFromKubeConfig(secret.Data["value"])
	if err != nil {
		return nil, err
	}
	config.Timeout = 2 * time.Second
	core, err := corev1client.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	return core.Nodes(), nil
}

// setNodeProviderID does what CAPK does itself, and what the platform's cloud controller does for the other two.
func (s *scope) setNodeProviderID(machine *clusterv1.Machine, node, providerID string) error {
	if machine.Status.NodeRef.IsDefined() {
		return nil
	}
	nodes, err := s.nodes(machine.Spec.ClusterName)
	if err != nil {
		return err
	}
	patch := fmt.Appendf(nil, `{"spec": {"providerID": %q}}`, providerID)
	if _, err := nodes.Patch(s.ctx, node, types.MergePatchType, patch, metav1.PatchOptions{}); err != nil {
		return fmt.Errorf("setting the Node's provider ID: %w", err)
	}
	return nil
}

// field decodes the value at a dotted path. It returns the zero value for one that is absent or of another type, which
// the real CRDs would have refused.
func field[T any](object *unstructured.Unstructured, path string) (value T) {
	raw, _, _ := unstructured.NestedFieldNoCopy(object.Object, strings.Split(path, ".")...)
	text, _ := json.Marshal(raw) // It came from JSON.
	_ = json.Unmarshal(text, &value)
	return value
}

// setField stores a value at a dotted path, in the form that it has when it is read back.
func setField[T any](object *unstructured.Unstructured, path string, value T) {
	var raw any
	text, _ := json.Marshal(value) // Callers pass only plain data.
	_ = utiljson.Unmarshal(text, &raw)
	_ = unstructured.SetNestedField(object.Object, raw, strings.Split(path, ".")...)
}
