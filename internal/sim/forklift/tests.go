package forklift

import (
	"context"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// This file validates the objects that a migration needs, and returns the status that Forklift would give each.

func (f *Forklift) testProvider(ctx context.Context, provider *object) (fields, error) {
	if text(provider, "spec", "type") == "openshift" {
		return ready(), nil
	}
	if text(provider, "spec", "settings", "sdkEndpoint") == "" {
		// Forklift's webhook sets this default.
		return nil, f.client.Patch(ctx, provider, client.RawPatch(types.MergePatchType, []byte(`{"spec": {"settings": {"sdkEndpoint": "vcenter"}}}`)))
	}
	var secret corev1.Secret
	if err := f.follow(ctx, provider, &secret, "secret"); err != nil {
		return refused("SecretNotValid", "The `secret` is not valid."), client.IgnoreNotFound(err)
	}
	status := f.logIn(&secret, text(provider, "spec", "url") == URL, "ConnectionAuthFailed")
	status["secretResourceVersion"] = secret.ResourceVersion
	return status, nil
}

func (f *Forklift) testHost(ctx context.Context, host *object) (fields, error) {
	var secret corev1.Secret
	if err := f.follow(ctx, host, &secret, "secret"); err != nil {
		return nil, err
	}
	if !strings.HasPrefix(text(host, "spec", "id"), "host-") {
		return refused("RefNotValid", "The `id` is not valid."), nil
	}
	// A Host has no condition of its own for a refused login.
	return f.logIn(&secret, true, "ConnectionTestFailed"), nil
}

func (f *Forklift) logIn(secret *corev1.Secret, reachable bool, onRefusal string) fields {
	insecure := string(secret.Data["insecureSkipVerify"]) == "true"
	lacksCA := !insecure && len(secret.Data["ca.crt"]) == 0
	switch {
	case len(secret.Data["user"]) == 0 || lacksCA:
		return refused("SecretNotValid", "The `secret` is not valid.")
	case !reachable:
		return refused("ConnectionTestFailed", "Connection test, failed: dial tcp: no such host")
	case !insecure && string(secret.Data["ca.crt"]) != f.vcenter.CA():
		return refused("ConnectionTestFailed", "Connection test, failed: x509: certificate signed by unknown authority")
	case string(secret.Data["password"]) != Password:
		return refused(onRefusal, "Connection auth failed, error: Cannot complete login due to an incorrect user name or password.")
	case insecure:
		return ready(condition("ConnectionInsecure", "Warn", "TLS is susceptible to machine-in-the-middle attacks when certificate verification is skipped."))
	}
	return ready()
}

func (f *Forklift) testMap(ctx context.Context, mapping *object) (fields, error) {
	for _, side := range []string{"source", "destination"} {
		if err := f.follow(ctx, mapping, empty("Provider"), "provider", side); err != nil {
			return nil, err
		}
	}
	if slices.ContainsFunc(items(mapping, "spec", "map"), func(entry *object) bool { return text(entry, "destination", "storageClass") == "missing" }) {
		return refused("DestinationStorageNotValid", "Destination storage not valid."), nil
	}
	return ready(), nil
}

func (f *Forklift) testPlan(ctx context.Context, plan *object) (fields, error) {
	networks, stores, source := empty("NetworkMap"), empty("StorageMap"), empty("Provider")
	for into, path := range map[*object][]string{networks: {"map", "network"}, stores: {"map", "storage"}, source: {"provider", "source"}} {
		if err := f.follow(ctx, plan, into, path...); err != nil {
			return nil, err
		}
	}
	if text(plan, "spec", "type") == "warm" && text(source, "spec", "settings", "vddkInitImage") == "" {
		return refused("VDDKInitImageUnavailable", "VDDK image is necessary for this type of migration"), nil
	}
	for _, wanted := range items(plan, "spec", "vms") {
		vm := f.find(plan.GetNamespace(), text(wanted, "id"))
		if vm == nil {
			return refused("VMNotFound", "VM not found."), nil
		}
		if problem := checkMaps(vm, networks, stores); problem != nil {
			return problem, nil
		}
	}
	return ready(), nil
}

func checkMaps(vm *VM, networks, stores *object) fields {
	entry := func(mapping *object, id string) *object {
		entries := items(mapping, "spec", "map")
		if i := slices.IndexFunc(entries, func(entry *object) bool { return text(entry, "source", "id") == id }); i >= 0 {
			return entries[i]
		}
		return nil
	}
	onPod := 0
	for _, nic := range vm.NICs {
		mapped := entry(networks, nic.Network.ID)
		if mapped == nil {
			return refused("VMNetworksNotMapped", "VM has unmapped networks.")
		}
		if text(mapped, "destination", "type") == "pod" {
			onPod++
		}
	}
	switch {
	case onPod > 1:
		return refused("VMMultiplePodNetworkMappings", "VM has more than one interface mapped to the pod network.")
	case slices.ContainsFunc(vm.Disks, func(disk Disk) bool { return entry(stores, disk.Datastore.ID) == nil }):
		return refused("VMStorageNotMapped", "VM has unmapped storage.")
	}
	return nil
}
