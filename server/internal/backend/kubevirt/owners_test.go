package kubevirt

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apiextensions "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"github.com/cluster-api-lathe/lathe/internal/sim/kube"
	"github.com/cluster-api-lathe/lathe/internal/testutil/wait"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
	"github.com/cluster-api-lathe/lathe/server/internal/fault"
	"github.com/cluster-api-lathe/lathe/server/internal/workertest"
)

const notTheirs = "names something that is not this tenant's to use, which no allow-list can change"

// partsFor builds a held machine, and returns the names of its disk and of its Secret, which does not exist yet.
func (l *lab) partsFor(tenant, name string) (disk, secret string) {
	request := l.requestFor(tenant, name, template("", rootDisk, rootMount))
	request.Bootstrap = nil
	require.NoError(l.t, l.send(request))
	vm := l.vm(name)
	todo, _ := decode[plan](&vm.ObjectMeta, planKey)
	return vm.Spec.DataVolumeTemplates[0].Name, todo.Secret
}

func TestNoConfigOpensWhatLatheMadeForAnotherTenant(t *testing.T) {
	l := newLab(t)
	disk, secret := l.partsFor("a", "first")
	uses := slices.Concat(secretUses(secret), diskUses(l.namespace, disk), []use{
		inVolume("persistentVolumeClaim.claimName", "persistentVolumeClaim: {claimName: "+disk+"-scratch}"),
		inVolume("hostDisk.path", "hostDisk: {path: /data/"+disk+"/disk.img, type: Disk}"),
		inPodMetadata(`annotations["example.com/mount"]`, "annotations: {example.com/mount: 'secret="+secret+"'}"),
	})
	everything := l.configured("{isolation: Strict, allow: {secrets: ['*'], volumes: ['*'], templates: ['*'], annotations: ['*'], fields: ['*']}}")
	for _, use := range uses {
		assert.Equal(t, notTheirs, l.refusal("b", use))
		assert.Equal(t, notTheirs, everything.refusal("b", use))
		assert.Empty(t, l.errorsOf("a", use.spec), "a tenant's own: %s", use.field)
		assert.Empty(t, l.errorsOf("", use.spec), "an administrator's call: %s", use.field)
	}
	assert.Equal(t, notTheirs, l.refusal("b", inVolume("later.from", "later: {from: "+secret+"}")))

	// A data volume of the same name is the template's own, and gets another name. A memory dump does not follow it.
	namesake := "dataVolumeTemplates: [{metadata: {name: " + disk + "}, spec: {storage: {}, source: {blank: {}}}}]"
	mount := "{name: v, dataVolume: {name: " + disk + "}}"
	assert.Equal(t, notTheirs, l.refusal("b", use{
		"spec.template.spec.volumes[1].memoryDump.claimName", template("", namesake, "volumes: ["+mount+", {name: d, memoryDump: {claimName: "+disk+"}}]"),
	}))
	require.NoError(t, l.send(l.requestFor("b", "second", template("", namesake, "volumes: ["+mount+"]"))))
	assert.NotEqual(t, disk, l.vm("second").Spec.Template.Spec.Volumes[0].DataVolume.Name)

	for i, tenant := range []string{"a", ""} {
		disk, secret := l.partsFor(tenant, fmt.Sprint(strings.Repeat("n", 62), i))
		assert.Equal(t, notTheirs, l.refusal("b", diskUses(l.namespace, disk)[0]))
		assert.Equal(t, notTheirs, l.refusal("b", secretUses(secret)[0]))
	}
	assert.Empty(t, l.errorsOf("b", diskUses(l.namespace, "ubuntu-template1")[0].spec), "a name that only looks like a part's")
}

