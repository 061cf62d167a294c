//go:build guests

package guests

import (
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/cluster-api-lathe/lathe/internal/testutil/wait"
)

// api is an administrator's access to a Kubernetes API.
type api struct {
	client.Client
	lab        *lab
	config     *rest.Config
	kubeconfig string
}

func (l *lab) connect(kubeconfig []byte) *api {
	config, err := clientcmd.RESTConfigFromKubeConfig(kubeconfig)
	require.NoError(l, err)
	config.QPS = -1
	config.Timeout = 10 * time.Second
	a := &api{lab: l, config: config, kubeconfig: l.writeTemp("kubeconfig", kubeconfig)}
	a.Client, err = client.New(config, client.Options{Scheme: l.Management.Client.Scheme()})
	require.NoError(l, err)
	return a
}

func (a *api) tryKubectl(input string, args ...string) (string, error) {
	command := exec.Command(a.lab.Kubectl(), append([]string{"--kubeconfig", a.kubeconfig, "--cache-dir", os.TempDir()}, args...)...)
	command.Stdin = strings.NewReader(input)
	return output(command)
}

func (a *api) kubectl(args ...string) string {
	a.lab.Helper()
	text, err := a.tryKubectl("", args...)
	require.NoError(a.lab, err)
	return text
}

// apply tries until the API takes a manifest, since a workload cluster's comes and goes while its machines join.
func (a *api) apply(manifest string) {
	a.lab.Helper()
	wait.Within(a.lab, patience, "a manifest to be applied", func() string {
		_, err := a.tryKubectl(manifest, "apply", "--server-side", "-f", "-")
		return wait.Unless(err == nil, err)
	})
}

// releaseVersion is the Makefile's VERSION.
const releaseVersion = "v0.1.0"

// release returns the path of a file that `make release` has built.
func (l *lab) release(file string) string {
	return l.tool("guest/release/infrastructure-lathe/" + releaseVersion + "/" + file)
}

// clusterctl runs it against this API, with Lathe's release as a provider. moreProviders are further entries of that list.
func (a *api) clusterctl(env, moreProviders []string, args ...string) string {
	l := a.lab
	l.Helper()
	lathe := "{name: lathe, type: InfrastructureProvider, url: '" + l.release("infrastructure-components.yaml") + "'}"
	config := l.writeTemp("clusterctl.yaml", []byte("providers: ["+strings.Join(append(moreProviders, lathe), ", ")+"]"))
	home := l.TempDir()
	command := exec.Command(l.tool("cluster-api/clusterctl"), append(args, "--config", config, "--kubeconfig", a.kubeconfig)...)
	command.Env = slices.Concat(os.Environ(), env, []string{
		"HOME=" + home, "XDG_CONFIG_HOME=" + home, "CLUSTERCTL_DISABLE_VERSIONCHECK=true", "GOPROXY=off",
	})
	text, err := output(command)
	require.NoError(l, err)
	return text
}
