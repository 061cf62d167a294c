package kubevirt

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	virt "kubevirt.io/api/core/v1"

	"github.com/cluster-api-lathe/lathe/server/internal/backend"
	"github.com/cluster-api-lathe/lathe/server/internal/fault"
)

const (
	fieldManager = "lathe"
	// maxRounds bounds how often one call retries after a write conflict with another worker.
	maxRounds = 4
	// harvesterStrategyKey is an annotation. Harvester gives a VM that leaves Halted the run strategy in it, or else
	// RerunOnFailure, whichever one the update asked for. Nothing else reads it.
	harvesterStrategyKey = "harvesterhci.io/vmRunStrategy"
)

// LooksFree is always true, since the API server refuses a second VM of a name.
func (*site) LooksFree(backend.Key) bool { return true }

// Create makes the VM before its Secret, which the VM then owns. Whenever a worker dies, no Secret is left
// without a VM, and no VM starts without its Secret.
func (s *site) Create(ctx context.Context, req backend.CreateRequest) (backend.Machine, error) {
	if err := checkDNSIsUsed(req.Spec).Err(fault.InvalidSpec); err != nil {
		return backend.Machine{}, err
	}
	wanted, err := buildVM(req, s.shared)
	if err != nil {
		return backend.Machine{}, err
	}
	if err := s.checkBounds(ctx, req); err != nil {
		return backend.Machine{}, err
	}
	if err := s.admit(ctx, req, wanted); err != nil {
		return backend.Machine{}, err
	}
	var made *unstructured.Unstructured
	err = req.Build(ctx, s.Clock, func(ctx context.Context) (err error) {
		made, err = s.objects.Resource(vms).Namespace(req.Scope).Create(ctx, wanted,
			metav1.CreateOptions{FieldManager: fieldManager, FieldValidation: metav1.FieldValidationStrict})
		return err
	})
	if apierrors.IsAlreadyExists(err) {
		return s.namesake(ctx, backend.Key{Scope: req.Scope, Name: req.Marks.Name})
	}
	if err != nil {
		return backend.Machine{}, refusedTemplate(err)
	}
	vm, err := convert[virtualMachine](made)
	if err != nil {
		return backend.Machine{}, err
	}
	return (&foundVM{site: s, parts: parts{vm: vm}}).Advance(ctx, backend.Goal{Data: req.Data})
}

// namesake handles a name conflict on create. It reports on the existing VM if another worker has just created it, and
// returns NAME_TAKEN if Lathe did not.
func (s *site) namesake(ctx context.Context, key backend.Key) (backend.Machine, error) {
	vm, err := get[virtualMachine](ctx, s, vms, key)
	if err != nil {
		return backend.Machine{}, err
	}
	if vm == nil {
		return backend.Machine{}, fault.New(fault.BackendBusy, "a VM called %s has just been removed", key.Name)
	}
	if _, ours := marksOf(vm); !ours {
		return backend.Machine{}, fault.New(fault.NameTaken, "namespace %s already has a VM called %s that Lathe did not make", key.Scope, key.Name)
	}
	found := &foundVM{site: s}
	err = found.complete(ctx, vm)
	return found.Report(), err
}

func (f *foundVM) Advance(ctx context.Context, goal backend.Goal) (backend.Machine, error) {
	for range maxRounds {
		changes, err := f.nextChanges(ctx, goal)
		if err != nil || len(changes) == 0 {
			return f.Report(), err
		}
		before := f.vm.Annotations[progressKey]
		refusal := f.patch(ctx, progressKey, changes)
		if !apierrors.IsInvalid(refusal) && !isAbsent(refusal, f.vm.Name) {
			return f.Report(), classify(refusal)
		}
		// The API server reports a failed JSON patch "test" like any other invalid patch. Read the VM again to tell
		// them apart: if its progress has changed, another worker wrote first.
		if there, err := f.reread(ctx); err != nil {
			return backend.Machine{}, err
		} else if !there {
			break
		}
		if before != "" && f.vm.Annotations[progressKey] == before {
			return backend.Machine{}, classify(refusal)
		}
	}
	return backend.Machine{}, fault.New(fault.BackendBusy, "something else is changing or removing the VM")
}

// operation is a step of a JSON patch.
type operation struct {
	Op    string `json:"op"`
	Path  string `json:"path"`
	Value string `json:"value"`
}

var progressPath = annotationPath(progressKey)

func annotationPath(key string) string {
	return "/metadata/annotations/" + strings.ReplaceAll(key, "/", "~1")
}

