//go:build guests

package guests

import (
	"fmt"
	"net/netip"
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	authenticationclient "k8s.io/client-go/kubernetes/typed/authentication/v1"
	"k8s.io/client-go/rest"
	ipamv1 "sigs.k8s.io/cluster-api/api/ipam/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/cluster-api-lathe/lathe/internal/testutil/wait"
	"github.com/cluster-api-lathe/lathe/test/internal/peers"
)

// production is a cluster in a company's closed network.
type production struct {
	*cluster
	company *company
	// plan is the manifest that was last applied.
	plan string
}

func TestProduction(t *testing.T) {
	scenario(t, func(l *lab) {
		p := l.buildProduction()
		p.checkImagePulls()
		p.checkProxyInShells()
		p.checkLogin()
		p.checkMachineSettings()
		p.checkStaticAddresses("control-plane", "vsphere", "oci", "kubevirt")
		p.checkPodNetwork()
		assert.Equal(l, []string{outsideIssuer, outsideRegistry}, p.company.hostsAskedOfProxy())
		p.checkEdits()
		p.manager.kubectl("delete", "secret", "mirror", "--wait=false")
		p.delete("latheclusterplan")
	})
}

func (l *lab) buildProduction() *production {
	p := &production{company: l.startCompany()}
	inSubnet := peers.Pool{Name: "oci", First: netip.MustParsePrefix("10.1.2.20/18"), Gateway: "10.1.0.1"}
	l.Cleanup(peers.StartIPAM(peers.Options{Management: l.Management, Namespace: "default"}, inSubnet).Stop)
	require.NoError(l, l.management.Create(l.Context(), &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "mirror"},
		StringData: map[string]string{"username": mirrorUser, "password": mirrorPassword},
	}))
	text, err := os.ReadFile("testdata/production.yaml")
	require.NoError(l, err)
	p.plan = strings.NewReplacer(
		"PROXY_URL", strconv.Quote(p.company.proxy.URL),
		"MIRROR_URL/project", strconv.Quote(p.company.mirror.URL+"/project"),
		"MIRROR_CA", strconv.Quote(string(p.company.mirrorCA.CertPEM)),
		"OUTSIDE_CA", strconv.Quote(string(p.company.outsideCA.CertPEM)),
	).Replace(string(text))
	p.cluster = l.create("production", p.plan)
	p.awaitReady(4, newerVersion)
	p.awaitPlan()
	return p
}

// pulledPods runs a container from each of three images on every Node. They print where their image came from.
const pulledPods = `
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: pulled, namespace: default}
spec:
  selector: {matchLabels: {app: pulled}}
  template:
    metadata: {labels: {app: pulled}}
    spec:
      tolerations: [{operator: Exists}]
      terminationGracePeriodSeconds: 1
      containers:
        - {name: mirrored, image: "nowhere.test/team/mirrored:1", command: &print [/busybox, sh, -c, "/busybox cat /origin; echo; /busybox sleep 3600"]}
        - {name: named, image: "%s/project/team/mirrored:1", command: *print}
        - {name: outside, image: "registry.outside.test/team/outside:1", command: *print}
`

// checkImagePulls reads the containers' logs, which also shows that the API server reaches the kubelets without the proxy.
func (p *production) checkImagePulls() {
	p.workload.apply(fmt.Sprintf(pulledPods, p.company.mirror.Listener.Addr()))
	origins := map[string]string{"mirrored": "project/team/mirrored", "named": "project/team/mirrored", "outside": "team/outside"}
	p.await("every Node has pulled from the mirror and through the proxy", func() string {
		var pods corev1.PodList
		err := p.workload.List(p.Context(), &pods, client.MatchingLabels{"app": "pulled"})
		if err != nil || len(pods.Items) != len(p.machines()) {
			return fmt.Sprint(len(pods.Items), " pods: ", err)
		}
		for _, pod := range pods.Items {
			for container, want := range origins {
				got, err := p.workload.tryKubectl("", "logs", pod.Name, "--container", container)
				if err != nil || got != want+"\n" {
					return fmt.Sprint(got, err, pod.Status.ContainerStatuses)
				}
			}
		}
		return ""
	})
}

