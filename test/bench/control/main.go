// Control is the least that a Cluster API provider can do, which the benchmarks compare Lathe with. It builds, reports
// and deletes the machines of one site, within the limits that a Lathe site has by default.
//
// It keeps its state in memory, repeats no call, and exits at the first error. Its arguments are the management
// cluster's kubeconfig, and a worker's config that has one site.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/go-logr/logr"
	"golang.org/x/sync/semaphore"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/clientcmd"
	virt "kubevirt.io/api/core/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/cluster"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/yaml"
)

// platform is what differs between the backends.
type platform interface {
	// providerID returns a machine's provider ID, or "" if that is known only once its VM has been asked for.
	providerID(m *machine) string
	// create returns once the platform has accepted a VM with the bootstrap data.
	create(ctx context.Context, m *machine, data []byte) error
	// start returns the guest's address, once the guest is up.
	start(ctx context.Context, m *machine) (string, error)
	// delete returns once the platform has accepted the deletion, and awaitGone once it has finished it.
	delete(ctx context.Context, m *machine) error
	awaitGone(m *machine)
}

func main() {
	log.SetLogger(logr.Discard())
	exitOn(run(context.Background(), os.Args[1], os.Args[2]))
}

func exitOn(err error) {
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(ctx context.Context, kubeconfig, workerConfig string) error {
	site, err := openSite(ctx, workerConfig)
	if err != nil {
		return err
	}
	config, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	if err != nil {
		return err
	}
	config.QPS = -1
	management, err := connect(ctx, config)
	if err != nil {
		return err
	}
	p := &provider{
		Client: management.GetClient(), reader: management.GetAPIReader(), site: site,
		creates: semaphore.NewWeighted(concurrentCreates), deletes: semaphore.NewWeighted(concurrentDeletes),
	}
	err = watch(ctx, management.GetCache(), newObject("ControlCluster"), func(object *unstructured.Unstructured, _ bool) { p.clusterChanged(ctx, object) })
	if err != nil {
		return err
	}
	err = watch(ctx, management.GetCache(), newObject("ControlMachine"), func(object *unstructured.Unstructured, _ bool) { p.machineChanged(ctx, object) })
	if err != nil {
		return err
	}
	fmt.Println("watching")
	<-ctx.Done()
	return nil
}

func openSite(ctx context.Context, path string) (platform, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	var config struct {
		Sites map[string]struct {
			KubeVirt *kubeVirtSite
			VSphere  *vSphereSite
			OCI      *ociSite
		}
	}
	if err := yaml.Unmarshal(text, &config); err != nil {
		return nil, err
	}
	for _, site := range config.Sites {
		switch {
		case site.KubeVirt != nil:
			return openKubeVirt(ctx, *site.KubeVirt)
		case site.VSphere != nil:
			return openVSphere(ctx, *site.VSphere)
		case site.OCI != nil:
			return openOCI(ctx, *site.OCI)
		}
	}
	return nil, errors.New("the config has no site")
}

// connect returns a client of an API server, with a running cache.
func connect(ctx context.Context, config *rest.Config) (cluster.Cluster, error) {
	kinds := runtime.NewScheme()
	builder := runtime.NewSchemeBuilder(scheme.AddToScheme, clusterv1.AddToScheme, virt.AddToScheme)
	if err := builder.AddToScheme(kinds); err != nil {
		return nil, err
	}
	connection, err := cluster.New(config, func(options *cluster.Options) { options.Scheme = kinds })
	if err != nil {
		return nil, err
	}
	go func() { exitOn(connection.Start(ctx)) }()
	connection.GetCache().WaitForCacheSync(ctx)
	return connection, nil
}

// watch calls changed for each event of a kind, one call at a time.
func watch[T client.Object](ctx context.Context, informers cache.Informers, kind T, changed func(object T, isGone bool)) error {
	informer, err := informers.GetInformer(ctx, kind)
	if err != nil {
		return err
	}
	_, err = informer.AddEventHandler(toolscache.ResourceEventHandlerFuncs{
		AddFunc:    func(object any) { changed(object.(T), false) },
		UpdateFunc: func(_, object any) { changed(object.(T), false) },
		DeleteFunc: func(object any) {
			if missed, ok := object.(toolscache.DeletedFinalStateUnknown); ok {
				object = missed.Obj
			}
			changed(object.(T), true)
		},
	})
	return err
}

func newObject(kind string) *unstructured.Unstructured {
	return &unstructured.Unstructured{Object: map[string]any{"apiVersion": "infrastructure.cluster.x-k8s.io/v1alpha1", "kind": kind}}
}
