// Command kubevip stands in for kube-vip in ARP mode, with the same settings and defaults. The control-plane machine
// that holds the lease holds the endpoint's address.
package main

import (
	"context"
	"fmt"
	"log"
	"net"
	"os"
	"os/signal"
	"strconv"
	"syscall"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coordinationv1 "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
)

func main() {
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

// run returns when the lease is lost, as kube-vip does. The kubelet then starts it again.
func run() error {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	vip, err := newVirtualIP(os.Getenv("address"), os.Getenv("vip_interface"))
	if err != nil {
		return err
	}
	lock, err := newLock()
	if err != nil {
		return err
	}
	// An earlier process may have been killed while it held the address.
	vip.release()
	defer vip.release()
	leaderelection.RunOrDie(ctx, leaderelection.LeaderElectionConfig{
		Lock:            lock,
		ReleaseOnCancel: true,
		LeaseDuration:   seconds("vip_leaseduration", 5),
		RenewDeadline:   seconds("vip_renewdeadline", 3),
		RetryPeriod:     seconds("vip_retryperiod", 1),
		Callbacks: leaderelection.LeaderCallbacks{
			OnStartedLeading: func(ctx context.Context) {
				if err := vip.hold(ctx); err != nil {
					log.Print(err)
					stop()
				}
			},
			OnStoppedLeading: func() { log.Print("not the leader any more") },
		},
	})
	return nil
}

// newLock talks to the machine's own API server, for which the pod has the host alias "kubernetes".
func newLock() (resourcelock.Interface, error) {
	server := "https://" + net.JoinHostPort("kubernetes", os.Getenv("port"))
	config, err := clientcmd.BuildConfigFromFlags(server, "/etc/kubernetes/admin.conf")
	if err != nil {
		return nil, fmt.Errorf("reading the kubeconfig: %w", err)
	}
	leases, err := coordinationv1.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	hostname, err := os.Hostname()
	if err != nil {
		return nil, err
	}
	return &resourcelock.LeaseLock{
		LeaseMeta:  metav1.ObjectMeta{Namespace: metav1.NamespaceSystem, Name: "plndr-cp-lock"},
		Client:     leases,
		LockConfig: resourcelock.ResourceLockConfig{Identity: hostname},
	}, nil
}

func seconds(variable string, fallback int) time.Duration {
	count, err := strconv.Atoi(os.Getenv(variable))
	if err != nil {
		count = fallback
	}
	return time.Duration(count) * time.Second
}
