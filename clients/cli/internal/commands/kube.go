package commands

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	authentication "k8s.io/api/authentication/v1"
	authorization "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/clientcmd"
	bootstrapv1 "sigs.k8s.io/cluster-api/api/bootstrap/kubeadm/v1beta2"
	controlplanev1 "sigs.k8s.io/cluster-api/api/controlplane/kubeadm/v1beta2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/internal/target"
	"github.com/cluster-api-lathe/lathe/internal/yamllimit"
)

// managementCluster is a client for the Kubernetes cluster that has Lathe's objects, with the flags that select that cluster.
type managementCluster struct {
	client.WithWatch
	kubeconfig, context string
	// namespace is the default namespace of the kubeconfig's context.
	namespace string
}

func (m *managementCluster) addFlags(command *cobra.Command) {
	command.Flags().StringVar(&m.kubeconfig, "kubeconfig", "",
		"the management cluster's `file` (default: KUBECONFIG or ~/.kube/config)")
	command.Flags().StringVar(&m.context, "context", "", "the kubeconfig's `context` (default: its current one)")
}

func (m *managementCluster) connect() error {
	log.SetLogger(logr.Discard())
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = m.kubeconfig
	for _, path := range rules.GetLoadingPrecedence() {
		if err := checkKubeconfig(path); err != nil {
			return invalid("--kubeconfig: %s: %v", path, err)
		}
	}
	loader := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, &clientcmd.ConfigOverrides{CurrentContext: m.context})
	config, err := loader.ClientConfig()
	if err != nil {
		return invalid("--kubeconfig: %v", err)
	}
	config.Timeout = callTimeout
	config.QPS = -1
	m.namespace, _, err = loader.Namespace()
	if err != nil {
		return err
	}
	scheme := runtime.NewScheme()
	builder := runtime.NewSchemeBuilder(
		corev1.AddToScheme,
		authentication.AddToScheme,
		authorization.AddToScheme,
		bootstrapv1.AddToScheme,
		clusterv1.AddToScheme,
		controlplanev1.AddToScheme,
		infrav1.AddToScheme,
	)
	if err := builder.AddToScheme(scheme); err != nil {
		return err
	}
	m.WithWatch, err = client.NewWithWatch(config, client.Options{Scheme: scheme})
	return err
}

// checkKubeconfig refuses a kubeconfig that is over the limits on YAML. It leaves a file that is missing or malformed to
// client-go, and a pipe too, which can be read only once.
func checkKubeconfig(path string) error {
	info, err := os.Stat(path)
	if err != nil || !info.Mode().IsRegular() {
		return nil //nolint:nilerr // client-go decides whether a missing file matters.
	}
	text, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	if overLimit, ok := errors.AsType[*yamllimit.Error](yamllimit.Check(text)); ok {
		return overLimit
	}
	return nil
}

// key parses NAMESPACE/NAME, or a name in the default namespace.
func (m *managementCluster) key(name string) client.ObjectKey {
	if namespace, name, found := strings.Cut(name, "/"); found {
		return client.ObjectKey{Namespace: namespace, Name: name}
	}
	return client.ObjectKey{Namespace: m.namespace, Name: name}
}

func (m *managementCluster) read(ctx context.Context, name string, into client.Object) error {
	key := m.key(name)
	err := m.Get(ctx, key, into)
	if apierrors.IsNotFound(err) {
		return exitError{code: exitNotFound, error: fmt.Errorf("namespace %s: %w", key.Namespace, err)}
	}
	return err
}

// target returns the site, tenant and scope that the controller puts in its calls for a binding. If the site's Secret
// cannot be read, it returns them without credentials, and the error.
func (m *managementCluster) target(
	ctx context.Context,
	namespace string,
	binding *infrav1.Binding,
	backend string,
) (target.Target, error) {
	t := target.Target{Site: binding.Site.Name, Tenant: namespace, Scope: binding.Scope}
	key := client.ObjectKey{Namespace: namespace, Name: binding.Site.SecretName}
	if key.Name == "" {
		return t, nil
	}
	var secret corev1.Secret
	err := m.Get(ctx, key, &secret)
	if err != nil {
		return t, fmt.Errorf("the site's Secret %s: %w", key, err)
	}
	t.Inline, t.Backend, err = target.Inline(binding.Site, backend, secret.Data)
	if err != nil {
		return t, fmt.Errorf("the site's Secret %s: %w", key, err)
	}
	return t, nil
}

// secretSitePrefix starts the label of a site that comes from a Secret.
const secretSitePrefix = "secret:"

func siteLabel(namespace string, site infrav1.Site) string {
	if site.SecretName != "" {
		return secretSitePrefix + namespace + "/" + site.SecretName
	}
	return site.Name
}
