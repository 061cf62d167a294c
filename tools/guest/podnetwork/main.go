// Command podnetwork stands in for a CNI's node agent. It gives the standard ptp plugin this Node's pod range, and adds
// a route to each other Node's range. All guests share one link, so no tunnel is needed.
package main

import (
	"context"
	"fmt"
	"log"
	"net"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/vishvananda/netlink"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/fields"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
)

const (
	configFile = "/etc/cni/net.d/10-pods.conflist"
	config     = `{"cniVersion": "1.0.0", "name": "pods", "plugins": [{
  "type": "ptp", "ipMasq": true,
  "ipam": {"type": "host-local", "dataDir": "/run/cni-ipam", "subnet": %q, "routes": [{"dst": "0.0.0.0/0"}]}
}]}
`
	// resync is when a change that failed is tried again.
	resync = 10 * time.Second
)

func main() {
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	inCluster, err := rest.InClusterConfig()
	if err != nil {
		return err
	}
	client, err := typedcorev1.NewForConfig(inCluster)
	if err != nil {
		return err
	}
	follow := func(object any) {
		node := object.(*corev1.Node)
		if err := configure(node); err != nil {
			log.Printf("Node %s: %v", node.Name, err)
		}
	}
	_, informer := cache.NewInformerWithOptions(cache.InformerOptions{
		ListerWatcher: cache.NewListWatchFromClient(client.RESTClient(), "nodes", "", fields.Everything()),
		ObjectType:    &corev1.Node{},
		ResyncPeriod:  resync,
		Handler:       cache.ResourceEventHandlerFuncs{AddFunc: follow, UpdateFunc: func(_, node any) { follow(node) }},
	})
	informer.RunWithContext(ctx)
	return nil
}

func configure(node *corev1.Node) error {
	if node.Spec.PodCIDR == "" {
		return nil
	}
	if node.Name == os.Getenv("NODE_NAME") {
		return writeConfig(fmt.Sprintf(config, node.Spec.PodCIDR))
	}
	for _, address := range node.Status.Addresses {
		if address.Type == corev1.NodeInternalIP {
			return addRoute(node.Spec.PodCIDR, address.Address)
		}
	}
	return nil
}

// writeConfig leaves a file that is right alone, since containerd reloads at every write.
func writeConfig(text string) error {
	present, err := os.ReadFile(configFile)
	if err == nil && string(present) == text {
		return nil
	}
	return os.WriteFile(configFile, []byte(text), 0o600)
}

func addRoute(podCIDR, nodeIP string) error {
	pods, err := netlink.ParseIPNet(podCIDR)
	if err != nil {
		return err
	}
	card, err := netlink.LinkByName("eth0")
	if err != nil {
		return err
	}
	return netlink.RouteReplace(&netlink.Route{
		LinkIndex: card.Attrs().Index, Dst: pods, Gw: net.ParseIP(nodeIP), Flags: int(netlink.FLAG_ONLINK),
	})
}
