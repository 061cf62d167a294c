//go:build guests

package guests

import (
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/cluster-api-lathe/lathe/internal/testutil/wait"
)

// echoPods puts a web server on every Node, which answers with the Node's name.
const echoPods = `
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: echo, namespace: default}
spec:
  selector: {matchLabels: {app: echo}}
  template:
    metadata: {labels: {app: echo}}
    spec:
      tolerations: [{operator: Exists}]
      terminationGracePeriodSeconds: 1
      containers:
        - name: echo
          image: lathe.test/busybox:1
          command: [sh, -c, 'echo $NODE >/index.html && exec httpd -f -p 8080 -h /']
          env: [{name: NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}]
---
apiVersion: v1
kind: Service
metadata: {name: echo, namespace: default}
spec: {selector: {app: echo}, ports: [{port: 80, targetPort: 8080}]}
`

// checkPodNetwork has a pod on each Node call a pod on every other, and look up a Service.
func (c *cluster) checkPodNetwork() {
	c.Helper()
	c.workload.apply(echoPods)
	count := len(c.machines())
	c.await("pods on all Nodes reach each other", func() string {
		var pods corev1.PodList
		err := c.workload.List(c.Context(), &pods, client.MatchingLabels{"app": "echo"}, client.MatchingFields{"status.phase": "Running"})
		if err != nil || len(pods.Items) != count {
			return fmt.Sprintf("%d of %d pods run: %v", len(pods.Items), count, err)
		}
		var script, want strings.Builder
		for _, pod := range pods.Items {
			fmt.Fprintf(&script, "timeout 5 wget -qO- http://%s:8080 && ", pod.Status.PodIP)
			fmt.Fprintln(&want, pod.Spec.NodeName)
		}
		script.WriteString("nslookup -type=a echo.default.svc.cluster.local >/dev/null")
		for _, pod := range pods.Items {
			got, err := c.workload.tryKubectl("", "exec", pod.Name, "--", "sh", "-c", script.String())
			if seen := wait.Unless(err == nil && got == want.String(), fmt.Sprint(got, err)); seen != "" {
				return seen
			}
		}
		return ""
	})
}
