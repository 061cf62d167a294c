package capi

import (
	"cmp"
	"context"
	"maps"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	authentication "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	poll "k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/cluster-api-lathe/lathe/internal/sim/capi"
	"github.com/cluster-api-lathe/lathe/internal/sim/loopback"
	"github.com/cluster-api-lathe/lathe/internal/testutil/wait"
)

// mountLag is how long a changed Secret or ConfigMap takes to reach a process.
const mountLag = time.Second

// installation is the released components in a management cluster, with a stand-in for the kubelet that runs their
// Deployments as local processes.
type installation struct {
	*capi.Management
	namespace string

	ctx    context.Context
	undo   []func()
	mounts sync.Map
}

func clusterctl(management *capi.Management, env []string, args ...string) ([]byte, error) {
	home := must(os.MkdirTemp(management.Dir, "clusterctl-"))
	config := filepath.Join(home, "clusterctl.yaml")
	settings := "providers: [{name: lathe, type: InfrastructureProvider, url: " + release + "/infrastructure-components.yaml}]\n" +
		"images: {infrastructure-lathe: {repository: registry.example.com}}\n"
	check(os.WriteFile(config, []byte(settings), 0o600))
	env = slices.Concat(env, loopback.Fence, []string{
		"HOME=" + home, "XDG_CONFIG_HOME=" + home, "KUBECONFIG=" + management.KubeconfigFile, "CLUSTERCTL_DISABLE_VERSIONCHECK=true", "GOPROXY=off",
	})
	return output(env, filepath.Join(management.Programs, "clusterctl"), append(args, "--config", config)...)
}

func install(management *capi.Management, namespace string) *installation {
	ctx, stop := context.WithCancel(context.Background())
	i := &installation{Management: management, namespace: namespace, ctx: ctx, undo: []func(){stop}}
	file := filepath.Join(management.Dir, "components.yaml")
	check(os.WriteFile(file, must(clusterctl(management, nil,
		"generate", "provider", "--infrastructure", "lathe:"+version, "--target-namespace", namespace)), 0o600))
	must(output(nil, must(management.Program("kubectl")), "--kubeconfig", management.KubeconfigFile, "apply", "--server-side", "--force-conflicts", "-f", file))
	return i
}

func (i *installation) close() {
	for _, undo := range slices.Backward(i.undo) {
		undo()
	}
}

// serveWebhooks runs the operator, and a controller that reconciles nothing, so that tests can stop their own.
func (i *installation) serveWebhooks() {
	for _, deployment := range []string{"lathe-operator", "lathe-controller"} {
		p := i.pod(deployment, map[string]string{"--webhook-listen": i.webhookAddress()})
		if deployment == "lathe-controller" {
			p.args = append(p.args, "--namespace=kube-public")
		}
		proxy := newProxy(p.account, i.Dir)
		command := exec.Command(p.program, append(p.args, "--kubeconfig="+proxy.kubeconfig, "--log-level=error")...)
		command.Stderr = os.Stderr
		check(command.Start())
		i.undo = append(i.undo, proxy.Close, func() {
			_ = command.Process.Kill()
			_ = command.Wait() // It reports the kill.
		})
		check(capi.AwaitReady(i.ctx, p.addresses["--health-listen"]))
	}
}

// webhookAddress is the Service's own, which is on loopback here.
func (i *installation) webhookAddress() string {
	var service corev1.Service
	check(i.Client.Get(i.ctx, client.ObjectKey{Namespace: i.namespace, Name: "lathe-webhooks"}, &service))
	return service.Spec.ClusterIP + ":9443"
}

// pod is how to run a Deployment's container.
type pod struct {
	program string
	args    []string
	// addresses has what each flag with an address was rewritten to, and mounts the same for each mount path.
	addresses, mounts map[string]string
	account           *rest.Config
}

var addressFlag = regexp.MustCompile(`^(--[-a-z]+)=\S*:\d+$`)

