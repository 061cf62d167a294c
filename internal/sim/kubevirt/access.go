package kubevirt

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"log"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"path"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientapi "k8s.io/client-go/tools/clientcmd/api"
	virt "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/cluster-api-lathe/lathe/internal/sim/loopback"
)

// rights are those that docs/kubevirt.md asks for, and no more.
var rights = []rbacv1.PolicyRule{
	{APIGroups: []string{"kubevirt.io"}, Resources: []string{"virtualmachines"}, Verbs: []string{"get", "list", "watch", "create", "patch", "delete"}},
	{APIGroups: []string{"kubevirt.io"}, Resources: []string{"virtualmachineinstances"}, Verbs: []string{"get", "list", "watch", "patch", "delete"}},
	{APIGroups: []string{"cdi.kubevirt.io"}, Resources: []string{"datavolumes"}, Verbs: []string{"list", "watch", "patch", "delete"}},
	{APIGroups: []string{""}, Resources: []string{"secrets"}, Verbs: []string{"get", "list", "create", "patch", "delete"}},
	{APIGroups: []string{""}, Resources: []string{"services"}, Verbs: []string{"get", "create", "update", "delete"}},

	{APIGroups: []string{virt.SubresourceGroupName}, Verbs: []string{"update"}, Resources: []string{
		"virtualmachines/stop", "virtualmachineinstances/softreboot", "virtualmachineinstances/reset", "virtualmachineinstances/unpause",
	}},
	{APIGroups: []string{""}, Resources: []string{"pods"}, Verbs: []string{"list"}},
	{APIGroups: []string{""}, Resources: []string{"pods/log"}, Verbs: []string{"get"}},
	{APIGroups: []string{virt.SubresourceGroupName}, Verbs: []string{"get"}, Resources: []string{
		"virtualmachineinstances/vnc", "virtualmachineinstances/vnc/screenshot",
	}},
}

// Access is a service account with rights in some namespaces, and a network path of its own to the API server,
// which counts requests and can fail.
type Access struct {
	*loopback.Server
	Token string

	cluster    *Cluster
	namespaces []string
	proxy      *httputil.ReverseProxy

	mu       sync.Mutex
	requests map[string]int
	// next has the handler that serves the next request of a kind, in place of the proxy.
	next map[string]http.HandlerFunc
}

// NewAccess makes the namespaces, and a service account with rights in them. The first is its kubeconfig's default.
func (c *Cluster) NewAccess(ctx context.Context, namespaces ...string) (*Access, error) {
	a := &Access{cluster: c, namespaces: namespaces, requests: map[string]int{}, next: map[string]http.HandlerFunc{}}
	for _, name := range namespaces {
		err := c.Client.Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}})
		if client.IgnoreAlreadyExists(err) != nil {
			return nil, fmt.Errorf("creating namespace %s: %w", name, err)
		}
		role := &rbacv1.Role{ObjectMeta: metav1.ObjectMeta{Name: "lathe", Namespace: name}, Rules: rights}
		if err := c.Client.Create(ctx, role); err != nil {
			return nil, fmt.Errorf("creating the role in %s: %w", name, err)
		}
	}
	account := &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: "lathe", Namespace: namespaces[0]}}
	if err := c.Client.Create(ctx, account); err != nil {
		return nil, fmt.Errorf("creating the service account: %w", err)
	}
	token := &authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{ExpirationSeconds: new(int64(365 * 24 * 3600))}}
	if err := c.Client.SubResource("token").Create(ctx, account, token); err != nil {
		return nil, fmt.Errorf("requesting a token: %w", err)
	}
	a.Token = token.Status.Token
	if err := a.Allow(ctx, true); err != nil {
		return nil, fmt.Errorf("binding the role: %w", err)
	}

	target, err := url.Parse(c.Config.Host)
	if err != nil {
		return nil, err
	}
	// The API server closes a connection on which it refused a login. Over HTTP/2 that would fail other requests too.
	upstream := rest.AnonymousClientConfig(c.Config)
	upstream.NextProtos = []string{"http/1.1"}
	transport, err := rest.TransportFor(upstream)
	if err != nil {
		return nil, err
	}
	a.proxy = httputil.NewSingleHostReverseProxy(target)
	a.proxy.Transport, a.proxy.ErrorLog = transport, log.New(io.Discard, "", 0)
	a.proxy.ErrorHandler = func(w http.ResponseWriter, _ *http.Request, err error) {
		http.Error(w, err.Error(), http.StatusBadGateway)
	}
	a.Server, err = loopback.Serve(http.HandlerFunc(a.serve))
	return a, err
}

