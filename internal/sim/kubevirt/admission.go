package kubevirt

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"slices"
	"time"

	"github.com/google/uuid"
	"gomodules.xyz/jsonpatch/v2"
	admissionv1 "k8s.io/api/admission/v1"
	registration "k8s.io/api/admissionregistration/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/wait"
	virt "kubevirt.io/api/core/v1"
	cdi "kubevirt.io/containerized-data-importer-api/pkg/apis/core/v1beta1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/cluster-api-lathe/lathe/internal/sim/loopback"
)

func (c *Cluster) startAdmission(ctx context.Context) error {
	webhook, err := loopback.Serve(&admission.Webhook{Handler: admission.HandlerFunc(c.admit)})
	if err != nil {
		return err
	}
	c.servers = append(c.servers, webhook)
	err = c.Client.Create(ctx, &registration.MutatingWebhookConfiguration{
		ObjectMeta: metav1.ObjectMeta{Name: "virt-api"},
		Webhooks: []registration.MutatingWebhook{{
			Name:         "virtualmachine-validator.kubevirt.io",
			ClientConfig: registration.WebhookClientConfig{URL: &webhook.URL, CABundle: []byte(webhook.CA())},
			Rules: []registration.RuleWithOperations{{
				Operations: []registration.OperationType{registration.Create, registration.Update},
				Rule:       registration.Rule{APIGroups: []string{"kubevirt.io"}, APIVersions: []string{"v1"}, Resources: []string{"virtualmachines"}},
			}},
			SideEffects: new(registration.SideEffectClassNone), AdmissionReviewVersions: []string{"v1"}, TimeoutSeconds: new(int32(30)),
		}},
	})
	if err != nil {
		return err
	}
	// The rules are in force once a VM without a run strategy is refused.
	return wait.PollUntilContextTimeout(ctx, 20*time.Millisecond, time.Minute, true, func(ctx context.Context) (bool, error) {
		probe := &virt.VirtualMachine{ObjectMeta: metav1.ObjectMeta{Name: "probe", Namespace: "default"}}
		probe.Spec.Template = &virt.VirtualMachineInstanceTemplateSpec{}
		return apierrors.IsInvalid(c.Client.Create(ctx, probe, client.DryRunAll)), nil
	})
}

func (c *Cluster) admit(_ context.Context, request admission.Request) admission.Response {
	var vm virt.VirtualMachine
	if json.Unmarshal(request.Object.Raw, &vm) != nil {
		return admission.Allowed("") // The schema comes next, and refuses a value of the wrong type by its field.
	}
	if causes := check(&vm); len(causes) > 0 {
		return admission.Response{AdmissionResponse: admissionv1.AdmissionResponse{Result: &metav1.Status{
			Code: http.StatusUnprocessableEntity, Reason: metav1.StatusReasonInvalid, Message: causes[0].Message,
			Details: &metav1.StatusDetails{Causes: causes},
		}}}
	}
	// The webhook adds a random firmware UUID, so that a stored VM never equals the one that was sent.
	if request.Operation == admissionv1.Create && vm.Spec.Template.Spec.Domain.Firmware == nil {
		return admission.Patched("", jsonpatch.NewOperation("add", "/spec/template/spec/domain/firmware", map[string]string{"uuid": uuid.NewString()}))
	}
	if c.actsAs(request.Namespace, Harvester) {
		return admission.Patched("", harvesterPatch(request, &vm)...)
	}
	return admission.Allowed("")
}

