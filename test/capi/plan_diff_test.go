package capi

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"flag"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/crypto/ssh"
	"k8s.io/client-go/tools/clientcmd"
	controlplanev1 "sigs.k8s.io/cluster-api/api/controlplane/kubeadm/v1beta2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	ipamv1 "sigs.k8s.io/cluster-api/api/ipam/v1beta2"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/internal/sim/capi"
	"github.com/cluster-api-lathe/lathe/internal/testutil/wait"
)

var everyEdit = flag.Bool("every-edit", false, "check lathe plan diff against Cluster API for each kind of edit")

// The summaries that several edits have.
const (
	rollsA            = "Replace a, Replace a"
	rollsControlPlane = "Replace first, Replace joined"
	rollsAll          = "Replace a, Replace a, Replace b, " + rollsControlPlane
)

// diffCase is one kind of edit. The plan has from at first, and the edited file has only to.
type diffCase struct {
	name     string
	from, to edit
	// prepare runs before the diff, and finish after the edit.
	prepare, finish func(*lab)
	want, note      string
	// always puts the case in the default run. alone gives it a cluster of its own, since it cannot be set up or undone in another's.
	always, alone bool
}

func diffCases() []diffCase {
	public, private, err := ed25519.GenerateKey(nil)
	check(err)
	key := strings.TrimSpace(string(ssh.MarshalAuthorizedKey(must(ssh.NewPublicKey(public)))))
	template := &x509.Certificate{IsCA: true, BasicConstraintsValid: true, NotAfter: time.Now().Add(time.Hour)}
	ca := string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: must(x509.CreateCertificate(rand.Reader, template, template, public, private))}))
	const (
		verbose   = "{nodeRegistration: {kubeletExtraArgs: [{name: v, value: '2'}]}}"
		bigger    = "machine: {vsphere: {cpus: 4}}"
		pooled    = "addressPool: {name: lan}"
		longLease = `made: {ciliumVersion: 1.19.11, kubeVIPImage: "ghcr.io/kube-vip/kube-vip:v0.8.9",
			kubeVIPLease: {durationSeconds: 30, renewDeadlineSeconds: 20, retryPeriodSeconds: 4}}`
	)
	bare := edit{controlPlane: "kubeadm: null"}
	spread := edit{a: "failureDomains: [x, z]"}
	return []diffCase{
		{name: "nothing"},
		{name: "version", alone: true, from: bare, to: edit{spec: "version: v1.34.0", controlPlane: bare.controlPlane}, want: rollsAll},
		{name: "image", to: edit{spec: "images: {v1.33.0: {os: /DC0/vm/ubuntu-2404}}"}, want: rollsAll},
		{name: "another version's image", to: edit{spec: "images: {v1.34.0: {os: /DC0/vm/ubuntu-2404}}"}},
		{name: "sshKeys", to: edit{spec: "sshKeys: [" + key + "]"}, want: rollsAll},
		{name: "proxy", to: edit{spec: "proxy: {url: 'http://127.0.0.1:3128'}"}, want: rollsAll},
		{name: "registryMirrors", to: edit{spec: "registryMirrors: [{url: 'https://127.0.0.1:5000'}]"}, want: rollsAll},
		{name: "trustedCAs", to: edit{spec: "trustedCAs: " + strconv.Quote(ca)}, want: rollsAll},
		{name: "ntpServers", to: edit{spec: "ntpServers: [127.0.0.1]"}, want: rollsAll},
		{name: "kubelet", to: edit{spec: "kubelet: {maxPods: 50}"}, want: rollsAll},
		{name: "remediation", to: edit{spec: "remediation: {}"}},
		{name: "the cluster's failure domains", to: edit{spec: "vsphere: null"}},
		{name: "cni", to: edit{spec: "cni: {none: null, manifests: [{kind: ConfigMap, name: addon}]}"}},
		{name: "csi", to: edit{spec: "csi: {manifests: [{kind: ConfigMap, name: addon}]}"}},
		{name: "cloudController", to: edit{spec: "cloudController: {manifests: [{kind: ConfigMap, name: addon}]}"}, want: rollsAll},
		{name: "made", alone: true, to: edit{spec: longLease}, want: rollsControlPlane},

		{name: "control plane's machine", to: edit{controlPlane: bigger}, want: rollsControlPlane},
		{name: "control plane's replicas", to: edit{controlPlane: "replicas: 5"}},
		{name: "control plane's kubelet", to: edit{controlPlane: "kubelet: {maxPods: 50}"}, want: rollsControlPlane},
		{name: "oidc", to: edit{controlPlane: "oidc: {issuerURL: 'https://127.0.0.1:5556', clientID: k}"}, want: rollsControlPlane},
		{name: "audit", to: edit{controlPlane: "audit: {}"}, want: rollsControlPlane},
		{name: "certSANs", to: edit{controlPlane: "certSANs: [api.example.com]"}, want: rollsControlPlane},
		{
			name: "the last settings removed", alone: true, to: bare, want: rollsControlPlane,
			from: edit{controlPlane: bare.controlPlane + ", audit: {}, kubelet: {maxPods: 50}"},
		},
		{name: "kubeVIPImage", to: edit{controlPlane: "kubeVIPImage: registry.example.com/kube-vip:v1"}, want: rollsControlPlane},
		{
			name: "what kubeadm changes in place or ignores",
			to: edit{controlPlane: `kubeadm: {
				clusterConfiguration: {dns: {imageRepository: registry.example.com}, featureGates: {ControlPlaneKubeletLocalMode: true}},
				initConfiguration: {timeouts: {controlPlaneComponentHealthCheckSeconds: 300}},
				joinConfiguration: {timeouts: {controlPlaneComponentHealthCheckSeconds: 300}, nodeRegistration: {imagePullPolicy: IfNotPresent},
					discovery: {bootstrapToken: {apiServerEndpoint: '192.0.2.30:6443'}}}}`},
		},
		{name: "initConfiguration", to: edit{controlPlane: "kubeadm: {initConfiguration: " + verbose + "}"}},
		{name: "init and joinConfiguration", to: edit{controlPlane: "kubeadm: {initConfiguration: " + verbose + ", joinConfiguration: " + verbose + "}"}, want: rollsControlPlane},
		{name: "initConfiguration's flag removed", alone: true, from: edit{controlPlane: "kubeadm: {initConfiguration: " + verbose + "}"}, want: "Replace first"},
		{name: "no taints", to: edit{controlPlane: "kubeadm: {joinConfiguration: {nodeRegistration: {taints: []}}}"}, want: "Replace joined"},
		{
			name: "joinConfiguration and a group's machine", always: true,
			to:   edit{controlPlane: "kubeadm: {joinConfiguration: " + verbose + "}", a: bigger},
			want: rollsA + ", Replace joined",
		},

		{name: "group's kubeadm", to: edit{a: "kubeadm: {preKubeadmCommands: [date]}"}, want: rollsA},
		{name: "group's kubelet", to: edit{a: "kubelet: {maxPods: 50}"}, want: rollsA},
		{name: "kubelet's label", to: edit{a: "labels: {tier: web}"}, want: rollsA},
		{name: "Machine's label", to: edit{a: "labels: {node-role.kubernetes.io/web: ''}"}},
		{name: "taints", to: edit{a: "taints: [{key: web, effect: NoSchedule}]"}, want: rollsA},
		{name: "failureDomain", to: edit{a: "failureDomain: x"}, want: rollsA},
		{name: "scale up", to: edit{a: "replicas: 3"}},
		{name: "scale down", to: edit{a: "replicas: 1"}, want: "Delete 1 of a"},
		{name: "scale to 0", to: edit{a: "replicas: 0"}, want: "Delete a, Delete a"},
		{name: "scale down and roll", to: edit{a: "replicas: 1, " + bigger}, want: rollsA},
		{name: "autoscale begins", to: edit{a: "replicas: null, autoscale: {min: 0, max: 1}"}, want: "Delete 1 of a"},
		{name: "autoscale's bounds", from: edit{a: "replicas: null, autoscale: {min: 2, max: 3}"}, to: edit{a: "replicas: null, autoscale: {min: 0, max: 1}"}},
		{name: "group dropped", to: edit{spec: "workers: [" + diffedGroupA + "]"}, want: "Delete b"},
		{name: "group renamed", to: edit{a: "name: c"}, want: "Delete a, Delete a"},
		{name: "groups reordered", to: edit{spec: "workers: [" + diffedGroupB + ", " + diffedGroupA + "]"}},

		{name: "spread begins", to: spread, want: rollsA},
		{name: "spread ends", from: spread, want: "Replace a-x, Replace a-z"},
		{name: "spread reordered", from: spread, to: edit{a: "failureDomains: [z, x]"}},
		{name: "spread widened", from: edit{a: "failureDomains: [x]"}, to: spread, want: "Delete 1 of a-x"},
		{name: "spread narrowed", from: spread, to: edit{a: "failureDomains: [x]"}, want: "Replace a-z"},
		{name: "spread scaled down", from: spread, to: edit{a: spread.a + ", replicas: 1"}, want: "Delete a-z"},
		{name: "spread group's machine", from: spread, to: edit{a: spread.a + ", " + bigger}, want: "Replace a-x, Replace a-z"},
		{name: "spread with autoscale begins", to: edit{a: spread.a + ", replicas: null, autoscale: {min: 0, max: 4}"}, want: rollsA},

		{
			name: "health checks and surge and timeouts",
			to: edit{
				controlPlane: "healthCheck: {nodeStartupTimeoutSeconds: 900}, rollout: {maxSurge: 0}, deletion: {nodeDrainTimeoutSeconds: 60}",
				a: `healthCheck: {unhealthyLessThanOrEqualTo: 1}, rollout: {maxSurge: 2, maxUnavailable: 1},
					deletion: {nodeDrainTimeoutSeconds: 60, nodeVolumeDetachTimeoutSeconds: 60}`,
			},
		},
		{name: "certificate renewal not due", prepare: ageCertificates, to: edit{controlPlane: "rollout: {before: {certificatesExpiryDays: 19}}"}},
		{name: "certificate renewal due", prepare: ageCertificates, to: edit{controlPlane: "rollout: {before: {certificatesExpiryDays: 21}}"}, want: "Replace joined"},
		{name: "control plane's addressPool", to: edit{controlPlane: pooled}, want: rollsControlPlane},
		{name: "group's addressPool", to: edit{a: pooled}, finish: giveTwoAddresses, want: rollsA},

		{name: "stuck rollout reverted", prepare: startStuckRollout, want: "Delete a, Keep a, Keep a", always: true},
		{name: "stuck rollout redirected", prepare: startStuckRollout, to: edit{a: bigger}, want: "Replace a, Replace a under way, Replace a under way"},
		{
			name: "during an upgrade", alone: true, prepare: startHeldUpgrade, to: edit{spec: "version: v1.34.0", a: bigger}, finish: releaseControlPlane,
			want: "Replace a under way, Replace a under way, Replace b under way, Replace first under way, Replace joined under way",
		},
		{name: "control plane restarted", alone: true, prepare: restartControlPlane, want: "Replace first under way, Replace joined under way"},
		{name: "set by someone else", alone: true, prepare: addCommandByHand, want: "Replace first under way, Replace joined under way"},
		{name: "paused", prepare: pausePlan, to: edit{a: bigger}, finish: resumePlan, want: rollsA, note: "The plan or its Cluster is paused"},
	}
}

