package kubevirt

import (
	"net/http"
	"path"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/yaml"

	"github.com/cluster-api-lathe/lathe/server/internal/backend"
	"github.com/cluster-api-lathe/lathe/server/internal/fault"
	"github.com/cluster-api-lathe/lathe/server/internal/workertest"
)

func (l *lab) service() *corev1.Service { return read(l, "c-lb", &corev1.Service{}) }

// add makes an object from YAML, in which NS stands for the lab's namespace.
func (l *lab) add(text string) {
	object := &unstructured.Unstructured{}
	require.NoError(l.t, yaml.Unmarshal([]byte(strings.ReplaceAll(text, "NS", l.namespace)), object))
	require.NoError(l.t, l.cluster.Client.Create(l.t.Context(), object))
}

func TestAClusterReportsItsNamespaceAndLabel(t *testing.T) {
	l := newLab(t)

	settings := l.EnsureUntilReady("endpoint: {host: api.example.com}").GetSiteSettings()

	assert.Equal(t, map[string]string{"namespace": l.namespace, "clusterName": "c"}, settings)
}

func TestTheServiceFollowsItsSpec(t *testing.T) {
	l := newLab(t)
	endpoint := l.EnsureUntilReady("kubevirt: {service: {labels: {a: b}, annotations: {c: d}}}").GetEndpoint()
	clusterIP := l.service().Spec.ClusterIP
	assert.Equal(t, []any{clusterIP, int32(6443)}, []any{endpoint.GetHost(), endpoint.GetPort()})
	l.patch(l.service(), `{"metadata": {"labels": {"theirs": "x"}}}`)

	nodePort := "{endpoint: {port: 443}, kubevirt: {service: {type: NodePort, host: nodes.example.com, labels: {e: f}}}}"
	endpoint = l.EnsureUntilReady(nodePort).GetEndpoint()
	service := l.service()
	assert.Equal(t, []any{"nodes.example.com", service.Spec.Ports[0].NodePort}, []any{endpoint.GetHost(), endpoint.GetPort()})
	assert.Equal(t, map[string]string{"e": "f", "theirs": "x", ownClusterLabel: "c"}, service.Labels)
	assert.Equal(t, map[string]string{serviceKey: `{"version":1,"cluster":"c","host":"nodes.example.com","labels":["e"]}`}, service.Annotations)
	l.another().EnsureUntilReady(nodePort)
	assert.Equal(t, 1, l.access.Requests()["PUT"], "an unchanged spec writes nothing")

	balanced := "kubevirt: {service: {type: LoadBalancer}}"
	cluster, err := l.Ensure(balanced)
	require.NoError(t, err)
	assert.Equal(t, backend.ReasonWaitingForEndpoint.String(), cluster.GetReason())
	assert.Nil(t, cluster.GetEndpoint())
	for _, ingress := range []corev1.LoadBalancerIngress{{Hostname: "lb.example.com"}, {IP: "192.0.2.7"}} {
		service = l.service()
		service.Status.LoadBalancer.Ingress = []corev1.LoadBalancerIngress{ingress}
		require.NoError(t, l.cluster.Client.Status().Update(t.Context(), service))
		assert.Equal(t, ingress.Hostname+ingress.IP, l.EnsureUntilReady(balanced).GetEndpoint().GetHost())
	}
	assert.Equal(t, clusterIP, l.EnsureUntilReady("{}").GetEndpoint().GetHost())

	l.patch(l.service(), `{"metadata": {"finalizers": ["example.com/lb"]}}`)
	l.DeleteClusterUntil("example.com/lb")
	l.patch(l.service(), `{"metadata": {"finalizers": null}}`)
	l.DeleteClusterUntil("")
}

func TestTheServiceSelectsOnlyItsOwnersControlPlane(t *testing.T) {
	l := newLab(t)
	l.EnsureUntilReady("{}")
	for name, c := range map[string][2]string{"chosen": {"", "ControlPlane"}, "worker": {"", "Worker"}, "intruder": {"other", "ControlPlane"}} {
		request := l.request(name, plainSpec)
		request.Ref.Owner, request.Spec.Role, request.Cluster = c[0], c[1], l.Cluster("{}")
		require.NoError(t, l.send(request))
		selected := labels.SelectorFromSet(l.service().Spec.Selector).Matches(labels.Set(l.vm(name).Spec.Template.ObjectMeta.Labels))
		assert.Equal(t, name == "chosen", selected, name)
	}
}

func TestAStrangersServiceIsLeftAlone(t *testing.T) {
	l := newLab(t)
	l.add("{apiVersion: v1, kind: Service, metadata: {name: c-lb, namespace: NS}, spec: {ports: [{port: 80}]}}")
	before := l.service()
	_, err := l.Ensure("{}")
	workertest.Refused(t, err, fault.NameTaken)
	l.DeleteClusterUntil("")
	assert.Equal(t, before, l.service())
	assert.Equal(t, "lb-1-6b86b273ff34fce1", serviceName("1"))
	assert.Len(t, serviceName(strings.Repeat("a", 63)), 60)
}

