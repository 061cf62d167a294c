package capi

import (
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	admission "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/cluster-api-lathe/lathe/internal/testutil/wait"
)

// adoptBesideOthers has a policy in place of the old provider's webhooks, and a template that only its owners show to be shared.
func (p *peerLab) adoptBesideOthers() {
	p.addOldCluster(nil)
	p.settle(2)
	p.apply(`{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicy, metadata: {name: $}, spec: {
		validations: [{expression: "false", message: the provider is stopped}],
		matchConstraints: {
			namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: $}},
			resourceRules: [{apiGroups: ["*"], apiVersions: ["*"], resources: [ociclusters], operations: [CREATE, UPDATE]}]}}}`)
	probe := p.infrastructure("OCICluster")[0]
	probe.Object["metadata"] = map[string]any{"name": "probe"}
	awaitAdmission := func(isOpen bool) {
		p.await("the policy's binding to take effect", func() string {
			err := p.Create(p.Context(), probe.DeepCopy(), client.DryRunAll)
			return wait.Unless((err == nil) == isOpen, "not yet")
		})
	}
	runOnceAdmitted := func(flag string) {
		p.apply("{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicyBinding, metadata: {name: $}, " +
			"spec: {policyName: $, validationActions: [Deny]}}")
		awaitAdmission(false)
		refused := p.try(flag)
		require.Equal(p, exitConflict, refused.code, refused.output)
		assert.Regexp(p, "would refuse a write to OCICluster "+p.name+": .*the provider is stopped", refused.output)
		assert.Empty(p, refused.writes)
		remove[admission.ValidatingAdmissionPolicyBinding](p.lab, "$")
		awaitAdmission(true)
		p.adopt(flag)
	}
	runOnceAdmitted("--apply")

	p.apply("{" + core + ", kind: Cluster, metadata: {name: other}, spec: {paused: true, " + ref("OCICluster", "other") + "}}")
	template := p.infrastructure("OCIMachineTemplate")[0]
	before := template.DeepCopy()
	template.SetOwnerReferences(append(template.GetOwnerReferences(), metav1.OwnerReference{
		APIVersion: clusterv1.GroupVersion.String(), Kind: "Cluster", Name: "other", UID: find[clusterv1.Cluster](p.lab, "other").UID,
	}))
	require.NoError(p, p.Patch(p.Context(), &template, client.MergeFrom(before)))
	assert.Contains(p, p.adopt("--finish").output, "OCIMachineTemplate "+template.GetName()+" stays")
	assert.Len(p, p.describeOldObjects(), 1)

	runOnceAdmitted("--undo")
	p.requireRunBy("OCI", "--undo")
}