// pod returns once the volumes are there. An address that is not given becomes a free one on loopback.
func (i *installation) pod(name string, addresses map[string]string) pod {
	var deployment appsv1.Deployment
	check(i.Client.Get(i.ctx, client.ObjectKey{Namespace: i.namespace, Name: name}, &deployment))
	spec := deployment.Spec.Template.Spec
	container := spec.Containers[0]
	program, _, _ := strings.Cut(path.Base(container.Image), ":")
	p := pod{program: filepath.Join(bin, program), addresses: map[string]string{}, mounts: map[string]string{}, account: i.account(spec.ServiceAccountName)}
	var pairs []string
	for _, variable := range container.Env {
		if variable.ValueFrom != nil && variable.ValueFrom.FieldRef.FieldPath == "metadata.namespace" {
			pairs = append(pairs, "$("+variable.Name+")", i.namespace)
		}
	}
	for _, mount := range container.VolumeMounts {
		volume := spec.Volumes[slices.IndexFunc(spec.Volumes, func(v corev1.Volume) bool { return v.Name == mount.Name })]
		once, _ := i.mounts.LoadOrStore(name+mount.MountPath, sync.OnceValue(func() string { return i.mount(volume) }))
		p.mounts[mount.MountPath] = once.(func() string)()
		pairs = append(pairs, mount.MountPath, p.mounts[mount.MountPath])
	}
	for _, arg := range container.Args {
		arg = strings.NewReplacer(pairs...).Replace(arg)
		if flag := addressFlag.FindStringSubmatch(arg); flag != nil {
			p.addresses[flag[1]] = cmp.Or(addresses[flag[1]], must(loopback.FreeAddress()))
			arg = flag[1] + "=" + p.addresses[flag[1]]
		}
		p.args = append(p.args, arg)
	}
	return p
}

func (i *installation) account(name string) *rest.Config {
	token := &authentication.TokenRequest{}
	check(i.Client.SubResource("token").Create(i.ctx, &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: i.namespace, Name: name}}, token))
	config := rest.AnonymousClientConfig(i.Config)
	config.BearerToken = token.Status.Token
	return config
}

// mount keeps a directory as a kubelet does: all files change at once, some time after their source.
func (i *installation) mount(volume corev1.Volume) string {
	dir := must(os.MkdirTemp(i.Dir, "volume-"))
	var shown map[string][]byte
	show := func(files map[string][]byte) {
		next, err := os.MkdirTemp(dir, "..version")
		if err != nil {
			return // The test has ended.
		}
		for name, content := range files {
			_ = os.WriteFile(filepath.Join(next, name), content, 0o600)
			_ = os.Symlink(filepath.Join("..data", name), filepath.Join(dir, name)) // It may be there already.
		}
		_ = os.Symlink(next, next+"-link")
		shown, _ = files, os.Rename(next+"-link", filepath.Join(dir, "..data"))
	}
	check(poll.PollUntilContextTimeout(i.ctx, 100*time.Millisecond, wait.Patience, true, func(context.Context) (bool, error) {
		files, err := i.readVolume(volume)
		if err == nil {
			show(files)
		}
		return err == nil, nil
	}))
	var pending map[string][]byte
	go poll.UntilWithContext(i.ctx, func(context.Context) {
		if pending != nil && !reflect.DeepEqual(pending, shown) {
			show(pending)
		}
		if files, err := i.readVolume(volume); err == nil {
			pending = files
		}
	}, mountLag)
	return dir
}

func (i *installation) readVolume(volume corev1.Volume) (map[string][]byte, error) {
	var secret corev1.Secret
	if from := volume.Secret; from != nil {
		err := i.Client.Get(i.ctx, client.ObjectKey{Namespace: i.namespace, Name: from.SecretName}, &secret)
		if from.Optional != nil && *from.Optional {
			err = client.IgnoreNotFound(err)
		}
		return secret.Data, err
	}
	files := map[string][]byte{}
	for _, source := range volume.Projected.Sources {
		var (
			settings corev1.ConfigMap
			err      error
		)
		if source.Secret != nil {
			err = i.Client.Get(i.ctx, client.ObjectKey{Namespace: i.namespace, Name: source.Secret.Name}, &secret)
			maps.Copy(files, secret.Data)
		} else {
			err = i.Client.Get(i.ctx, client.ObjectKey{Namespace: i.namespace, Name: source.ConfigMap.Name}, &settings)
		}
		if err != nil {
			return nil, err
		}
		for name, text := range settings.Data {
			files[name] = []byte(text)
		}
	}
	return files, nil
}