func TestFailureDomainsComeFromANodeLabel(t *testing.T) {
	l := newLab(t)
	cluster := "kubevirt: {failureDomainLabel: " + l.namespace + "}"
	_, findings := l.Validate("cluster: {" + cluster + "}")
	assert.Equal(t, []string{"ERROR failure-domains cluster.kubevirt.failure_domain_label"}, findings)
	require.NoError(t, l.access.ShowCatalogue(t.Context()))
	for name, rack := range map[string]string{"x": "b", "y": "a", "z": "a"} {
		l.add("{apiVersion: v1, kind: Node, metadata: {name: NS-" + name + ", labels: {NS: " + rack + "}}}")
	}
	assert.Equal(t, []string{"a", "b"}, workertest.DomainNames(l.EnsureUntilReady(cluster)))
	_, findings = l.Validate("cluster: {" + cluster + "}\nmachines: [{spec: {failureDomain: c, " + bridged("", "", "") + "}}]")
	assert.Equal(t, []string{"ERROR failure-domains machines[0].spec.failure_domain"}, findings)

	request := l.request("m", "failureDomain: b\n"+plainSpec)
	request.Cluster = l.Cluster(cluster)
	require.NoError(t, l.send(request))
	terms := l.vm("m").Spec.Template.Spec.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms
	assert.Equal(t, []corev1.NodeSelectorRequirement{{Key: l.namespace, Operator: "In", Values: []string{"b"}}}, terms[0].MatchExpressions)
}

func TestValidate(t *testing.T) {
	l := newLab(t)
	request := strings.ReplaceAll(`cluster: {kubevirt: {service: {type: NodePort}}}
machines:
  - spec: {kubevirt: {virtualMachineTemplate: {spec: {instancetype: {name: NS},
      dataVolumeTemplates: [{metadata: {name: root}, spec: {storage: {storageClassName: NS, resources: {requests: {storage: 1Gi}}}, source: {blank: {}}}}],
      template: {spec: {domain: {devices: {disks: [{name: root, disk: {bus: virtio}}], interfaces: [{name: vlan, bridge: {}}]}},
        networks: [{name: vlan, multus: {networkName: vlan}}], `+rootMount+`}}}}}}
  - spec: {kubevirt: {virtualMachineTemplate: {spec: {template: {spec: {architecture: arm64,
      domain: {cpu: {cores: 2, sockets: 3}, resources: {requests: {memory: 1Gi}}, devices: {autoattachPodInterface: false, gpus: [{name: a, deviceName: b}]}}}}}}}}`, "NS", l.namespace)
	const at = " machines[0].spec.kubevirt.virtual_machine_template.spec."
	expect := func(severity string) []string {
		return []string{
			severity + " instance-types" + at + "instancetype.name", severity + " networks" + at + "template.spec.networks[0].multus.networkName",
			severity + " storage-classes" + at + "dataVolumeTemplates[0].spec.storage.storageClassName",
		}
	}
	_, findings := l.Validate(request)
	assert.ElementsMatch(t, expect("WARNING"), findings, "the account may not read them")
	require.NoError(t, l.access.ShowCatalogue(t.Context()))
	_, findings = l.Validate(strings.Replace(request, "cores", "coers", 1))
	assert.ElementsMatch(t, append(expect("ERROR"), "ERROR dry-run machines[1].spec.kubevirt.virtual_machine_template.spec.template.spec.domain.cpu.coers"), findings)

	l.add("{apiVersion: instancetype.kubevirt.io/v1beta1, kind: VirtualMachineClusterInstancetype, metadata: {name: NS}, spec: {cpu: {guest: 4}, memory: {guest: 16Gi}}}")
	l.add("{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: NS}, provisioner: example.com/none}")
	l.add("{apiVersion: k8s.cni.cncf.io/v1, kind: NetworkAttachmentDefinition, metadata: {name: vlan, namespace: NS}}")
	answer, findings := l.Validate(request)
	assert.Empty(t, findings)
	assert.Equal(t, [][3]int32{{4, 16384, 0}, {6, 1024, 1}}, workertest.Sizes(answer))
	assert.Equal(t, "arm64", answer.GetCapacities()[1].GetArchitecture())

	require.NoError(t, l.access.Allow(t.Context(), false))
	answer, _ = l.Validate("")
	assert.Contains(t, answer.GetFindings()[0].GetMessage(), "may not get, list, watch, create, patch, delete virtualmachines.kubevirt.io")
	// The watch may list VMs at any moment too, so this lasts for more than one request.
	l.access.Meddle(func(w http.ResponseWriter, r *http.Request, cluster http.Handler) {
		if path.Base(r.URL.Path) == vms.Resource {
			cluster = http.NotFoundHandler()
		}
		cluster.ServeHTTP(w, r)
	})
	_, findings = l.Validate("")
	assert.Contains(t, findings, "ERROR installed site")
}
