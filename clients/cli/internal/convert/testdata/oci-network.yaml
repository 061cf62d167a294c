apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
kind: OCICluster
metadata:
  name: ${CLUSTER_NAME}
spec:
  compartmentId: ${OCI_COMPARTMENT_ID}
  networkSpec:
    apiServerLoadBalancer:
      name: api
      loadBalancerType: NLB
      nlbSpec: {backendSetDetails: {isPreserveSource: false, healthChecker: {protocol: https, urlPath: /livez, retries: 5}}}
    vcn:
      name: ${CLUSTER_NAME}-vcn
      isIpv6Enabled: true
      subnets:
        - {name: inner, role: worker, type: private}
        - {name: edge, role: worker, cidr: 10.0.9.0/24, ipv6CidrBlockHextet: "01"}
        - name: masters
          role: control-plane
          type: private
          securityList:
            name: walls
            ingressRules: [{protocol: all, source: 10.0.0.0/16, isStateless: false}]
            egressRules: [{protocol: "17", destination: 0.0.0.0/0, isStateless: true, udpOptions: {destinationPortRange: {min: 53, max: 53}}}]
      networkSecurityGroup:
        list:
          - name: nodes
            role: worker
            ingressRules:
              - ingressRule: {protocol: "4", source: web, sourceType: NETWORK_SECURITY_GROUP, description: Tunnels}
              - ingressRule: {protocol: "58", source: "::/0", icmpOptions: {type: 2, code: 0}}
          - name: web
            role: worker
            egressRules:
              - egressRule: {protocol: "6", destination: 0.0.0.0/0, tcpOptions: {destinationPortRange: {min: 80, max: 443}}}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
kind: OCIMachineTemplate
metadata:
  name: ${CLUSTER_NAME}-md-0
spec:
  template:
    spec:
      imageId: ${OCI_IMAGE_ID}
      shape: VM.Standard.E5.Flex
      subnetName: edge
      networkDetails: {nsgNames: [web], assignPublicIp: true, assignIpv6Ip: true}
      blockvolumeSpec: {displayName: data, compartmentId: "${OCI_COMPARTMENT_ID}", sizeInGBs: 50, volumeType: paravirtualized}
