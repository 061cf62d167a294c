package testbed

import (
	"context"
	"fmt"
	"log/slog"
	"net/url"
	"os"
	"path/filepath"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/tools/clientcmd"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/cluster-api-lathe/lathe/internal/sim/containers"
)

// kubeconfigFile returns the name of the kubeconfig with which the host reaches a workload cluster.
func kubeconfigFile(cluster client.ObjectKey) string {
	return cluster.Namespace + "." + cluster.Name + ".kubeconfig"
}

// WorkloadKubeconfig returns the kubeconfig that Cluster API has made for a cluster. It works only in the sandbox.
func (s *Sandbox) WorkloadKubeconfig(ctx context.Context, cluster client.ObjectKey) ([]byte, error) {
	var secret corev1.Secret
	err := s.Management.Client.Get(ctx, client.ObjectKey{Namespace: cluster.Namespace, Name: cluster.Name + "-kubeconfig"}, &secret)
	return secret.Data["value"], err
}

// publishClusters keeps a kubeconfig for each workload cluster in the sandbox's directory, until ctx ends.
func (s *Sandbox) publishClusters(ctx context.Context, logger *slog.Logger) {
	// published has, for each cluster, the function that stops its forwarding and removes its kubeconfig.
	published := map[types.UID]func(){}
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		var clusters clusterv1.ClusterList
		if err := s.Management.Client.List(ctx, &clusters); err != nil {
			return
		}
		exists := map[types.UID]bool{}
		for _, cluster := range clusters.Items {
			exists[cluster.UID] = true
		}
		for uid, unpublish := range published {
			if !exists[uid] {
				unpublish()
				delete(published, uid)
			}
		}
		for _, cluster := range clusters.Items {
			if published[cluster.UID] != nil {
				continue
			}
			key := client.ObjectKeyFromObject(&cluster)
			kubeconfig, err := s.WorkloadKubeconfig(ctx, key)
			if err != nil {
				continue // Cluster API writes the kubeconfig only once the cluster has an endpoint.
			}
			published[cluster.UID], err = publishCluster(ctx, kubeconfig, filepath.Join(s.dir, kubeconfigFile(key)))
			if err != nil {
				logger.Warn("could not write a cluster's kubeconfig", "cluster", key, "error", err)
			}
		}
	}, time.Second)
	for _, unpublish := range published {
		unpublish()
	}
}

// publishCluster serves a cluster's endpoint on the host's loopback, and writes a kubeconfig for that. It returns the
// function that undoes this, even with an error.
func publishCluster(ctx context.Context, kubeconfig []byte, path string) (unpublish func(), err error) {
	ctx, stop := context.WithCancel(ctx)
	config, err := clientcmd.Load(kubeconfig)
	if err != nil {
		return stop, err
	}
	for _, cluster := range config.Clusters {
		endpoint, err := url.Parse(cluster.Server)
		if err != nil {
			return stop, err
		}
		address, err := containers.Publish(ctx, "127.0.0.1:0", endpoint.Host)
		if err != nil {
			return stop, fmt.Errorf("serving %s: %w", endpoint.Host, err)
		}
		cluster.Server = "https://" + address
		cluster.TLSServerName = endpoint.Hostname()
	}
	text, err := clientcmd.Write(*config)
	if err != nil {
		return stop, err
	}
	if err := writeOwnFile(path, text); err != nil {
		return stop, err
	}
	return func() {
		stop()
		_ = os.Remove(path)
	}, nil
}