// ageCertificates makes the certificates of $-joined expire in 20 days.
func ageCertificates(l *lab) {
	expiry := time.Now().Add(20 * 24 * time.Hour).UTC().Format(time.RFC3339)
	patch[clusterv1.Machine](l, "$-joined", "metadata: {annotations: {"+clusterv1.MachineCertificatesExpiryDateAnnotation+": '"+expiry+"'}}")
	l.await("the expiry in the status", func() string {
		return wait.Unless(!find[clusterv1.Machine](l, "$-joined").Status.CertificatesExpiryDate.IsZero(), "none")
	})
}

// giveTwoAddresses answers two IPAddressClaims, as an IPAM provider would.
func giveTwoAddresses(l *lab) {
	for _, address := range []string{"192.0.2.71", "192.0.2.72"} {
		var name string
		l.await("a claim", func() string {
			var claims ipamv1.IPAddressClaimList
			require.NoError(l, l.List(l.Context(), &claims))
			for _, claim := range claims.Items {
				if claim.Status.AddressRef.Name == "" {
					name = claim.Name
				}
			}
			return wait.Unless(name != "", "none")
		})
		l.apply(fmt.Sprintf(`{apiVersion: ipam.cluster.x-k8s.io/v1beta2, kind: IPAddress, metadata: {name: %s}, spec: {claimRef: {name: %[1]s},
			poolRef: {apiGroup: ipam.cluster.x-k8s.io, kind: InClusterIPPool, name: lan}, address: %s, prefix: 24}}`, name, address))
		require.NoError(l, l.Status().Patch(l.Context(), named[ipamv1.IPAddressClaim](l, name), l.mergePatch("status: {addressRef: {name: "+name+"}}")))
	}
}

