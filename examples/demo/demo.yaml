# For the hub. `muster dev up --demo` applies this, after labelling cluster1 env=canary and the others env=prod.
# Nothing here needs a node, and each fault is real: the clusters' own API servers refuse these things.
apiVersion: v1
kind: Namespace
metadata:
  name: demo
---
apiVersion: cluster.open-cluster-management.io/v1beta2
kind: ManagedClusterSetBinding
metadata:
  name: global
  namespace: demo
spec:
  clusterSet: global
---
# Every cluster, the canaries first.
apiVersion: cluster.open-cluster-management.io/v1beta1
kind: Placement
metadata:
  name: everywhere
  namespace: demo
spec:
  decisionStrategy:
    groupStrategy:
      decisionGroups:
        - groupName: canary
          groupClusterSelector:
            labelSelector:
              matchLabels:
                env: canary
---
apiVersion: cluster.open-cluster-management.io/v1beta1
kind: Placement
metadata:
  name: europe
  namespace: demo
spec:
  predicates:
    - requiredClusterSelector:
        labelSelector:
          matchLabels:
            region: eu
---
# Sound.
apiVersion: work.open-cluster-management.io/v1alpha1
kind: ManifestWorkReplicaSet
metadata:
  name: shop
  namespace: demo
spec:
  placementRefs:
    - name: everywhere
      rolloutStrategy:
        type: ProgressivePerGroup
  manifestWorkTemplate:
    workload:
      manifests:
        - apiVersion: v1
          kind: Namespace
          metadata:
            name: shop
        - apiVersion: v1
          kind: ConfigMap
          metadata:
            name: prices
            namespace: shop
          data:
            coffee: "3.20"
---
# Broken: its namespace forbids the privileges that its pods ask for. The rollout stops at the canaries.
apiVersion: work.open-cluster-management.io/v1alpha1
kind: ManifestWorkReplicaSet
metadata:
  name: payments
  namespace: demo
spec:
  placementRefs:
    - name: everywhere
      rolloutStrategy:
        type: ProgressivePerGroup
  manifestWorkTemplate:
    workload:
      manifests:
        - apiVersion: v1
          kind: Namespace
          metadata:
            name: payments
            labels:
              pod-security.kubernetes.io/enforce: baseline
        - apiVersion: apps/v1
          kind: Deployment
          metadata:
            name: gateway
            namespace: payments
          spec:
            selector:
              matchLabels:
                app: gateway
            template:
              metadata:
                labels:
                  app: gateway
              spec:
                containers:
                  - name: gateway
                    image: 127.0.0.1:5000/busybox
                    command: [sleep, "86400"]
                    securityContext:
                      privileged: true
---
# Broken: nothing makes the ServiceAccount that its pods name.
apiVersion: work.open-cluster-management.io/v1
kind: ManifestWork
metadata:
  name: reports
  namespace: cluster1
spec:
  workload:
    manifests:
      - apiVersion: v1
        kind: Namespace
        metadata:
          name: reports
      - apiVersion: apps/v1
        kind: Deployment
        metadata:
          name: nightly
          namespace: reports
        spec:
          selector:
            matchLabels:
              app: nightly
          template:
            metadata:
              labels:
                app: nightly
            spec:
              serviceAccountName: reporter
              containers:
                - name: nightly
                  image: 127.0.0.1:5000/busybox
                  command: [sleep, "86400"]
---
# Broken: the cluster has no Prometheus operator, and so no such kind.
apiVersion: work.open-cluster-management.io/v1
kind: ManifestWork
metadata:
  name: monitoring
  namespace: cluster1
spec:
  workload:
    manifests:
      - apiVersion: monitoring.coreos.com/v1
        kind: ServiceMonitor
        metadata:
          name: shop
          namespace: default
        spec:
          selector:
            matchLabels:
              app: shop
