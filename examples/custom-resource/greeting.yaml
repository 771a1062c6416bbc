# It has no namespace, so it goes to the one given with -n, or else to `default`.
apiVersion: example.com/v1
kind: Greeting
metadata:
  name: welcome
spec:
  text: Hello from the hub
