# A whole cluster on KubeVirt, with a Service for its endpoint and Cilium.
# It comes up in `make sandbox`. `lathe plan render -f` prints the objects that it makes.
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: LatheClusterPlan
metadata: {name: plan-kubevirt}
spec:
  site: {name: kubevirt}
  version: v1.34.3
  images:
    v1.34.3: {ubuntu: "registry.example.com/nodes/ubuntu-2404:v1.34.3"}
  controlPlane:
    replicas: 3
    machine:
      kubevirt:
        virtualMachineTemplate:
          spec:
            template:
              spec:
                # This keeps a machine out of the endpoint's Service until its API server listens.
                readinessProbe: {tcpSocket: {port: 6443}, periodSeconds: 2, timeoutSeconds: 2}
                domain: {cpu: {cores: 2}, memory: {guest: 4Gi}, devices: {}}
                volumes: [{name: root, containerDisk: {image: $(ubuntu)}}]
  workers:
    - name: general
      replicas: 2
      machine:
        kubevirt:
          virtualMachineTemplate:
            spec:
              template:
                spec:
                  domain: {cpu: {cores: 2}, memory: {guest: 4Gi}, devices: {}}
                  volumes: [{name: root, containerDisk: {image: $(ubuntu)}}]
