# Bound to nobody here: the operator binds it to the service account of each annotated driver.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: volkit-sidecar}
rules:
  - apiGroups: [storage.volkit.dev]
    resources: [provisionercapabilities]
    verbs: [get, create, update]
  - apiGroups: [storage.volkit.dev]
    resources: [provisionercapabilities/status]
    verbs: [update]