// Kubeconfig returns a kubeconfig for the account, with its token and CA inline.
func (a *Access) Kubeconfig() string {
	text, _ := clientcmd.Write(clientapi.Config{ // These types always encode.
		Clusters:       map[string]*clientapi.Cluster{"sim": {Server: a.URL, CertificateAuthorityData: []byte(a.CA())}},
		AuthInfos:      map[string]*clientapi.AuthInfo{"lathe": {Token: a.Token}},
		Contexts:       map[string]*clientapi.Context{"sim": {Cluster: "sim", AuthInfo: "lathe", Namespace: a.namespaces[0]}},
		CurrentContext: "sim",
	})
	return string(text)
}

func (a *Access) subjects() []rbacv1.Subject {
	return []rbacv1.Subject{{Kind: "ServiceAccount", Name: "lathe", Namespace: a.namespaces[0]}}
}

// Allow gives or takes the account's rights, and returns once the API server acts on that.
func (a *Access) Allow(ctx context.Context, allowed bool) error {
	for _, namespace := range a.namespaces {
		binding := &rbacv1.RoleBinding{
			ObjectMeta: metav1.ObjectMeta{Name: "lathe", Namespace: namespace},
			RoleRef:    rbacv1.RoleRef{Kind: "Role", Name: "lathe"}, Subjects: a.subjects(),
		}
		err := client.IgnoreNotFound(a.cluster.Client.Delete(ctx, binding))
		if allowed && err == nil {
			err = a.cluster.Client.Create(ctx, binding)
		}
		if err == nil {
			err = a.awaitRight(ctx, allowed, authorizationv1.ResourceAttributes{Verb: "get", Resource: "secrets", Namespace: namespace})
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// ShowIdentity adds the optional right to read the namespace kube-system.
func (a *Access) ShowIdentity(ctx context.Context) error {
	return a.grant(ctx, "identity", authorizationv1.ResourceAttributes{Verb: "get", Resource: "namespaces", Name: "kube-system"},
		rbacv1.PolicyRule{APIGroups: []string{""}, Resources: []string{"namespaces"}, ResourceNames: []string{"kube-system"}, Verbs: []string{"get"}})
}

// ShowCatalogue adds the optional rights to list nodes and to read what templates name.
func (a *Access) ShowCatalogue(ctx context.Context) error {
	return a.grant(ctx, "catalogue", authorizationv1.ResourceAttributes{Verb: "list", Resource: "nodes"},
		rbacv1.PolicyRule{APIGroups: []string{""}, Resources: []string{"nodes"}, Verbs: []string{"list"}},
		rbacv1.PolicyRule{APIGroups: []string{"storage.k8s.io", "instancetype.kubevirt.io", "k8s.cni.cncf.io"}, Resources: []string{"*"}, Verbs: []string{"get"}})
}

// ShowInventory adds the optional rights to list all that a spec can name.
func (a *Access) ShowInventory(ctx context.Context) error {
	list := []string{"list"}
	return a.grant(ctx, "inventory", authorizationv1.ResourceAttributes{Verb: "list", Group: "storage.k8s.io", Resource: "storageclasses"},
		rbacv1.PolicyRule{APIGroups: []string{""}, Resources: []string{"nodes", "namespaces"}, Verbs: list},
		rbacv1.PolicyRule{APIGroups: []string{"storage.k8s.io", "instancetype.kubevirt.io", "k8s.cni.cncf.io"}, Resources: []string{"*"}, Verbs: list},
		rbacv1.PolicyRule{APIGroups: []string{"", "cdi.kubevirt.io"}, Resources: []string{"persistentvolumeclaims", "datasources"}, Verbs: []string{"get", "list"}})
}

// AllowClaims adds the optional rights to read claims, and to change their marks.
func (a *Access) AllowClaims(ctx context.Context) error {
	const resource = "persistentvolumeclaims"
	return a.grant(ctx, "claims", authorizationv1.ResourceAttributes{Verb: "patch", Resource: resource},
		rbacv1.PolicyRule{APIGroups: []string{""}, Resources: []string{resource}, Verbs: []string{"get", "patch"}})
}

// AllowReviews adds the optional right to ask what another account may do.
func (a *Access) AllowReviews(ctx context.Context) error {
	const group, resource = authorizationv1.GroupName, "subjectaccessreviews"
	return a.grant(ctx, "reviews", authorizationv1.ResourceAttributes{Verb: "create", Group: group, Resource: resource},
		rbacv1.PolicyRule{APIGroups: []string{group}, Resources: []string{resource}, Verbs: []string{"create"}})
}

// grant adds rights in the whole cluster, and waits for one of them.
func (a *Access) grant(ctx context.Context, what string, sign authorizationv1.ResourceAttributes, rules ...rbacv1.PolicyRule) error {
	name := metav1.ObjectMeta{Name: "lathe-" + what + "-" + a.namespaces[0]}
	if err := a.cluster.Client.Create(ctx, &rbacv1.ClusterRole{ObjectMeta: name, Rules: rules}); err != nil {
		return err
	}
	binding := &rbacv1.ClusterRoleBinding{ObjectMeta: name, RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: name.Name}, Subjects: a.subjects()}
	if err := a.cluster.Client.Create(ctx, binding); err != nil {
		return err
	}
	return a.awaitRight(ctx, true, sign)
}

func (a *Access) awaitRight(ctx context.Context, allowed bool, right authorizationv1.ResourceAttributes) error {
	return wait.PollUntilContextTimeout(ctx, 10*time.Millisecond, time.Minute, true, func(ctx context.Context) (bool, error) {
		review := &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
			User: "system:serviceaccount:" + a.namespaces[0] + ":lathe", ResourceAttributes: &right,
		}}
		err := a.cluster.Client.Create(ctx, review)
		return review.Status.Allowed == allowed, err
	})
}

