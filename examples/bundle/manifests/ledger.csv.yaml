# An operator that only sleeps, in the image that a local fleet with nodes has.
apiVersion: operators.coreos.com/v1alpha1
kind: ClusterServiceVersion
metadata:
  name: ledger.v2.0.0
spec:
  displayName: Ledger
  version: 2.0.0
  installModes:
    - type: AllNamespaces
      supported: true
  customresourcedefinitions:
    owned:
      - name: accounts.ledger.example.com
        version: v1
        kind: Account
  install:
    strategy: deployment
    spec:
      clusterPermissions:
        - serviceAccountName: ledger
          rules:
            - apiGroups: [ledger.example.com]
              resources: [accounts]
              verbs: [get, list, watch]
      deployments:
        - name: ledger
          spec:
            selector:
              matchLabels:
                app: ledger
            template:
              metadata:
                labels:
                  app: ledger
              spec:
                serviceAccountName: ledger
                terminationGracePeriodSeconds: 1
                containers:
                  - name: ledger
                    image: 127.0.0.1:5000/busybox
                    command: [sh, -c, "echo ledger 2.0.0; exec sleep 86400"]
