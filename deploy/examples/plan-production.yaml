# A cluster on vSphere for a company's closed network. Beside it, it needs the Secrets harbor, vsphere-cloud and
# vsphere-csi, each with a username and a password, and the in-cluster IPAM provider's pool nodes.
# Replace the CA and the SSH key, which are only examples.
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: LatheClusterPlan
metadata: {name: plan-production}
spec:
  site: {name: vsphere}
  version: v1.34.3
  images:
    v1.34.3: {ubuntu: ubuntu-2404}
  endpoint: {host: 192.0.2.14}
  vsphere:
    failureDomains:  # The sandbox has one compute cluster. Give each domain its own, or a hostGroup.
      - {name: east, computeCluster: DC0_C0}
      - {name: west, computeCluster: DC0_C0}

  proxy: {url: "http://proxy.example.com:3128", noProxy: [.example.com, 192.0.2.0/24]}
  registryMirrors:
    - {url: "https://harbor.example.com/k8s", registries: [registry.k8s.io], secretName: harbor}
    - {url: "https://harbor.example.com/quay", registries: [quay.io], secretName: harbor}
  ntpServers: [time.example.com]
  trustedCAs: |
    -----BEGIN CERTIFICATE-----
    MIIBKjCB0qADAgECAgEBMAoGCCqGSM49BAMCMBUxEzARBgNVBAMMCkV4YW1wbGUg
    Q0EwHhcNMjcwMTAxMDI0NjMwWhcNNDYxMjI3MDI0NjMwWjAVMRMwEQYDVQQDDApF
    eGFtcGxlIENBMFkwEwYHKoZIzj0CAQYIKoZIzj0DAQcDQgAE/IpY1Wq9bpPX25Ji
    puuvpB+D6ePiiXR7fmDTpiK38lPcDwJAiA1d39j4FuNa6piGujfvh3DaFK/Pc7U8
    iWpGB6MTMBEwDwYDVR0TAQH/BAUwAwEB/zAKBggqhkjOPQQDAgNHADBEAiA/uQUB
    7H1RnrE8l1eboTGDrV1KLQcGJWqGDL3mkM7sAQIgNCBXi9ugpmIRCVQJMkL1mXGl
    igjBBQI5XXTmuagdyTA=
    -----END CERTIFICATE-----
  sshKeys: ["ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIEaJAFUS32wBWh4+yIwXZfivGL8stRzy1p2WybROj/8A ops@example.com"]
  kubelet: {systemReserved: {cpu: 200m, memory: 512Mi}}
  cloudController: {builtIn: true, credentials: {secretName: vsphere-cloud}}
  csi: {builtIn: true, credentials: {secretName: vsphere-csi}}
  remediation: {}

  controlPlane:
    replicas: 3
    addressPool: {name: nodes}
    certSANs: [api.example.com]
    oidc: {issuerURL: "https://login.example.com", clientID: kubernetes, usernameClaim: email}
    audit: {maxAgeDays: 90}
    rollout: {before: {certificatesExpiryDays: 30}}
    deletion: {nodeDrainTimeoutSeconds: 900}
    machine:
      vsphere: {template: $(ubuntu), cpus: 2, memoryMiB: 4096, interfaces: [{network: VM Network, nameservers: [192.0.2.253]}]}
  workers:
    - name: general
      autoscale: {min: 2, max: 12}
      failureDomains: [east, west]
      addressPool: {name: nodes}
      kubelet: {maxPods: 200}
      healthCheck: {nodeStartupTimeoutSeconds: 900, unhealthyLessThanOrEqualTo: 50%}
      rollout: {maxSurge: 2}
      deletion: {nodeDrainTimeoutSeconds: 900, nodeVolumeDetachTimeoutSeconds: 300}
      machine:
        vsphere: {template: $(ubuntu), cpus: 4, memoryMiB: 8192, interfaces: [{network: VM Network, nameservers: [192.0.2.253]}]}
