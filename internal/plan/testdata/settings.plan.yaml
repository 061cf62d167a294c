apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: LatheClusterPlan
metadata: {name: prod}
spec:
  site: {name: oci}
  version: v1.34.3
  images: {v1.34.3: {os: ubuntu}}
  trustedCAs: &ca |
    -----BEGIN CERTIFICATE-----
    MIIBKjCB0qADAgECAgEBMAoGCCqGSM49BAMCMBUxEzARBgNVBAMMCkV4YW1wbGUg
    Q0EwHhcNMjcwMTAxMDI0NjMwWhcNNDYxMjI3MDI0NjMwWjAVMRMwEQYDVQQDDApF
    eGFtcGxlIENBMFkwEwYHKoZIzj0CAQYIKoZIzj0DAQcDQgAE/IpY1Wq9bpPX25Ji
    puuvpB+D6ePiiXR7fmDTpiK38lPcDwJAiA1d39j4FuNa6piGujfvh3DaFK/Pc7U8
    iWpGB6MTMBEwDwYDVR0TAQH/BAUwAwEB/zAKBggqhkjOPQQDAgNHADBEAiA/uQUB
    7H1RnrE8l1eboTGDrV1KLQcGJWqGDL3mkM7sAQIgNCBXi9ugpmIRCVQJMkL1mXGl
    igjBBQI5XXTmuagdyTA=
    -----END CERTIFICATE-----
  proxy: {url: "http://proxy:3128", noProxy: [.corp]}
  registryMirrors: [{url: "https://harbor/hub", registries: [docker.io], ca: *ca, secretName: harbor}, {url: "http://cache"}]
  ntpServers: [time.corp]
  kubelet: {maxPods: 50}
  controlPlane:
    addressPool: {name: nodes}
    certSANs: [api.corp]
    oidc: {issuerURL: "https://id.corp", clientID: k, requiredClaims: {a: b}, ca: *ca}
    audit: {}
    kubeadm: {preKubeadmCommands: [a], postKubeadmCommands: [b]}
    machine: {oci: {image: $(os), shape: VM.Standard.E5.Flex}}
  workers:
    - {name: a, replicas: 2, failureDomains: [AD-1, AD-2], machine: {oci: {image: $(os), shape: VM.Standard.E5.Flex}}}
