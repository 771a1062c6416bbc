# A CRD, an instance of it, and the right to manage such instances, all in one work.
# The agent puts them in order itself, and applies the instance once the kind is served.
#
#   muster apply -f examples/custom-resource --to cluster1
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: greetings.example.com
spec:
  group: example.com
  scope: Namespaced
  names:
    kind: Greeting
    plural: greetings
  versions:
    - name: v1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              required: [text]
              properties:
                text:
                  type: string
