# For the hub: kubectl apply -f examples/addon, and then muster addon enable greeter --to cluster1.
apiVersion: addon.open-cluster-management.io/v1alpha1
kind: ClusterManagementAddOn
metadata:
  name: greeter
spec:
  addOnMeta:
    description: Greets each cluster by name, and has an identity on the hub
  supportedConfigs:
    - group: addon.open-cluster-management.io
      resource: addontemplates
      defaultConfig:
        name: greeter
---
apiVersion: addon.open-cluster-management.io/v1alpha1
kind: AddOnTemplate
metadata:
  name: greeter
spec:
  addonName: greeter
  registration:
    - type: KubeClient
  agentSpec:
    workload:
      manifests:
        - apiVersion: v1
          kind: ConfigMap
          metadata:
            name: greeter
            namespace: open-cluster-management-agent-addon
          data:
            greeting: "Hello, {{CLUSTER_NAME}}"
