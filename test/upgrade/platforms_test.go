package upgrade

import (
	"slices"
	"strings"

	"github.com/stretchr/testify/require"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/internal/sim/oci"
)

// vmKind is the kind of a VM on any platform.
const vmKind = "VM"

// resource is something on a platform. ID is the platform's own, and empty if the simulator shows none.
type resource struct {
	Kind, Name, ID string
}

// resources returns what the platforms hold, as their administrators see it.
func (l *lab) resources() []resource {
	return slices.Concat(l.kubevirtResources(), l.ociResources(), l.vsphereResources())
}

func (l *lab) kubevirtResources() []resource {
	var all []resource
	for _, vm := range l.list(kubevirtSite, kinds("kubevirt.io", "v1", "VirtualMachine")) {
		all = append(all, resource{Kind: vmKind, Name: vm.GetName(), ID: string(vm.GetUID())})
	}
	others := slices.Concat(
		kinds("kubevirt.io", "v1", "VirtualMachineInstance"), kinds("cdi.kubevirt.io", "v1beta1", "DataVolume"), kinds("", "v1", "Secret", "Service"))
	for _, object := range l.list(kubevirtSite, others) {
		all = append(all, resource{Kind: object.GetKind(), Name: object.GetName(), ID: string(object.GetUID())})
	}
	return all
}

func (l *lab) ociResources() []resource {
	var all []resource
	for _, instance := range l.oci.Live("instances", "") {
		all = append(all, resource{Kind: vmKind, Name: instance.Text("displayName"), ID: instance.Text("id")})
	}
	for _, kind := range []string{"vcns", "subnets", "networkSecurityGroups", "volumes", oci.Network} {
		for _, doc := range l.oci.Live(kind, "") {
			all = append(all, resource{Kind: kind, Name: doc.Text("displayName"), ID: doc.Text("id")})
		}
	}
	// This has every kind, and the load balancers' members, but no ids.
	for _, leftover := range l.oci.Leftovers() {
		kind, name, _ := strings.Cut(leftover, " ")
		all = append(all, resource{Kind: kind, Name: name})
	}
	return all
}

func (l *lab) vsphereResources() []resource {
	var all []resource
	for _, vm := range l.vcenter.VMs("") {
		all = append(all, resource{Kind: vmKind, Name: vm.Name, ID: vm.ID})
	}
	disks, err := l.vcenter.Disks()
	require.NoError(l, err)
	for _, disk := range disks {
		all = append(all, resource{Kind: "disk", Name: disk})
	}
	for _, rule := range l.vcenter.Rules() {
		all = append(all, resource{Kind: "rule", Name: rule})
	}
	return all
}

// resourcesNamed returns the resources with a word in their name.
func (l *lab) resourcesNamed(word string) []resource {
	return slices.DeleteFunc(l.resources(), func(r resource) bool { return !strings.Contains(r.Name, word) })
}

// requireStillThere fails if one of the resources has gone or has been replaced.
func (l *lab) requireStillThere(before []resource) {
	l.Helper()
	require.NotEmpty(l, before)
	now := l.resources()
	missing := slices.DeleteFunc(slices.Clone(before), func(r resource) bool { return slices.Contains(now, r) })
	require.Empty(l, missing, "these have gone from their platform, or have been replaced")
}

// requireNoStrayVM fails unless each LatheMachine has one VM, and the only other VMs are the CLI's and the imports'.
func (l *lab) requireNoStrayVM() {
	l.Helper()
	wanted := slices.Clone(importedVMs)
	for _, backend := range backends {
		wanted = append(wanted, "cli-"+backend)
	}
	var machines infrav1.LatheMachineList
	require.NoError(l, l.management.Client.List(l.Context(), &machines))
	for _, machine := range machines.Items {
		wanted = append(wanted, machine.Name)
	}
	var found []string
	for _, r := range l.resources() {
		if r.Kind == vmKind {
			found = append(found, r.Name)
		}
	}
	require.ElementsMatch(l, wanted, found)
}
