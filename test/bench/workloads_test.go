package bench

import (
	"fmt"
	"io"
	"log"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/cluster-api-lathe/lathe/internal/sim/loopback"
)

// clusterLabel is on each Node.
const clusterLabel = "bench.lathe.cluster.x-k8s.io/cluster"

// workloads makes the one API server look like many workload clusters, each of which lists only its own Nodes. Otherwise
// every cluster's watch would get the events of all the Nodes, which no real one does.
type workloads struct {
	proxy *loopback.Server
	// clusters has the name of each host's cluster.
	clusters sync.Map
}

func (w *workloads) labels(hostname string) map[string]string {
	cluster, _ := w.clusters.Load(hostname)
	return map[string]string{clusterLabel: fmt.Sprint(cluster)}
}

// serve takes a cluster's name from the first segment of each path, until the test ends.
func (w *workloads) serve(t testing.TB, kubeconfig []byte) {
	config, err := clientcmd.RESTConfigFromKubeConfig(kubeconfig)
	require.NoError(t, err)
	transport, err := rest.TransportFor(config)
	require.NoError(t, err)
	server, err := url.Parse(config.Host)
	require.NoError(t, err)
	w.proxy, err = loopback.Serve(&httputil.ReverseProxy{
		// Each watch that its client ends would be logged.
		Transport: transport, ErrorLog: log.New(io.Discard, "", 0),
		Rewrite: func(request *httputil.ProxyRequest) {
			target := request.Out.URL
			cluster, path, _ := strings.Cut(strings.TrimPrefix(target.Path, "/"), "/")
			target.Path = "/" + path
			if path == "api/v1/nodes" {
				query := target.Query()
				query.Set("labelSelector", strings.TrimSuffix(clusterLabel+"="+cluster+","+query.Get("labelSelector"), ","))
				target.RawQuery = query.Encode()
			}
			request.SetURL(server)
		},
	})
	require.NoError(t, err)
	t.Cleanup(w.proxy.Close)
}

func (w *workloads) kubeconfig(cluster string) ([]byte, error) {
	return clientcmd.Write(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{cluster: {Server: w.proxy.URL + "/" + cluster, CertificateAuthorityData: []byte(w.proxy.CA())}},
		Contexts:       map[string]*clientcmdapi.Context{cluster: {Cluster: cluster}},
		CurrentContext: cluster,
	})
}
