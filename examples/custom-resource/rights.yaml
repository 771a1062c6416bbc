# The agent is not a cluster administrator, and has no rights to a new kind.
# The label adds this role's rules to the agent's own.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: greetings-for-the-agent
  labels:
    open-cluster-management.io/aggregate-to-work: "true"
rules:
  - apiGroups: [example.com]
    resources: [greetings]
    verbs: [get, list, watch, create, update, patch, delete]
