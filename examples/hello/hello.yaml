# The smallest delivery: it needs no node, so it works in any local fleet.
#
#   muster apply -f examples/hello --to cluster1
#
# Change the greeting and apply again to update it. Remove the ConfigMap and apply again to prune it.
apiVersion: v1
kind: Namespace
metadata:
  name: hello
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: hello
  namespace: hello
data:
  greeting: Hello from the hub