// check has the main rules of KubeVirt's VM webhook. Those on data volumes are from
// pkg/storage/admitters/data-volume-template.go.
func check(vm *virt.VirtualMachine) (causes []metav1.StatusCause) {
	refuse := func(field, format string, args ...any) {
		causes = append(causes, metav1.StatusCause{Type: metav1.CauseTypeFieldValueInvalid, Field: field, Message: fmt.Sprintf(format, args...)})
	}
	strategies := []virt.VirtualMachineRunStrategy{
		virt.RunStrategyAlways, virt.RunStrategyRerunOnFailure, virt.RunStrategyOnce, virt.RunStrategyManual, virt.RunStrategyHalted,
	}
	if strategy := vm.Spec.RunStrategy; (strategy == nil) == (vm.Spec.Running == nil) {
		refuse("spec.running", "exactly one of running and runStrategy must be set")
	} else if strategy != nil && !slices.Contains(strategies, *strategy) {
		refuse("spec.runStrategy", "%s is no run strategy", *strategy)
	}
	if vm.Spec.Template == nil {
		refuse("spec.template", "is required")
		return causes
	}
	if _, set := vm.Spec.Template.ObjectMeta.Labels[virt.CreatedByLabel]; set {
		refuse("spec.template.metadata.labels", "%s is reserved", virt.CreatedByLabel)
	}
	volumes := vm.Spec.Template.Spec.Volumes
	for i, disk := range vm.Spec.Template.Spec.Domain.Devices.Disks {
		field := fmt.Sprintf("spec.template.spec.domain.devices.disks[%d].name", i)
		if len(validation.IsDNS1123Label(disk.Name)) > 0 || !slices.ContainsFunc(volumes, func(v virt.Volume) bool { return v.Name == disk.Name }) {
			refuse(field, "disk '%s' needs a volume of that name, which is a DNS label", disk.Name)
		}
	}
	for i, disk := range vm.Spec.DataVolumeTemplates {
		used := slices.ContainsFunc(volumes, func(v virt.Volume) bool {
			asDataVolume := v.DataVolume != nil && v.DataVolume.Name == disk.Name
			asClaim := v.PersistentVolumeClaim != nil && v.PersistentVolumeClaim.ClaimName == disk.Name
			return asDataVolume || asClaim
		})
		hasSource := disk.Spec.Source != nil || disk.Spec.SourceRef != nil
		switch field := fmt.Sprintf("spec.dataVolumeTemplates[%d]", i); {
		case !used:
			refuse(field, "no volume uses data volume %s", disk.Name)
		case (disk.Spec.PVC == nil) == (disk.Spec.Storage == nil):
			refuse(field+".spec", "needs exactly one of pvc and storage")
		case hasSource == isPopulatedExternally(disk.Spec):
			refuse(field+".spec", "needs either a source, or a data source in its claim")
		case disk.Namespace != "" && disk.Namespace != vm.Namespace:
			refuse(field+".metadata.namespace", "must be the VM's")
		}
	}
	checkNetworks(vm, refuse)
	return causes
}

func isPopulatedExternally(disk cdi.DataVolumeSpec) bool {
	if disk.PVC != nil {
		return disk.PVC.DataSource != nil || disk.PVC.DataSourceRef != nil
	}
	return disk.Storage.DataSource != nil || disk.Storage.DataSourceRef != nil
}

func isMAC(text string) bool {
	mac, err := net.ParseMAC(text)
	return err == nil && len(mac) == 6
}

// checkNetworks has rules from netiface.go and binding.go in KubeVirt's pkg/network/admitter.
func checkNetworks(vm *virt.VirtualMachine, refuse func(field, format string, args ...any)) {
	networks, cards := vm.Spec.Template.Spec.Networks, vm.Spec.Template.Spec.Domain.Devices.Interfaces
	for i, network := range networks {
		if !slices.ContainsFunc(cards, func(card virt.Interface) bool { return card.Name == network.Name }) {
			refuse(fmt.Sprintf("spec.template.spec.networks[%d].name", i), "network '%s' needs an interface of that name", network.Name)
		}
	}
	for i, card := range cards {
		bindings := 0
		for _, isSet := range []bool{card.Bridge != nil, card.Masquerade != nil, card.SRIOV != nil, card.PasstBinding != nil, card.Binding != nil} {
			if isSet {
				bindings++
			}
		}
		network := slices.IndexFunc(networks, func(network virt.Network) bool { return network.Name == card.Name })
		switch field := fmt.Sprintf("spec.template.spec.domain.devices.interfaces[%d]", i); {
		case network < 0:
			refuse(field+".name", "interface '%s' needs a network of that name", card.Name)
		// A preference can supply the binding, and the stand-in reads none.
		case bindings > 1, bindings == 0 && vm.Spec.Preference == nil:
			refuse(field, "interface '%s' needs exactly one binding", card.Name)
		case card.Masquerade != nil && networks[network].Pod == nil:
			refuse(field+".name", "masquerade needs the pod network")
		case card.MacAddress != "" && !isMAC(card.MacAddress):
			refuse(field+".macAddress", "interface '%s' has a malformed MAC address", card.Name)
		}
	}
}