// startStuckRollout gives group a one new machine, which waits for a Secret that does not exist.
func startStuckRollout(l *lab) {
	l.applyFile(l.writePlan(edit{a: "kubeadm: {files: [{path: /a, contentFrom: {secret: {name: absent, key: a}}}]}"}))
	l.await("the rollout's first machine", func() string {
		_, workers := l.machinesByRole()
		return wait.Unless(len(workers) == 4, workers)
	})
}

// startHeldUpgrade leaves the worker groups waiting for the control plane.
func startHeldUpgrade(l *lab) {
	patch[clusterv1.Cluster](l, "$", "metadata: {annotations: {"+capi.HoldKey+": ''}}")
	l.applyFile(l.writePlan(edit{spec: "version: v1.34.0"}))
	l.awaitPlan("ControlPlaneAvailable", "False WaitingForControlPlane")
}

func releaseControlPlane(l *lab) {
	patch[clusterv1.Cluster](l, "$", "metadata: {annotations: {"+capi.HoldKey+": null}}")
}

// restartControlPlane does what `clusterctl alpha rollout restart` does.
func restartControlPlane(l *lab) {
	after := find[clusterv1.Machine](l, "$-joined").CreationTimestamp.Add(time.Second)
	patch[controlplanev1.KubeadmControlPlane](l, "$-control-plane", "spec: {rollout: {after: '"+after.UTC().Format(time.RFC3339)+"'}}")
	l.await("the restart to be due", func() string { return wait.Unless(time.Now().After(after), "not yet") })
}