func (p *production) checkProxyInShells() {
	const fetch = "curl -fsS https://" + outsideIssuer + "/keys"
	for _, name := range p.Guests.Disks() {
		keys, err := p.inGuest(name, "sh -lc '"+fetch+"'")
		require.NoError(p, err, name)
		assert.Contains(p, keys, "RS256", name)
		_, err = p.inGuest(name, fetch)
		assert.Error(p, err, "%s reaches the outside without the proxy", name)
	}
	p.awaitInGuest(p.guestOf("vsphere"), "grep -o RS256 /var/fetched", "RS256\n")
}

// guestOf returns the name of the first guest of a group, or of "control-plane".
func (p *production) guestOf(group string) string {
	for _, machine := range p.machines() {
		if strings.HasPrefix(machine.Name, p.name+"-"+group+"-") {
			return machine.Status.NodeRef.Name
		}
	}
	require.FailNow(p, "no machine of "+group)
	return ""
}

// whoIs asks the API server whose token this is, and calls it by the plan's extra name.
func (p *production) whoIs(token claims) (authenticationv1.UserInfo, error) {
	config := rest.AnonymousClientConfig(p.workload.config)
	config.ServerName = "api.company.test"
	config.BearerToken = p.company.issuer.token(token)
	reviews := authenticationclient.NewForConfigOrDie(config).SelfSubjectReviews()
	review, err := reviews.Create(p.Context(), &authenticationv1.SelfSubjectReview{}, metav1.CreateOptions{})
	return review.Status.UserInfo, err
}

func (p *production) checkLogin() {
	token := claims{Audience: "kubernetes", Subject: "user-1", Groups: []string{"platform"}, Tenant: "{{ ours }} $(HOME) é"}
	p.await("a token from the issuer logs in", func() string {
		user, err := p.whoIs(token)
		return wait.Unless(err == nil && user.Username == "oidc:user-1", fmt.Sprint(user, err))
	})
	token.Tenant = "theirs"
	_, err := p.whoIs(token)
	assert.True(p, apierrors.IsUnauthorized(err), "a token of another tenant got %v", err)

	// The policy logs only the token's group.
	const users = `grep -o '"username":"[^"]*"' /var/log/kubernetes/audit/audit.log | sort -u`
	p.awaitInGuest(p.guestOf("control-plane"), users, `"username":"oidc:user-1"`+"\n")
	p.report("the audit log has the login")
}

func (p *production) checkMachineSettings() {
	for group, maxPods := range map[string]int64{"control-plane": 50, "vsphere": 60, "oci": 50, "kubevirt": 50} {
		name := p.guestOf(group)
		var node corev1.Node
		require.NoError(p, p.workload.Get(p.Context(), client.ObjectKey{Name: name}, &node))
		assert.Equal(p, maxPods, node.Status.Capacity.Pods().Value(), name)
		p.awaitInGuest(name, "grep -h ^NTP= /etc/systemd/timesyncd.conf.d/* | xargs", "NTP=192.0.2.254 time.company.test\n")
	}
}

// checkStaticAddresses checks that each group's guest has the address that its pool, of the group's name, gave out.
func (p *production) checkStaticAddresses(groups ...string) {
	var given ipamv1.IPAddressList
	require.NoError(p, p.manager.List(p.Context(), &given))
	byPool := map[string]string{}
	for _, address := range given.Items {
		byPool[address.Spec.PoolRef.Name] = address.Spec.Address
	}
	require.Len(p, given.Items, len(groups))
	for _, group := range groups {
		require.Contains(p, byPool, group)
		addresses, err := p.inGuest(p.guestOf(group), "ip -o -4 address")
		require.NoError(p, err)
		assert.Contains(p, addresses, " "+byPool[group]+"/", group)
	}
	p.report("the guests have their pools' addresses: %v", byPool)
}
