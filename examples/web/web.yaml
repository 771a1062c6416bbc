# A web server behind a Service, for several clusters at once.
#
#   muster apply -f examples/web --to cluster1,cluster2 --wait applied
#
# A local fleet has no nodes, so the pods never run, and `muster why` says so.
# On real clusters, leave out --wait applied, and the command returns once the pods are ready.
apiVersion: v1
kind: Namespace
metadata:
  name: web
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
  namespace: web
spec:
  replicas: 2
  selector:
    matchLabels:
      app: web
  template:
    metadata:
      labels:
        app: web
    spec:
      containers:
        - name: web
          image: nginx:1.28
          ports:
            - name: http
              containerPort: 80
          readinessProbe:
            httpGet:
              port: http
---
apiVersion: v1
kind: Service
metadata:
  name: web
  namespace: web
spec:
  selector:
    app: web
  ports:
    - port: 80
      targetPort: http