// addCommandByHand sets a field of the KubeadmControlPlane that the plan does not set, and so leaves alone.
func addCommandByHand(l *lab) {
	patch[controlplanev1.KubeadmControlPlane](l, "$-control-plane", "spec: {kubeadmConfigSpec: {bootCommands: [date]}}")
}

func pausePlan(l *lab) {
	patch[infrav1.LatheClusterPlan](l, "$", "metadata: {annotations: {"+clusterv1.PausedAnnotation+": ''}}")
}

func resumePlan(l *lab) {
	patch[infrav1.LatheClusterPlan](l, "$", "metadata: {annotations: {"+clusterv1.PausedAnnotation+": null}}")
}

// casesPerCluster is how many cases take turns in one cluster, which saves making one for each.
const casesPerCluster = 10

func TestPlanDiffNamesWhatClusterAPIReplaces(t *testing.T) {
	t.Parallel()
	var (
		sharing []diffCase
		alone   [][]diffCase
	)
	for _, c := range diffCases() {
		switch {
		case !c.always && !*everyEdit:
		case c.alone:
			alone = append(alone, []diffCase{c})
		default:
			sharing = append(sharing, c)
		}
	}
	for i, cases := range append(slices.Collect(slices.Chunk(sharing, casesPerCluster)), alone...) {
		t.Run(fmt.Sprint("cluster ", i), func(t *testing.T) {
			l := newLab(t)
			l.apply(`{apiVersion: v1, kind: ConfigMap, metadata: {name: addon},
  data: {a: '{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "installed", "namespace": "$"}}'}}`)
			l.applyFile(l.writePlan(cases[0].from))
			l.awaitPlan("ControlPlaneAvailable", "True")
			l.addJoinedMachine()
			for _, c := range cases {
				t.Run(c.name, func(t *testing.T) {
					same := *l
					same.T = t
					c.run(&same)
				})
			}
		})
	}
}