// nextChanges delivers the data if that is due, and returns what then has to change on the VM.
func (f *foundVM) nextChanges(ctx context.Context, goal backend.Goal) (changes []operation, err error) {
	done, _ := decode[progress](&f.vm.ObjectMeta, progressKey)
	next := done
	switch m := f.Report(); {
	case m.Status.Final():
	case m.Started():
		wanted := goal.Merge(m.Progress)
		next.Started = true
		next.Confirmed = wanted.Confirmed()
		next.Check = wanted.Check
		if next.Confirmed && !done.Confirmed {
			next.RootHolder = f.rootHolder()
		}
	case goal.Data != nil:
		// A VM whose plan is damaged has failed, and does not get here.
		todo, _ := decode[plan](&f.vm.ObjectMeta, planKey)
		next, err = f.deliver(ctx, todo, goal.Data)
		if err != nil {
			return nil, err
		}
		changes = f.setStrategy(virt.VirtualMachineRunStrategy(todo.RunStrategy))
	}
	if next == done {
		return nil, nil
	}
	next.UID = f.vm.UID
	return append(changes, operation{"add", progressPath, backend.Encode(next)}), nil
}

// setStrategy returns the changes that give the VM a run strategy.
func (f *foundVM) setStrategy(strategy virt.VirtualMachineRunStrategy) []operation {
	changes := []operation{{"add", "/spec/runStrategy", string(strategy)}}
	if f.vm.Spec.Running != nil {
		changes = append(changes, operation{Op: "remove", Path: "/spec/running"})
	}
	if strategy != virt.RunStrategyHalted && f.vm.Annotations[harvesterStrategyKey] == "" {
		changes = append(changes, operation{"add", annotationPath(harvesterStrategyKey), string(strategy)})
	}
	return changes
}

// patch applies changes only if the VM's UID and the annotation with a key are still as read. It does not use the
// resourceVersion as the precondition, because KubeVirt's own updates keep changing that.
func (f *foundVM) patch(ctx context.Context, key string, changes []operation) error {
	stored, isStored := f.vm.Annotations[key]
	unchanged := operation{"test", annotationPath(key), stored}
	if !isStored {
		// A JSON patch cannot test that an annotation is absent.
		unchanged = operation{"test", "/metadata/resourceVersion", f.vm.ResourceVersion}
	}
	body, err := json.Marshal(append([]operation{{"test", "/metadata/uid", string(f.vm.UID)}, unchanged}, changes...))
	if err != nil {
		return err
	}
	raw, err := f.site.objects.Resource(vms).Namespace(f.vm.Namespace).Patch(ctx, f.vm.Name, types.JSONPatchType, body,
		metav1.PatchOptions{FieldManager: fieldManager})
	if err != nil {
		return err
	}
	vm, err := convert[virtualMachine](raw)
	if err == nil {
		f.vm = vm
	}
	return err
}

// deliver creates the VM's bootstrap Secret unless it exists. It returns the progress that belongs to the data in the
// Secret, which may be an earlier call's.
func (f *foundVM) deliver(ctx context.Context, todo plan, data *backend.Data) (progress, error) {
	if err := todo.refuses(data).Err(fault.InvalidSpec); err != nil {
		return progress{}, err
	}
	next := progress{Started: true, Check: data.Check}
	content := map[string]any{"userdata": base64.StdEncoding.EncodeToString(data.Content)}
	if todo.NetworkData != "" {
		content["networkdata"] = base64.StdEncoding.EncodeToString([]byte(todo.NetworkData))
	}
	secret := &unstructured.Unstructured{Object: map[string]any{"apiVersion": "v1", "kind": "Secret", "immutable": true, "data": content}}
	secret.SetName(todo.Secret)
	secret.SetLabels(map[string]string{machineLabel: f.vm.Name})
	secret.SetAnnotations(map[string]string{marksKey: f.vm.Annotations[marksKey], progressKey: backend.Encode(next)})
	secret.SetOwnerReferences([]metav1.OwnerReference{controllerReference(f.vm)})
	_, err := f.site.objects.Resource(secrets).Namespace(f.vm.Namespace).Create(ctx, secret, metav1.CreateOptions{FieldManager: fieldManager})
	if apierrors.IsAlreadyExists(err) {
		var first *metav1.PartialObjectMetadata
		first, err = f.site.headers.Resource(secrets).Namespace(f.vm.Namespace).Get(ctx, todo.Secret, metav1.GetOptions{})
		if err == nil {
			next, _ = decode[progress](&first.ObjectMeta, progressKey)
			if !next.Started || first.Annotations[marksKey] != f.vm.Annotations[marksKey] {
				return next, fault.New(fault.NameTaken, "Secret %s is not the one that Lathe made for the VM", todo.Secret)
			}
		}
	}
	if err != nil {
		return next, fmt.Errorf("storing the bootstrap data: %w", classify(err))
	}
	return next, nil
}

func controllerReference(vm *virtualMachine) metav1.OwnerReference {
	return metav1.OwnerReference{APIVersion: vms.GroupVersion().String(), Kind: "VirtualMachine", Name: vm.Name, UID: vm.UID, Controller: new(true)}
}