func (a *Access) serve(w http.ResponseWriter, r *http.Request) {
	kind := r.Method
	if r.URL.Query().Has("watch") {
		kind = "WATCH"
	} else if r.Method == http.MethodPost || strings.HasPrefix(r.URL.Path, subresourcePath) {
		kind += " " + path.Base(r.URL.Path)
	}
	// Read the body first: net/http closes it when the response starts, and the proxy might still be sending it.
	body, err := io.ReadAll(r.Body)
	if err != nil {
		return
	}
	r.Body = io.NopCloser(bytes.NewReader(body))
	a.mu.Lock()
	a.requests[kind]++
	handle := a.next[kind]
	delete(a.next, kind)
	a.mu.Unlock()
	if handle == nil {
		handle = a.proxy.ServeHTTP
	}
	handle(w, r)
}

// Requests counts the requests so far by kind: "WATCH", a method, or for POST and KubeVirt's subresources also the end
// of the path, as in "POST secrets" and "PUT softreboot".
func (a *Access) Requests() map[string]int {
	a.mu.Lock()
	defer a.mu.Unlock()
	return maps.Clone(a.requests)
}

// Intercept has the next request of a kind answered by handle. The lists of a worker's watch count as "GET" too, so
// use Meddle where one of those could come first.
func (a *Access) Intercept(kind string, handle http.HandlerFunc) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.next[kind] = handle
}

// LoseNextAnswer lets the next request of a kind take effect, and then cuts its connection. A worker may
// try again within the same call, so that call need not fail.
func (a *Access) LoseNextAnswer(kind string) (lost func() bool) {
	var flag atomic.Bool
	a.Intercept(kind, func(_ http.ResponseWriter, r *http.Request) {
		a.proxy.ServeHTTP(httptest.NewRecorder(), r)
		flag.Store(true)
		panic(http.ErrAbortHandler)
	})
	return flag.Load
}

// KeepAnswers cancels every Intercept, LoseNextAnswer and StallNext that is still pending.
func (a *Access) KeepAnswers() {
	a.mu.Lock()
	defer a.mu.Unlock()
	clear(a.next)
}

// StallNext keeps the next request of a kind waiting before it takes effect.
func (a *Access) StallNext(kind string) (reached func() bool, release func()) {
	var flag atomic.Bool
	released := make(chan struct{})
	a.Intercept(kind, func(w http.ResponseWriter, r *http.Request) {
		flag.Store(true)
		<-released
		a.proxy.ServeHTTP(w, r)
	})
	return flag.Load, sync.OnceFunc(func() { close(released) })
}
