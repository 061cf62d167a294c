// Package kubevirt makes machines as KubeVirt VirtualMachines in a Kubernetes cluster.
package kubevirt

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/cluster-api-lathe/lathe/internal/yamllimit"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
	"github.com/cluster-api-lathe/lathe/server/internal/backend"
	"github.com/cluster-api-lathe/lathe/server/internal/fault"
)

// Driver is the KubeVirt backend.
var Driver = backend.Driver{
	Name:              "kubevirt",
	Capabilities:      &lathev1.Capabilities{HeldMachines: true, Scopes: true, StaticAddresses: true, UniqueNames: true, LeaveHost: true},
	RequestsPerSecond: 200,
	// The API server gives up on a write after 34 s.
	SettleTime: 35 * time.Second,
	Configure:  backend.Typed(configure),
	// The backend checks every list itself, since a template is not made of proto fields.
	Named: map[string][]string{
		"templates": nil, "storage": nil, "networks": nil, "volumes": nil, "secrets": nil, "config_maps": nil,
		"service_accounts": nil, "devices": nil, "instance_types": nil, "priority_classes": nil, "labels": nil,
		"annotations": nil, "service_types": nil, "fields": nil,
	},
}

const ownNamespaceFile = "/var/run/secrets/kubernetes.io/serviceaccount/namespace"

func configure(wanted *lathev1.KubeVirtSite, source backend.Source) (backend.Target, error) {
	config, namespace, err := credentials(wanted, source)
	if err != nil {
		return backend.Target{}, err
	}
	address, _, err := rest.DefaultServerUrlFor(config)
	switch {
	case err != nil || address.User != nil:
		return backend.Target{}, badKubeconfig(wanted, "its server must be a URL without credentials")
	case source.Inline && address.Scheme != "https":
		return backend.Target{}, badKubeconfig(wanted, "its server must use https")
	}
	// This parses the keys and certificates, and contacts nothing.
	transport, err := rest.TransportFor(config)
	if err != nil {
		return backend.Target{}, badKubeconfig(wanted, "%v", err)
	}
	endpoint := strings.TrimSuffix(address.String(), "/")
	return backend.Target{
		Endpoint:    endpoint,
		Hosts:       []string{backend.HostPort(address)},
		Scope:       cmp.Or(wanted.GetNamespace(), namespace, "default"),
		TenantScope: wanted.GetTenantNamespace(),
		Open: func(env backend.Env) backend.Backend {
			return open(endpoint, transport, wanted.GetSharedNamespaces(), env)
		},
	}, nil
}

func badKubeconfig(wanted *lathev1.KubeVirtSite, format string, args ...any) error {
	field := "kubeconfig_data"
	if wanted.GetKubeconfig() != "" {
		field = "kubeconfig"
	}
	return fault.Invalid(fault.InvalidRequest, field, format, args...)
}

// credentials returns the site's client config, and the default namespace of its kubeconfig context or service account.
func credentials(wanted *lathev1.KubeVirtSite, source backend.Source) (*rest.Config, string, error) {
	text := []byte(wanted.GetKubeconfigData())
	path := wanted.GetKubeconfig()
	switch {
	case path != "" && len(text) > 0:
		return nil, "", badKubeconfig(wanted, "cannot be set together with kubeconfig_data")
	case path != "":
		var err error
		text, err = source.ReadFile(path)
		if err != nil {
			return nil, "", badKubeconfig(wanted, "cannot be read: %v", err)
		}
	case len(text) > 0:
	case source.Inline:
		return nil, "", badKubeconfig(wanted, "is required: an inline site cannot use the worker's own identity")
	default:
		return inCluster(wanted, source)
	}
	file, err := parseKubeconfig(text)
	if err != nil {
		return nil, "", badKubeconfig(wanted, "%v", err)
	}
	file.CurrentContext = cmp.Or(wanted.GetContext(), file.CurrentContext)
	chosen := file.Contexts[file.CurrentContext]
	if chosen == nil {
		return nil, "", fault.Invalid(fault.InvalidRequest, "context", "the kubeconfig has no context %q", file.CurrentContext)
	}
	if err := clientapi.MinifyConfig(file); err != nil {
		return nil, "", badKubeconfig(wanted, "%v", err)
	}
	cluster := cmp.Or(file.Clusters[chosen.Cluster], &clientapi.Cluster{})
	user := cmp.Or(file.AuthInfos[chosen.AuthInfo], &clientapi.AuthInfo{})
	if source.Inline && (user.Exec != nil || user.AuthProvider != nil || cluster.ProxyURL != "") {
		return nil, "", badKubeconfig(wanted, "an inline site cannot use an exec plugin, an auth provider or a proxy")
	}
	if err := embedFiles(cluster, user, filepath.Dir(path), source); err != nil {
		return nil, "", badKubeconfig(wanted, "%v", err)
	}
	config, err := clientcmd.NewNonInteractiveClientConfig(*file, "", &clientcmd.ConfigOverrides{}, nil).ClientConfig()
	if err != nil {
		return nil, "", badKubeconfig(wanted, "%v", err)
	}
	return config, chosen.Namespace, nil
}

// parseKubeconfig parses a kubeconfig. Its errors leave out those of the parsers, which may quote a credential.
func parseKubeconfig(text []byte) (*clientapi.Config, error) {
	notKubeconfig := errors.New("is not a kubeconfig")
	err := yamllimit.Check(text)
	if overLimit, ok := errors.AsType[*yamllimit.Error](err); ok {
		return nil, overLimit
	}
	if err != nil {
		return nil, notKubeconfig
	}
	file, err := clientcmd.Load(text)
	if err != nil {
		return nil, notKubeconfig
	}
	return file, nil
}

// embedFiles replaces the file paths in a kubeconfig with the files' contents, so that client-go opens no file. It
// reads them through source, which watches them for changes, and refuses to read for an inline site.
func embedFiles(cluster *clientapi.Cluster, user *clientapi.AuthInfo, dir string, source backend.Source) error {
	var token []byte
	var errs []error
	embed := func(key string, path *string, content *[]byte) {
		if *path == "" {
			return
		}
		if !filepath.IsAbs(*path) {
			*path = filepath.Join(dir, *path)
		}
		var err error
		*content, err = source.ReadFile(*path)
		if err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", key, err))
		}
		*path = ""
	}
	embed("certificate-authority", &cluster.CertificateAuthority, &cluster.CertificateAuthorityData)
	embed("client-certificate", &user.ClientCertificate, &user.ClientCertificateData)
	embed("client-key", &user.ClientKey, &user.ClientKeyData)
	embed("tokenFile", &user.TokenFile, &token)
	user.Token = cmp.Or(strings.TrimSpace(string(token)), user.Token)
	return errors.Join(errs...)
}

func inCluster(wanted *lathev1.KubeVirtSite, source backend.Source) (*rest.Config, string, error) {
	if wanted.GetContext() != "" {
		return nil, "", fault.Invalid(fault.InvalidRequest, "context", "needs a kubeconfig")
	}
	config, err := rest.InClusterConfig()
	if err != nil {
		return nil, "", fault.Invalid(fault.InvalidRequest, "kubeconfig", "is required outside a Kubernetes pod: %v", err)
	}
	namespace, _ := source.ReadFile(ownNamespaceFile) // Without it, the default is "default".
	return config, strings.TrimSpace(string(namespace)), nil
}
