package commands

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	authentication "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/internal/target"
)

// management is the cluster that has Lathe's objects.
type management struct {
	client.Client
	kubeconfig, context string
	// namespace is the context's.
	namespace string
}

func (m *management) addFlags(command *cobra.Command) {
	command.Flags().StringVar(&m.kubeconfig, "kubeconfig", "", "the management cluster's `file` (default: KUBECONFIG or ~/.kube/config)")
	command.Flags().StringVar(&m.context, "context", "", "the kubeconfig's `context` (default: its current one)")
}

func (m *management) connect() error {
	log.SetLogger(logr.Discard())
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = m.kubeconfig
	loader := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, &clientcmd.ConfigOverrides{CurrentContext: m.context})
	config, err := loader.ClientConfig()
	if err != nil {
		return invalid("--kubeconfig: %v", err)
	}
	config.Timeout, config.QPS = callTimeout, -1
	kinds := runtime.NewScheme()
	if m.namespace, _, err = loader.Namespace(); err == nil {
		err = errors.Join(corev1.AddToScheme(kinds), authentication.AddToScheme(kinds), infrav1.AddToScheme(kinds))
	}
	if err == nil {
		m.Client, err = client.New(config, client.Options{Scheme: kinds})
	}
	return err
}

// key reads NAMESPACE/NAME, or a name in the context's namespace.
func (m *management) key(name string) client.ObjectKey {
	if namespace, name, found := strings.Cut(name, "/"); found {
		return client.ObjectKey{Namespace: namespace, Name: name}
	}
	return client.ObjectKey{Namespace: m.namespace, Name: name}
}

func (m *management) read(ctx context.Context, name string, into client.Object) error {
	key := m.key(name)
	err := m.Get(ctx, key, into)
	if apierrors.IsNotFound(err) {
		return exitError{exitNotFound, fmt.Errorf("namespace %s: %w", key.Namespace, err)}
	}
	return err
}

// target is where the controller sends its calls about a binding.
func (m *management) target(ctx context.Context, namespace string, binding *infrav1.Binding, backend string) (t target.Target, err error) {
	t = target.Target{Site: binding.Site.Name, Tenant: namespace, Scope: binding.Scope}
	if name := binding.Site.SecretName; name != "" {
		var secret corev1.Secret
		if err = m.Get(ctx, client.ObjectKey{Namespace: namespace, Name: name}, &secret); err == nil {
			t.Inline, t.Backend, err = target.Inline(binding.Site, backend, secret.Data)
		}
		if err != nil {
			err = fmt.Errorf("the site's Secret %s/%s: %w", namespace, name, err)
		}
	}
	return t, err
}

func siteLabel(namespace string, site infrav1.Site) string {
	if site.SecretName != "" {
		return "secret:" + namespace + "/" + site.SecretName
	}
	return site.Name
}
