apiVersion: v1
kind: Namespace
metadata:
  name: volkit-system
  labels:
    pod-security.kubernetes.io/enforce: restricted
