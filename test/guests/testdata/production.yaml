# A cluster in a closed network, with a worker node on each backend. The test fills in its servers.
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: LatheClusterPlan
metadata: {name: production, namespace: default}
spec:
  site: {name: vsphere}
  version: v1.34.3
  images:
    v1.34.3: {name: ubuntu-2404, disk: "docker://registry.example.com/ubuntu-2404:v1.34.3"}
  endpoint: {host: 192.0.2.10}
  cni:
    manifests: [{kind: ConfigMap, name: pod-network}]
    daemonSet: kube-system/pod-network
  proxy: {url: PROXY_URL, noProxy: [192.0.2.254]}
  registryMirrors:
    - {url: MIRROR_URL/project, ca: MIRROR_CA, secretName: mirror}
  trustedCAs: OUTSIDE_CA
  ntpServers: [192.0.2.254, time.company.test]
  kubelet: {maxPods: 50}
  controlPlane:
    replicas: 1
    addressPool: {name: control-plane}
    certSANs: [api.company.test]
    oidc:
      issuerURL: https://login.outside.test
      clientID: kubernetes
      requiredClaims: {tenant: "{{ ours }} $(HOME) é"}
    audit:
      policy:
        rules: [{level: Metadata, userGroups: ["oidc:platform"]}]
    machine:
      vsphere: {template: $(name)}
  workers:
    - name: vsphere
      replicas: 1
      addressPool: {name: vsphere}
      kubelet: {maxPods: 60}
      kubeadm:
        preKubeadmCommands: ["curl -fsS -o /var/fetched https://login.outside.test/keys"]
      machine:
        vsphere: {template: $(name)}
    - name: oci
      addressPool: {name: oci}
      replicas: 1
      machine:
        site: {name: oci}
        oci: {image: $(name), shape: VM.Standard.E5.Flex, vnic: {subnet: nodes}}
    - name: kubevirt
      addressPool: {name: kubevirt}
      replicas: 1
      machine:
        site: {name: kubevirt}
        kubevirt:
          virtualMachineTemplate:
            spec:
              dataVolumeTemplates:
                - metadata: {name: root}
                  spec:
                    source: {registry: {url: $(disk)}}
                    storage: {resources: {requests: {storage: 40Gi}}}
              template:
                spec:
                  domain:
                    cpu: {cores: 2}
                    memory: {guest: 4Gi}
                    devices:
                      disks: [{name: root, disk: {bus: virtio}}]
                      interfaces: [{name: lan, bridge: {}}]
                  networks: [{name: lan, multus: {networkName: lan}}]
                  volumes: [{name: root, dataVolume: {name: root}}]