func TestWhatLeadsToAnyMachineIsRefused(t *testing.T) {
	l := newLab(t)
	for problem, uses := range map[string][]use{
		notTheirs: {
			// No machine has this name yet.
			diskUses(l.namespace, "persistent-state-for-later")[0],
			diskUses(l.namespace, "prime-6ba7b810-9dad-11d1-80b4-00c04fd430c8")[0],
		},
		"is KubeVirt's to set": {
			inDisk(`metadata.labels["persistent-state-for"]`, "labels: {persistent-state-for: later}", "storage: {}, source: {blank: {}}"),
		},
		"is Lathe's to set":      {inPodMetadata(`labels["`+ownerLabel+`"]`, "labels: {"+ownerLabel+": x}")},
		`must be spelt "labels"`: {inPodMetadata("Labels", "Labels: {"+ownerLabel+": x}")},
		"cannot be under /var/lib/kubelet/, which leads to other machines' Secrets and disks": {
			inVolume("hostDisk.path", "hostDisk: {path: /data/../var//lib/kubelet/pods/x, type: Disk}"),
		},
	} {
		for _, use := range uses {
			assert.Equal(t, problem, l.refusal("b", use))
		}
	}

	var volumes []string
	for i := range maxReferences + 1 {
		volumes = append(volumes, fmt.Sprintf("{name: v%d, secret: {secretName: s%[1]d}}", i))
	}
	err := l.send(l.requestFor("b", "many", template("", "", "volumes: ["+strings.Join(volumes, ", ")+"]")))
	assert.Contains(t, workertest.Refused(t, err, fault.InvalidSpec)[templatePath], "the limit is 64")
}

func TestCopiesAndSnapshotsOfAnotherTenantsPartsAreRefused(t *testing.T) {
	l := newLab(t)
	disk, _ := l.partsFor("a", "first")
	snapshotCRD := kube.OpenCRD(snapshots.Group, snapshots.Version, "VolumeSnapshot", snapshots.Resource, apiextensions.NamespaceScoped)
	snapshotCRD.Annotations = map[string]string{apiextensions.KubeAPIApprovedAnnotation: "unapproved, for a test"}
	require.NoError(t, l.cluster.Install(snapshotCRD))
	add := func(text string) {
		object := &unstructured.Unstructured{}
		require.NoError(t, yaml.Unmarshal([]byte(text), object))
		object.SetNamespace(l.namespace)
		require.NoError(t, l.cluster.Client.Create(t.Context(), object))
	}
	marked := fmt.Sprintf("annotations: {%s: %q}", marksKey, l.vm("first").Annotations[marksKey])
	add("{apiVersion: v1, kind: Secret, metadata: {name: restored, " + marked + "}}")
	add("{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: restored, " + marked + "}, " +
		"spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}")
	add("{apiVersion: cdi.kubevirt.io/v1beta1, kind: DataVolume, metadata: {name: orphan, " + marked + "}, spec: {storage: {}, source: {blank: {}}}}")
	add("{apiVersion: snapshot.storage.k8s.io/v1, kind: VolumeSnapshot, metadata: {name: nightly}, spec: {source: {persistentVolumeClaimName: " + disk + "}}}")
	add("{apiVersion: cdi.kubevirt.io/v1beta1, kind: DataSource, metadata: {name: latest}, spec: {source: {snapshot: {namespace: " + l.namespace + ", name: nightly}}}}")
	require.NoError(t, l.cluster.Client.Create(t.Context(), &corev1.Secret{ObjectMeta: l.meta("unmarked")}))

	role := read(l, "lathe", &rbacv1.Role{})
	role.Rules = append(role.Rules, rbacv1.PolicyRule{
		APIGroups: []string{"", snapshots.Group, dataSources.Group}, Resources: []string{claims.Resource, snapshots.Resource, dataSources.Resource}, Verbs: []string{"get"},
	})
	require.NoError(t, l.cluster.Client.Update(t.Context(), role))
	restored := diskUses(l.namespace, "restored")[0]
	wait.For(t, "the optional rights to hold", func() string { return wait.Unless(len(l.errorsOf("b", restored.spec)) > 0, "no error") })

	for _, use := range []use{
		restored, secretUses("restored")[0], diskUses(l.namespace, "orphan")[0],
		inSource("snapshot.name", "snapshot: {namespace: "+l.namespace+", name: nightly}"),
		inStorage("dataSource.name", "dataSource: {apiGroup: snapshot.storage.k8s.io, kind: VolumeSnapshot, name: nightly}"),
		inDisk("spec.sourceRef.name", "", "storage: {}, sourceRef: {kind: DataSource, name: latest}"),
	} {
		assert.Equal(t, notTheirs, l.refusal("b", use))
		assert.Empty(t, l.errorsOf("a", use.spec), use.field)
	}
	assert.Empty(t, l.errorsOf("b", secretUses("unmarked")[0].spec))

	golden, _ := l.partsFor("", "golden")
	add("{apiVersion: cdi.kubevirt.io/v1beta1, kind: DataSource, metadata: {name: golden}, spec: {source: {pvc: {namespace: " + l.namespace + ", name: " + golden + "}}}}")
	assert.Empty(t, l.errorsOf("b", inDisk("spec.sourceRef.name", "", "storage: {}, sourceRef: {kind: DataSource, name: golden}").spec))
	assert.Equal(t, notTheirs, l.refusal("b", diskUses(l.namespace, golden)[0]), "only what an administrator has published is open")
}

