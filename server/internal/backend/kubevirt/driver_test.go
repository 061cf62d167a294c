package kubevirt

import (
	"errors"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
	"github.com/cluster-api-lathe/lathe/server/internal/backend"
	"github.com/cluster-api-lathe/lathe/server/internal/fault"
	"github.com/cluster-api-lathe/lathe/server/internal/workertest"
)

func kubeconfig(cluster, user string) string {
	return `
current-context: one
clusters: [{name: c, cluster: {server: "https://127.0.0.1:1", ` + cluster + `}}]
users: [{name: u, user: {` + user + `}}]
contexts: [{name: one, context: {cluster: c, user: u}}, {name: two, context: {cluster: c, user: u, namespace: second}}]`
}

func TestInlineKubeconfigsThatAreRefused(t *testing.T) {
	inline := backend.Source{Inline: true, ReadFile: func(string) ([]byte, error) { return nil, errors.New("no files") }}
	for text, want := range map[string]string{
		"": "own identity",
		kubeconfig("", "exec: {command: touch, apiVersion: client.authentication.k8s.io/v1}"): "exec plugin",
		kubeconfig("", "auth-provider: {name: oidc}"):                                         "auth provider",
		kubeconfig("proxy-url: 'http://127.0.0.1:2'", ""):                                     "proxy",
		kubeconfig("certificate-authority: /ca", ""):                                          "certificate-authority: no files",
		kubeconfig("", "tokenFile: /token"):                                                   "tokenFile: no files",
		kubeconfig("", "client-certificate: c, client-key: k"):                                "client-key: no files",
		strings.Replace(kubeconfig("", ""), "https", "http", 1):                               "https",
		strings.Replace(kubeconfig("", ""), "//", "//u:hunter2@", 1):                          "without credentials",
		"users: hunter2": "is not a kubeconfig",
	} {
		_, err := configure(&lathev1.KubeVirtSite{KubeconfigData: text}, inline)
		require.ErrorContains(t, err, want)
		assert.Equal(t, "kubeconfig_data", fault.From(err).Fields[0].Path)
		assert.NotContains(t, err.Error(), "hunter2")
	}
}

func TestNamespaceAndFilesOfAConfiguredSite(t *testing.T) {
	files := map[string]string{"dir/config": kubeconfig("", "tokenFile: token"), "dir/token": "t"}
	source := backend.Source{ReadFile: func(path string) ([]byte, error) {
		if content, ok := files[path]; ok {
			return []byte(content), nil
		}
		return nil, os.ErrNotExist
	}}
	for want, site := range map[string]*lathev1.KubeVirtSite{
		"default": {}, "second": {Context: "two"}, "own": {Context: "two", Namespace: "own"},
	} {
		site.Kubeconfig = "dir/config"
		target, err := configure(site, source)
		require.NoError(t, err)
		assert.Equal(t, want, target.Scope)
		assert.Equal(t, []string{"127.0.0.1:1"}, target.Hosts)
	}
	_, err := configure(&lathev1.KubeVirtSite{Kubeconfig: "dir/config", Context: "three"}, source)
	require.ErrorContains(t, err, `no context "three"`)

	t.Setenv("KUBERNETES_SERVICE_HOST", "")
	_, err = configure(&lathev1.KubeVirtSite{}, source)
	require.ErrorContains(t, err, "required outside a Kubernetes pod")
}

func TestTenantsOwnNamespace(t *testing.T) {
	l := newLab(t, func(site *lathev1.KubeVirtSite) { site.TenantNamespace = true })
	request := l.request("a", plainSpec)
	request.Ref.Tenant = l.namespace + "-other"
	answer, err := l.Machines.Create(t.Context(), request)
	require.NoError(t, err)
	assert.Equal(t, l.namespace+"-other/a", answer.GetMachine().GetLocation().GetId())

	request.Ref.Scope = l.namespace
	workertest.Refused(t, l.send(request), fault.ScopeNotAllowed)
}

func TestRefusedCredentialsAndCertificate(t *testing.T) {
	l := newLab(t)
	for reason, edit := range map[fault.Reason][2]string{
		fault.SiteLoginRefused: {l.access.Token, "wrong"},
		fault.SiteUntrusted:    {"certificate-authority-data", "ignored"},
	} {
		_, err := l.another(func(site *lathev1.KubeVirtSite) {
			site.KubeconfigData = strings.Replace(site.GetKubeconfigData(), edit[0], edit[1], 1)
		}).Get("a")
		workertest.Refused(t, err, reason)
	}
}

func TestAHandleOutlivesAChangeOfRights(t *testing.T) {
	l := newLab(t)
	created, err := l.Machines.Create(t.Context(), l.request("a", plainSpec))
	require.NoError(t, err)
	require.NoError(t, l.access.ShowIdentity(t.Context()))
	_, err = l.another().Machines.Bootstrap(t.Context(), &lathev1.BootstrapMachineRequest{Ref: workertest.Ref("a"), Handle: created.GetHandle()})
	require.NoError(t, err)
}

func TestValidateProvesTheCredentialsAnew(t *testing.T) {
	l := newLab(t)
	l.run("a", plainSpec)
	_, findings := l.Validate("")
	require.Equal(t, []string{"WARNING isolation site"}, findings)

	// The token stops working, while the worker's connections and watches live on.
	l.access.Meddle(func(w http.ResponseWriter, r *http.Request, simulator http.Handler) {
		r.Header.Set("Authorization", "Bearer revoked")
		simulator.ServeHTTP(w, r)
	})
	answer, findings := l.Validate("")
	assert.Regexp(t, `(?m)^ERROR `, strings.Join(findings, "\n"))
	assert.Contains(t, answer.String(), "refused the site's credentials")
}