func (c diffCase) run(l *lab) {
	l.applyFile(l.writePlan(c.from))
	l.awaitRollouts()
	if c.prepare != nil {
		c.prepare(l)
	}
	file := l.writePlan(c.to)
	diff := l.diff(file)
	require.Empty(l, diff.Refusals)
	assert.Equal(l, c.want, l.summary(diff))
	assert.Contains(l, fmt.Sprint(diff.Notes), c.note)
	l.checkDiff(diff, func() {
		l.applyFile(file)
		if c.finish != nil {
			c.finish(l)
		}
	})
}

func TestPlanDiffRefusesWhatThePlanRefuses(t *testing.T) {
	l := newLab(t)
	noWorkers := edit{spec: "workers: null"}
	file := l.writePlan(noWorkers)
	assert.False(t, l.diff(file).Exists)
	assert.Contains(t, l.lathe("plan", "diff", "-f", file, "-n", l.name), l.expand("$-control-plane is made, with 3 machines."))
	l.applyFile(file)
	l.awaitPlan("Ready", "True")
	l.checkDiffAsReader()

	for want, e := range map[string]edit{
		"cannot skip a minor version":           {spec: "version: v1.35.0"},
		"cannot change, and must say pods":      {spec: "network: {pods: [10.1.0.0/16]}"},
		"cannot change once the cluster exists": {spec: "endpoint: {host: 192.0.2.31}"},
		"must be odd":                           {controlPlane: "replicas: 2"},
		"path property must be unique":          {controlPlane: "kubeadm: {files: [{path: /a, content: a}, {path: /a, content: b}]}"},
	} {
		file := l.writePlan(noWorkers, e)
		diff := l.diff(file)
		assert.Contains(t, fmt.Sprint(diff.Refusals), want)
		assert.Empty(t, diff.Machines)
		l.applyFile(file)
		l.awaitPlan("Valid", "False InvalidSpec: .*"+want)
	}
}

// checkDiffAsReader runs the command as a user who may not write, and so cannot make a dry run.
func (l *lab) checkDiffAsReader() {
	file := l.writePlan(edit{spec: "workers: null", controlPlane: "certSANs: [api.example.com]"})
	config := must(clientcmd.LoadFromFile(l.home.KubeconfigFile))
	for _, user := range config.AuthInfos {
		user.Impersonate = l.name
	}
	kubeconfig := filepath.Join(l.TempDir(), "kubeconfig")
	require.NoError(l, clientcmd.WriteToFile(*config, kubeconfig))
	args := []string{"plan", "diff", "-f", file, "-n", l.name, "--kubeconfig", kubeconfig}
	output, code := l.run(filepath.Join(bin, "lathe"), args...)
	assert.Equal(l, 6, code, output)

	l.apply(`{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: reader}, rules: [{verbs: [get, list], resources: ["*"],
  apiGroups: [cluster.x-k8s.io, bootstrap.cluster.x-k8s.io, controlplane.cluster.x-k8s.io, infrastructure.cluster.x-k8s.io]}]}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: reader}, roleRef: {kind: Role, name: reader}, subjects: [{kind: User, name: $}]}`)
	const want = `(?s).*\+ spec.controlPlane.certSANs: \["api.example.com"\]\n.*\n$-control-plane-\w+ +replace +its kubeadm .*could not try the edit`
	l.awaitMatch("the diff", want, func() string {
		output, _ := l.run(filepath.Join(bin, "lathe"), args...)
		return output
	})
}
