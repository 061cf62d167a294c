resources: [deployment.yaml, policies.yaml]