func TestATenantStaysOutOfAnothersNamespace(t *testing.T) {
	base := newLab(t)
	ours, theirs := base.namespace, base.namespace+"-other"
	inTheirs := func(name string) *lathev1.CreateMachineRequest {
		request := base.requestFor(ours, name, plainSpec)
		request.Ref.Scope = theirs
		return request
	}
	earlier := inTheirs("earlier")
	earlier.Bootstrap = nil
	require.NoError(t, base.configured("{tenants: ['*'], scopes: ['{tenant}-other']}").send(earlier))

	l := base.configured("{tenants: ['*'], scopes: ['lab-*'], kubevirt: {tenantNamespace: true, sharedNamespaces: ['lab-*']}}")
	workertest.Refused(t, l.send(inTheirs("m")), fault.ScopeNotAllowed)
	_, err := l.Clusters.Ensure(t.Context(), &lathev1.EnsureClusterRequest{Ref: inTheirs("c").GetRef()})
	workertest.Refused(t, err, fault.ScopeNotAllowed)
	_, err = l.Sites.Validate(t.Context(), &lathev1.ValidateRequest{Ref: &lathev1.Selector{Site: workertest.SiteName, Tenant: ours, Scope: theirs}})
	workertest.Refused(t, err, fault.ScopeNotAllowed)
	for _, use := range []use{
		inSource("pvc.namespace", "pvc: {namespace: "+theirs+", name: data}"),
		inInstance("networks[0].multus.networkName", "networks: [{name: lan, multus: {networkName: "+theirs+"/lan}}]"),
	} {
		assert.Contains(t, l.refusal(ours, use), "sharedNamespaces")
	}

	// A namespace that is shared in full still does not give away what Lathe made there.
	request := base.requestFor(theirs, "first", template("", rootDisk, rootMount))
	require.NoError(t, l.send(request))
	other := *l
	other.namespace = theirs
	disk := other.vm("first").Spec.DataVolumeTemplates[0].Name
	sharing := base.configured("kubevirt: {tenantNamespace: true, sharedNamespaces: [" + theirs + "]}")
	assert.Equal(t, notTheirs, sharing.refusal(ours, inSource("pvc.name", "pvc: {namespace: "+theirs+", name: "+disk+"}")))
	assert.Empty(t, sharing.errorsOf(ours, inSource("pvc.name", "pvc: {namespace: "+theirs+", name: image}").spec))

	// A machine that is there already can still be started and deleted.
	earlier.Bootstrap = workertest.Text(userData)
	require.NoError(t, l.send(earlier))
	wait.For(t, "the earlier machine to go", func() string {
		answer, err := l.Machines.Delete(t.Context(), &lathev1.DeleteMachineRequest{Ref: earlier.GetRef()})
		require.NoError(t, err)
		return wait.Unless(answer.GetGone(), answer)
	})
}
